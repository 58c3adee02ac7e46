"""An evaluation from start to end, with its page and its figures on disk."""

import json
from pathlib import Path
from typing import Any

from hotpate.accounting.ledger_file import PathLike
from hotpate.errors import PRIVATE_DATA, SettingsError
from hotpate.release.folders import check_unused
from hotpate.teachers.data.records import Data

PAGE, _FIGURES = "evaluation.html", "evaluation.json"


def evaluate(
    directory: PathLike,
    real: Data,
    private: Data | None,
    *,
    out: Path | None,
    may_replace: bool,
    real_is_public: bool,
    quiet: bool,
    given: dict[str, Any],
) -> tuple[dict[str, Any], str]:
    """Returns the figures as JSON values and as a table, and writes the report to `out`."""
    # These import torch, scikit-learn and matplotlib, which `import hotpate` must not.
    from hotpate.tools.evaluation import comparison, report

    warning = None if real_is_public and private is None else PRIVATE_DATA
    if warning and out and out.resolve().is_relative_to(Path(directory).resolve()):
        raise SettingsError(
            "the report is private, and DIR is to be published; choose another --out"
        )
    check_unused(out, () if may_replace else (PAGE, _FIGURES))
    found = comparison.compare(directory, real, private, quiet, **given)
    figures = report.as_json(found, warning)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        saved = (json.dumps(figures, indent=2) + "\n").encode()
        for name, content in ((PAGE, report.as_page(found, warning)), (_FIGURES, saved)):
            (out / name).unlink(missing_ok=True)
            (out / name).touch(mode=0o600 if warning else 0o666)
            (out / name).write_bytes(content)
    return figures, report.as_words(found, warning)
