"""Carries out a plan: loads each cohort in turn, and keeps the output and its receipt."""

import math
import secrets
from collections.abc import Iterator
from functools import partial
from typing import Any

from .accounting.ledger import Run
from .aggregators.base import Aggregate, Answer, Ballot
from .language_model import LanguageModel
from .noise import Noise
from .output import Output
from .planning import Group, Plan
from .progress import Progress
from .receipt import build_receipt
from .teachers.partition import Unit, cohorts_of, teachers_of
from .writer import Cohort, Tally, Writer

Units = dict[str | None, list[Unit]]


class Job:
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
        model, progress = self._model, self._progress
        writer = Writer(
            self._plan.settings,
            model.backend,
            model.vocabulary,
            self._noise,
            self._seed,
            progress.advance,
        )
        output.begin(self._receipt(0, None, complete=False))
        complete = False
        try:
            with progress.bar(self._plan.records):
                for text, label in writer.records(self._cohorts(units)):
                    output.add(text, label)
                    progress.advance(1)
            complete = True
        finally:
            receipt = self._receipt(len(output.records), output.sha256, complete)
            output.write_receipt(receipt)
        return receipt

    def _cohorts(self, units: Units) -> Iterator[Cohort]:
        """The cohorts that write, in a public order that takes the labels in turn."""
        groups = self._plan.groups
        members = {g.label: cohorts_of(units[g.label], self._key, g.shares) for g in groups}
        turns = [(index, g) for g in groups for index in range(min(g.cohorts, g.records))]
        for number, (index, group) in enumerate(sorted(turns, key=lambda turn: turn[0])):
            yield self._load(group, number, group.quota(index), members[group.label].get(index, []))

    def _load(self, group: Group, number: int, quota: int, members: list[Unit]) -> Cohort:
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
        return Cohort(
            number=number,
            label=group.label,
            quota=quota,
            planned_teachers=mechanism.teachers if mechanism else 1,
            planned_tokens=mechanism.tokens if mechanism else math.inf,
            public=load([prompts.public]),
            teachers=load([prompts.prompt(texts) for texts in teachers]),
            aggregate=aggregate,
            tally=tally,
        )

    def _receipt(self, records: int, sha256: str | None, complete: bool) -> dict[str, Any]:
        return build_receipt(
            self._plan,
            model=self._model,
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
