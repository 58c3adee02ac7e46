"""Checks the arguments of `distil` before the slow imports that training needs."""

from pathlib import Path
from typing import Any

from hotpate.accounting.ledger_file import PathLike
from hotpate.config.engine import EngineOptions
from hotpate.config.kinds import COUNT, checked
from hotpate.config.training import require_installed
from hotpate.decoding.progress import Progress
from hotpate.release.folders import check_unused
from hotpate.teachers.data.tables import read_text

STEPS = 1000


def distil(
    model: PathLike,
    public_text: PathLike,
    out: PathLike,
    layers: int | None,
    steps: int,
    quiet: bool = False,
    **options: Any,
) -> None:
    options["model"] = model
    engine = EngineOptions(**options)
    steps = checked("steps", COUNT, steps)
    layers = None if layers is None else checked("layers", COUNT, layers)
    check_unused(out, ["config.json"])
    text = read_text(Path(public_text))
    require_installed()
    from hotpate.training import distillation

    distillation.distil(engine, text, Path(out), layers, steps, Progress(quiet))
