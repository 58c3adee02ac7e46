"""Reads the folder that a run wrote."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import SettingsError
from .folders import PathLike
from .output import EXPANDED, RECEIPT, SYNTHETIC
from .teachers.tables import read_text
from .verification import verify

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Released:
    receipt: dict[str, Any]
    records: Records
    expanded: Records


def read_released(directory: PathLike) -> Released:
    """Only records that the receipt vouches for, since others might be anybody's private text."""
    folder = Path(directory)
    if problems := verify(folder).problems:
        raise SettingsError(f"{folder} does not verify: {problems[0]}; get a true copy")
    receipt = json.loads(read_text(folder / RECEIPT))
    if receipt["synthetic_sha256"] is None:
        raise SettingsError(f"the run in {folder} was killed; finish it with generate --resume")
    return Released(receipt, _records(folder / SYNTHETIC), _records(folder / EXPANDED))


def _records(path: Path) -> Records:
    """A last line that a kill has torn is left out."""
    lines = read_text(path).split("\n")[:-1] if path.exists() else []
    try:
        records = [dict(json.loads(line)) for line in lines if line.strip()]
        if all(isinstance(record["text"], str) for record in records):
            return records
    except (KeyError, TypeError, ValueError):
        pass
    raise SettingsError(f"{path} is not as hotpate wrote it; restore it or move it away")
