"""The releasable files of a run."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .errors import SettingsError

SYNTHETIC = "synthetic.jsonl"
RECEIPT = "receipt.json"


class Output:
    """Collects records and, if given a folder, writes each one there as it is finished."""

    def __init__(self, directory: str | os.PathLike[str] | None, private: bool) -> None:
        self.records: list[dict[str, Any]] = []
        self._mark = {} if private else {"private": False}
        self._digest = hashlib.sha256()
        self._directory = None if directory is None else Path(directory)
        if self._directory is None:
            return
        if any((self._directory / name).exists() for name in (SYNTHETIC, RECEIPT)):
            raise SettingsError(f"{directory} already holds a result; choose another --out")
        nearest = next(
            p for p in (self._directory, *self._directory.absolute().parents) if p.exists()
        )
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise SettingsError(f"cannot write a folder at {directory}; choose another --out")

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def begin(self, receipt: dict[str, Any]) -> None:
        """The receipt comes first, so that no record is ever on disk without one."""
        if self._directory is not None:
            self._directory.mkdir(parents=True, exist_ok=True)
            (self._directory / SYNTHETIC).touch(exist_ok=False)
            self.write_receipt(receipt)

    def add(self, text: str, label: str | None) -> None:
        record = {"text": text, **({} if label is None else {"label": label}), **self._mark}
        line = (json.dumps(record) + "\n").encode()
        if self._directory is not None:
            with (self._directory / SYNTHETIC).open("ab") as file:
                file.write(line)
        self._digest.update(line)
        self.records.append(record)

    def write_receipt(self, receipt: dict[str, Any]) -> None:
        if self._directory is not None:
            draft = self._directory / f".{RECEIPT}.tmp"
            draft.write_text(json.dumps(receipt, indent=2, allow_nan=False) + "\n")
            draft.replace(self._directory / RECEIPT)
