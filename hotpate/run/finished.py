"""`--resume` on a run that is complete: it is left as it is, if it is the run that was asked for.

The data's fingerprint is private, so it cannot lie in the output folder. It stays behind in the
user's state folder, under the hash of the receipt.
"""

import math
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from hotpate.config.kinds import flag
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.release.output import RECEIPT, replace_file
from hotpate.release.receipt import Receipt
from hotpate.release.verification import verify
from hotpate.run.facts import Facts
from hotpate.run.reading import read_units
from hotpate.run.resuming import Terms, changed, fingerprint
from hotpate.run.user_state import make_room_for, state_file
from hotpate.teachers.data.records import Data

_IN_A_RECEIPT = ("epsilon", "delta", "user_column", "describe", "text_column", "label_column")


def remember(out: Path, facts: Facts) -> None:
    """Where the state folder cannot be written, a later `--resume` is refused."""
    required = (field.name for field in msgspec.structs.fields(Facts) if field.required)
    opening = Facts(partition=facts.partition, **{name: getattr(facts, name) for name in required})
    with suppress(OSError):
        make_room_for(file := _file_for(out))
        replace_file(file, msgspec.json.encode(opening), mode=0o600)


def check_finished(out: Path, data: Data, settings: Settings, given: dict[str, Any]) -> None:
    """Refuses a folder that does not verify, or that other data or settings gave."""
    verdict = verify(out)
    if verdict.problems:
        raise SettingsError(
            f"the run in {out} is over, but {verdict.problems[0]}; restore it from a copy"
        )
    words = f"the run in {out} was already complete, and is left as it is"
    if (file := _file_for(out)).exists():
        facts = msgspec.json.decode(file.read_bytes(), type=Facts)
        key, original = bytes.fromhex(facts.key), Terms.continued(facts, settings, given).settings
        if fingerprint(read_units(data, original, key, facts.partition), key) != facts.data:
            raise changed("the data")
    elif verdict.receipt.format_version == 1:
        _compare_with_receipt(verdict.receipt, settings, given)
        words += "; the hotpate that made it kept no fingerprint, so its data was not compared"
    else:
        raise SettingsError(
            f"the run in {out} is complete, and this account has no note of the data that it "
            "read; use it as it is, or start a new run in another --out"
        )
    warnings.warn(words, stacklevel=5)


def _compare_with_receipt(receipt: Receipt, settings: Settings, given: dict[str, Any]) -> None:
    stored = receipt.as_dict() | receipt.generation.as_dict()
    stored["epsilon"] = receipt.epsilon or math.inf
    for name in _IN_A_RECEIPT:
        is_known = stored[name] is not None or name == "user_column"
        if is_known and given.get(name) is not None and settings.flat()[name] != stored[name]:
            raise changed(flag(name))


def _file_for(out: Path) -> Path:
    return state_file("finished", (out / RECEIPT).read_bytes())
