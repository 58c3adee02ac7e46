"""What an earlier run in the same folder means for a new request."""

import math
import warnings
from pathlib import Path
from typing import Any

from hotpate.config.kinds import flag
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.release.receipt import Receipt
from hotpate.release.verification import verify
from hotpate.run.reading import read_units
from hotpate.run.request import Request
from hotpate.run.reservation import Reservation
from hotpate.run.result import Result
from hotpate.run.resuming import as_it_began, changed, fingerprint
from hotpate.run.user_state import finished_header
from hotpate.state.file import RunState

_IN_A_RECEIPT = ("epsilon", "delta", "user_column", "describe", "text_column", "label_column")


def finished_result(request: Request, kept: RunState | None) -> Result | None:
    """That of the complete run in the folder, if `--resume` asks for the same run again."""
    output, out = request.output, request.output.directory
    if kept and not request.resume:
        ledger = request.ledger_path(kept) or "FILE"
        raise SettingsError(
            f"a run into {out} is unfinished; pass --resume, choose another --out, "
            f"or give it up by removing both {out} and {kept.folder}"
            + f" (hotpate ledger release {ledger} RUN then frees its budget)"
            * kept.header.has_ledger
        )
    if kept:
        budget = as_it_began(kept.header, request.settings, request.given).reserved
        output.check_holds_only(kept.lines())
    if not (out and request.resume and (last := output.earlier_receipt()) and last.complete):
        return None
    if kept:
        Reservation(kept, request.ledger_path(kept), budget, output).tidy_up(last)
    _check_it_is_the_same(out, request)
    return Result._in(out)


def _check_it_is_the_same(out: Path, request: Request) -> None:
    """Refuses a folder that does not verify, or that other data or settings gave."""
    verdict = verify(out)
    if verdict.problems:
        raise SettingsError(
            f"the run in {out} is over, but {verdict.problems[0]}; restore it from a copy"
        )
    words = f"the run in {out} was already complete, and is left as it is"
    if header := finished_header(out):
        settings = as_it_began(header, request.settings, request.given).settings
        key = bytes.fromhex(header.key)
        if (
            fingerprint(read_units(request.data, settings, key, header.partition), key)
            != header.data
        ):
            raise changed("the data")
    elif verdict.receipt.format_version == 1:
        _compare_with_receipt(verdict.receipt, request.settings, request.given)
        words += "; the hotpate that made it kept no fingerprint, so its data was not compared"
    else:
        raise SettingsError(
            f"the run in {out} is complete, and this account has no note of the data that it "
            "read; use it as it is, or start a new run in another --out"
        )
    warnings.warn(words, stacklevel=6)


def _compare_with_receipt(receipt: Receipt, settings: Settings, given: dict[str, Any]) -> None:
    stored = receipt.as_dict() | receipt.generation.as_dict()
    stored["epsilon"] = receipt.epsilon or math.inf
    for name in _IN_A_RECEIPT:
        is_known = stored[name] is not None or name == "user_column"
        if is_known and given.get(name) is not None and settings.flat()[name] != stored[name]:
            raise changed(flag(name))
