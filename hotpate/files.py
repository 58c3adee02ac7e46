"""Writing a file so that no crash leaves half of it."""

from pathlib import Path

from hotpate.accounting.durability import sync_file, sync_folder


def replace_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """All or nothing, even if the power fails."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        draft.touch(mode)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            sync_file(file.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
