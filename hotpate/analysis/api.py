"""`hotpate.curves`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SettingsError
from ..folders import PathLike, check_unused
from ..progress import Progress
from ..settings import COUNT, DEFAULT_DELTA, EPSILON, Settings, checked, flag, group_of, whole
from ..teachers.records import Data
from .ensemble import Ensemble, check_free
from .from_data import from_data
from .planet_z import planet_z
from .study import Questions, Study
from .thresholds import BEST_OF

TASKS = ("planet-z",)
EPSILONS = (0.1, 0.3, 1, 2, 4, 8, 16)
# Settings from outside the groups data, prompt and model, which shape the teachers.
TEACHER_OPTIONS = (
    "teachers",
    "layout",
    "pool_size",
    "labels",
    "user_column",
    "max_tokens",
    "delta",
)
_FOR_ANY_SOURCE = ("delta", "seed")
_DRAWS_IN_ALL = 1000


@dataclass(frozen=True)
class Curves:
    """The rows of curves.csv and of tokens.csv. They are not differentially private."""

    points: list[dict[str, Any]]
    tokens: list[dict[str, Any]]
    is_from_private_data: bool


def curves(
    data: Data | None = None,
    *,
    probs: Any = None,
    task: str | None = None,
    out: PathLike | None = None,
    save_probs: PathLike | None = None,
    draws: int | None = None,
    thresholds: Sequence[int] | None = None,
    epsilons: Sequence[float] = EPSILONS,
    length: int = 1000,
    prefixes: Sequence[str] | None = None,
    common: int | None = None,
    quiet: bool = False,
    **options: Any,
) -> Curves:
    """Diversity against privacy, hot beside cold. The result is NOT differentially private.

    Args:
        data: records to prompt a model with, as for `generate`. Or give one of the next two.
        probs: teachers' probabilities, [teachers, classes] or [teachers, queries, classes], as an
            array or the path of a .npy file.
        task: "planet-z", on `model` or, without one, on ideal teachers.
        out: a folder for the tables, the plots and the page. Without it nothing is written.
        save_probs: a .npy file in which to keep the teachers' distributions, for `probs`.
        draws: at each prefix. The default is 1,000 in all, and at least 200 at each.
        thresholds, epsilons: where the curves have their points.
        length: the tokens of the text whose fidelity is measured at each ε.
        prefixes: for `data`, openings of a record. By default they are drawn from the teachers.
        common: for Planet Z, the numbers that all teachers know (default: 20).
        quiet: do not print progress to standard error.
        options: the other flags of `hotpate curves --help`, with underscores.
    """
    settings = Settings(epsilon=math.inf, **options)
    source = _source(data=data, probs=probs, task=task)
    _check_options(source, {**options, "prefixes": prefixes, "common": common})
    if task not in (None, *TASKS):
        raise SettingsError(f"--task must be one of {', '.join(TASKS)}")
    if isinstance(prefixes, str):
        prefixes = [prefixes]
    draws = None if draws is None else checked("draws", whole(2 * BEST_OF, 10**6), draws)
    epsilons = sorted({checked("epsilons", EPSILON, each) for each in epsilons})
    if not epsilons or math.isinf(epsilons[-1]):
        raise SettingsError("--epsilons must be one finite number or more")
    limits = (
        sorted({checked("thresholds", COUNT, t) for t in thresholds})
        if thresholds is not None
        else None
    )
    length = checked("length", COUNT, length)
    check_unused(out, ("curves.csv", "curves.html", "tokens.csv"))
    if save_probs is not None:
        check_free(Path(save_probs))

    seed, progress = settings.seed or 0, Progress(quiet)
    if data is not None:
        ensemble = from_data(data, settings, prefixes, seed, progress)
    elif task is not None:
        count = checked("common", COUNT, 20 if common is None else common)
        ensemble = planet_z(settings, options.get("temperature", 1), count, seed, progress)
    else:
        ensemble = Ensemble.of(probs, options.get("layout"))
    if save_probs is not None:
        ensemble.save(Path(save_probs))

    draws = draws or max(200, _DRAWS_IN_ALL // len(ensemble.prefixes))
    questions = Questions(draws, limits, epsilons, settings.delta or DEFAULT_DELTA, length, seed)
    study = Study(ensemble, questions, progress)
    if out is not None:
        from .files import write_files  # imports matplotlib

        write_files(study, Path(out))
    points = [point.row() for point in study.points]
    return Curves(points, study.token_rows(), ensemble.is_from_private_data)


def _source(**sources: Any) -> str:
    given = [name for name, value in sources.items() if value is not None]
    if len(given) != 1:
        raise SettingsError("give curves one source of teachers: DATA, --probs or --task")
    return given[0]


def _check_options(source: str, given: dict[str, Any]) -> None:
    """An option that the source has no use for is an error, not ignored."""
    for name in (name for name, value in given.items() if value is not None):
        group = None if name in ("novelty", "embedder") else group_of(name)
        is_used = {
            "data": name in (*TEACHER_OPTIONS, "prefixes") or group in ("data", "prompt", "model"),
            "task": name in ("teachers", "common", "temperature") or group == "model",
            "probs": name == "layout",
        }[source]
        if not (is_used or name in _FOR_ANY_SOURCE):
            what = "DATA" if source == "data" else flag(source)
            raise SettingsError(f"curves on {what} has no use for {flag(name)}; leave it out")
