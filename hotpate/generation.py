"""A whole run, from data to records and a receipt."""

import os
import secrets
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from .accounting.budget import Budget
from .accounting.ledger import Run
from .aggregators.base import Aggregate, Answer, Ballot
from .budgeting import open_ledger
from .counting import Counter
from .language_model import LanguageModel, load_language_model, templates_by_label
from .noise import Noise
from .output import Output
from .planning import Group, Plan, Planner, declared_plan
from .progress import Progress
from .receipt import build_receipt
from .report import describe_plan
from .settings import Settings
from .teachers.partition import Unit, cohorts_of, teachers_of, units_by_label
from .teachers.records import Data, read_records
from .writer import CohortWriter, Tally

PathLike = str | os.PathLike[str]
Units = dict[str | None, list[Unit]]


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
    load_model = cache(partial(load_language_model, settings, templates_by_label(settings)))
    output, progress = Output(out, settings.is_private), Progress(quiet)
    noise = Noise(settings.insecure_noise_seed)
    key = noise.key()

    book, budget = open_ledger(settings, ledger, settings.ledger_unit)
    with closing(book):
        plan_for = _planning(settings, budget)
        units = _read_units(data, settings, key)
        if ledger is not None:
            load_model()  # so that a wrong model costs the ledger nothing
        run = book.start_run(budget, settings.ledger_unit)
        plan = plan_for(units, run, noise)
        progress.say(describe_plan(plan))
        for warning in plan.warnings:
            warnings.warn(warning, stacklevel=2)
        receipt = _Job(plan, load_model(), run, noise, key, progress).write(units, output)
    for warning in receipt["warnings"][len(plan.warnings) :]:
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


class _Job:
    """Carries out a plan, cohort by cohort."""

    def __init__(
        self,
        plan: Plan,
        model: LanguageModel,
        run: Run,
        noise: Noise,
        key: bytes,
        progress: Progress,
    ) -> None:
        self._plan = plan
        self._model = model
        self._run = run
        self._noise = noise
        self._key = key
        self._progress = progress
        self._seed = secrets.randbits(48) if plan.settings.seed is None else plan.settings.seed
        self._tallies: dict[str | None, list[Tally]] = {group.label: [] for group in plan.groups}

    def write(self, units: Units, output: Output) -> dict[str, Any]:
        output.begin(self._receipt(0, None, complete=False))
        complete = False
        try:
            with self._progress.bar(self._plan.records):
                for number, (group, quota, members) in enumerate(self._cohorts(units)):
                    for text in self._writer(group, number, members).records(quota):
                        output.add(text, group.label)
                        self._progress.advance(1)
            complete = True
        finally:
            receipt = self._receipt(len(output.records), output.sha256, complete)
            output.write_receipt(receipt)
        return receipt

    def _cohorts(self, units: Units) -> Iterator[tuple[Group, int, list[Unit]]]:
        """The cohorts that write, in a public order that takes the labels in turn."""
        groups = self._plan.groups
        members = [cohorts_of(units[group.label], self._key, group.shares) for group in groups]
        for index in range(max(min(group.cohorts, group.records) for group in groups)):
            for group, cohorts in zip(groups, members, strict=True):
                if index < min(group.cohorts, group.records):
                    yield group, group.quota(index), cohorts.get(index, [])

    def _writer(self, group: Group, number: int, members: list[Unit]) -> CohortWriter:
        settings, mechanism = self._plan.settings, group.mechanism
        prompts = self._model.prompts[group.label]
        load = partial(
            self._model.backend.load, shared=prompts.shared, max_tokens=settings.max_tokens
        )
        teachers = []
        aggregate: Aggregate = _public_vote
        if mechanism is not None:
            teachers = teachers_of(members, self._key, settings.layout, mechanism.teachers)
            aggregate = mechanism.open(self._run.cohort_account(number), self._noise)
        self._tallies[group.label].append(tally := Tally())
        return CohortWriter(
            settings=settings,
            vocabulary=self._model.vocabulary,
            public=load([prompts.public]),
            teachers=load([prompts.prompt(texts) for texts in teachers]),
            aggregate=aggregate,
            noise=self._noise,
            seed=self._seed,
            cohort=number,
            tally=tally,
            on_attempt=self._progress.advance,
        )

    def _receipt(self, records: int, sha256: str | None, complete: bool) -> dict[str, Any]:
        return build_receipt(
            self._plan,
            model=self._model.name,
            seed=self._seed,
            tallies=self._tallies,
            spent=self._run.spent(),
            records=records,
            sha256=sha256,
            complete=complete,
        )


def _public_vote(ballot: Ballot) -> Answer:
    assert ballot.public_scores is not None
    return Answer(int(ballot.public_scores.argmax()), heard=False)
