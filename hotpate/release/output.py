"""The releasable files of a run. Whatever is on disk at any moment lies under a true receipt."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hotpate.accounting.durability import make_folder, sync_file
from hotpate.accounting.ledger_file import PathLike
from hotpate.errors import SettingsError
from hotpate.files import replace_file
from hotpate.release.folders import check_empty, check_unused, undate
from hotpate.release.receipt import Receipt

SYNTHETIC = "synthetic.jsonl"
EXPANDED = "expanded.jsonl"
RECEIPT = "receipt.json"
ADAPTER = "adapter"  # a folder


def hashes_in(folder: Path) -> dict[str, str]:
    """Of its files, less hidden ones, such as a file browser leaves."""
    found = {}
    for path in sorted(folder.rglob("[!.]*")):
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            found[path.relative_to(folder).as_posix()] = digest
    return found


class Output:
    """With no folder, nothing is written."""

    def __init__(self, directory: PathLike | None) -> None:
        self._directory = None if directory is None else Path(directory)

    @property
    def directory(self) -> Path | None:
        return self._directory

    def check_unused(self, remedy: str = "") -> None:
        check_unused(self._directory, (SYNTHETIC, EXPANDED, RECEIPT, ADAPTER), remedy)
        if self._directory is not None:
            check_empty(self._directory)

    def earlier_receipt(self) -> Receipt | None:
        """None if there is none, or if it is torn."""
        if self._directory is not None:
            with suppress(KeyError, OSError, TypeError, ValueError):
                return Receipt.from_dict(json.loads((self._directory / RECEIPT).read_bytes()))
        return None

    def claim(self) -> None:
        """Of two new runs that both found the folder unused, only one gets past this."""
        if self._directory is not None:
            make_folder(self._directory)
            try:
                (self._directory / SYNTHETIC).touch(exist_ok=False)
            except FileExistsError:
                self.check_unused()

    def release(self) -> None:
        """Undoes `claim`, for a run that is refused."""
        if self._directory is not None:
            (self._directory / SYNTHETIC).unlink(missing_ok=True)
            with suppress(OSError):
                self._directory.rmdir()

    def check_holds_only(self, lines: Sequence[bytes]) -> None:
        """A torn last line, or a file that lost its end, can be mended. Other changes are kept."""
        if self._directory is not None and (path := self._directory / SYNTHETIC).exists():
            whole_lines = path.read_bytes().rpartition(b"\n")[0]
            if not b"".join(lines).startswith(whole_lines):
                raise SettingsError(
                    f"{path} holds lines that this run did not write; "
                    "move it away, and --resume writes the run's own records again"
                )

    def begin(self, lines: Sequence[bytes], receipt: Receipt) -> None:
        if self._directory is not None:
            make_folder(self._directory)
            (self._directory / "synthetic.csv").unlink(missing_ok=True)  # an older run's, now stale
            self._write_receipt(self._directory, receipt)
            replace_file(self._directory / SYNTHETIC, b"".join(lines))
            undate(self._directory)

    def add(self, lines: Sequence[bytes], receipt: Receipt) -> None:
        """The receipt comes first, so that it never shows less spent than the records cost."""
        if self._directory is not None:
            self._write_receipt(self._directory, receipt)
            with (self._directory / SYNTHETIC).open("ab") as file:
                file.write(b"".join(lines))
            undate(self._directory)

    def add_adapter(self, save: Callable[[Path], None], receipt: Receipt) -> dict[str, str]:
        """Returns its files' hashes, which the next receipt is to list."""
        if self._directory is None:
            return {}
        self._write_receipt(self._directory, receipt)
        save(folder := self._directory / ADAPTER)
        for name in (hashes := hashes_in(folder)):
            with (folder / name).open("ab") as file:
                sync_file(file.fileno())
        return hashes

    def end(self, lines: Sequence[bytes], receipt: Receipt) -> None:
        """An interruption may have fallen inside `add`, so the records are written afresh."""
        if self._directory is not None:
            self._write_receipt(
                self._directory,
                msgspec.structs.replace(receipt, complete=False, synthetic_sha256=None),
            )
            replace_file(self._directory / SYNTHETIC, b"".join(lines))
            self._write_receipt(self._directory, receipt)
            undate(self._directory)

    def _write_receipt(self, directory: Path, receipt: Receipt) -> None:
        text = json.dumps(receipt.as_dict(), indent=2, allow_nan=False) + "\n"
        replace_file(directory / RECEIPT, text.encode())
