"""A whole run, from data to records and a receipt."""

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from typing import Any

from .accounting.budget import Budget
from .accounting.ledger import Run
from .budgeting import open_ledger
from .counting import Counter
from .job import Job, Units
from .language_model import LanguageModel, load_language_model, templates_by_label
from .noise import Noise
from .output import Output
from .planning import Plan, Planner, declared_plan
from .progress import Progress
from .receipt import opening_warnings
from .report import describe_plan
from .settings import Settings
from .teachers.partition import units_by_label
from .teachers.records import Data, read_records

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Result:
    """What a run released. `records` are the lines of synthetic.jsonl."""

    records: list[dict[str, Any]]
    receipt: dict[str, Any]

    @property
    def texts(self) -> list[str]:
        return [record["text"] for record in self.records]


def generate(
    data: Data,
    *,
    epsilon: float,
    describe: str | None = None,
    out: PathLike | None = None,
    ledger: PathLike | None = None,
    quiet: bool = False,
    **options: Any,
) -> Result:
    """Write synthetic texts that resemble `data` and are (ε, δ)-differentially private.

    Args:
        data: a file's path, a pandas DataFrame, or a list of texts or of dicts.
        epsilon: the budget of this run.
        describe: what the texts are, in a few public words, such as "Support messages".
        out: a folder for synthetic.jsonl and receipt.json. Without it nothing is written.
        ledger: a file made by `hotpate ledger init`, which adds up a dataset's runs.
        quiet: do not print the plan and the progress to standard error.
        options: any other flag of `hotpate generate --help`, with underscores, such as
            `num_records=20` or `labels=["a", "b"]`. An unknown one is a TypeError.

    Raises:
        ValueError: for bad data or settings, and for a budget too small to write a record.
    """
    settings = Settings(epsilon=epsilon, describe=describe, **options)
    settings.check_for_generation()
    templates = templates_by_label(settings)
    output, progress = Output(out, settings.is_private), Progress(quiet)
    noise = Noise(settings.insecure_noise_seed)
    key = noise.key()

    book, budget = open_ledger(settings, ledger, settings.ledger_unit)
    with closing(book), ExitStack() as opened:

        @cache
        def load_model() -> LanguageModel:
            return opened.enter_context(closing(load_language_model(settings, templates)))

        plan_for = _planning(settings, budget)
        units = _read_units(data, settings, key)
        if ledger is not None or settings.url:
            load_model()  # so that a wrong model or server costs nothing
        run = book.start_run(budget, settings.ledger_unit)
        plan = plan_for(units, run, noise)
        progress.say(describe_plan(plan))
        for warning in (opening := opening_warnings(plan, load_model())):
            warnings.warn(warning, stacklevel=2)
        receipt = Job(plan, load_model(), run, noise, key, progress).write(units, output)
    for warning in receipt["warnings"][len(opening) :]:
        warnings.warn(warning, stacklevel=2)
    return Result(output.records, receipt)


def _planning(settings: Settings, budget: Budget) -> Callable[[Units, Run, Noise], Plan]:
    """Refuses now what public values show to be hopeless, and returns the rest of the planning."""
    if settings.records is not None:
        plan = declared_plan(settings, budget).feasible()
        return lambda units, run, noise: plan
    counter = Counter.within(budget)
    planner = Planner(settings, budget, counter)
    planner.require_feasible_teachers()

    def counted(units: Units, run: Run, noise: Noise) -> Plan:
        sizes = counter.release([len(each) for each in units.values()], run.shared_account(), noise)
        return planner.plan(sizes).feasible()

    return counted


def _read_units(data: Data, settings: Settings, key: bytes) -> Units:
    records = read_records(
        data,
        text_column=settings.text_column,
        label_column=settings.label_column,
        labels=settings.labels,
        user_column=settings.user_column,
        encoding=settings.encoding,
    )
    return units_by_label(records, settings.labels, key)
