"""Where results go. Nothing is overwritten, and nothing private lies among them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hotpate.accounting.ledger_file import PathLike
from hotpate.errors import SettingsError

_NO_DATE = 946_684_800  # 1 January 2000; a zip archive holds no date before 1980


def check_unused(out: PathLike | None, names: Iterable[str], remedy: str = "") -> None:
    """Refuse, before any work, a folder that holds one of `names` or cannot be written."""
    if out is None:
        return
    folder = Path(out)
    if any((folder / name).exists() for name in names):
        raise SettingsError(f"{out} already holds a result; choose another --out{remedy}")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise SettingsError(f"cannot write a folder at {out}; choose another --out")


def check_empty(out: Path) -> None:
    """All of the folder is called safe to publish, so it may hold nothing but the run's files."""
    if any(out.glob("[!.]*")):
        raise SettingsError(
            f"{out} holds other files, and all of --out is to be published; choose a new folder"
        )


def data_path(data: object) -> Path | None:
    """The real path of the data's file, folder or pattern. Data in memory has none."""
    name = getattr(data, "name", None) if hasattr(type(data), "readline") else data
    return Path(os.path.realpath(name)) if isinstance(name, str | os.PathLike) else None


def check_apart(out: PathLike | None, data: object) -> None:
    if out is None or (private := data_path(data)) is None:
        return
    if private.is_relative_to(released := Path(out).resolve()):
        raise SettingsError(f"{out} holds the private data; choose a new folder for --out")
    if released.is_relative_to(private):
        raise SettingsError(
            f"{out} lies in the data's folder, where it would be read as data; choose another --out"
        )


def undate(path: Path) -> None:
    """Gives a released file, or a folder and all in it, one fixed time.

    Archives and copies keep files' times, and how long a run took tells of its cohorts' sizes.
    """
    for entry in (*path.rglob("[!.]*"), path):
        with suppress(PermissionError):  # a folder that somebody else made
            os.utime(entry, (_NO_DATE, _NO_DATE))


def state_folder(out: PathLike | None, state: PathLike | None) -> Path | None:
    """Where a run's private state goes: never inside the folder that is safe to publish."""
    if out is None:
        return None
    released = Path(out).resolve()
    folder = Path(f"{released}.private" if state is None else state)
    if folder.resolve().is_relative_to(released):
        raise SettingsError("--state is private, and --out is to be published; keep them apart")
    return folder
