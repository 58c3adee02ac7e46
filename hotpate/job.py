"""Carries out a plan: loads each cohort in turn, and keeps the output and its receipt."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .accounting.ledger import Run
from .aggregators.base import Aggregate, public_vote
from .language_model import LanguageModel
from .noise import Noise
from .output import Output, as_line
from .planning import Group, Plan
from .progress import Progress
from .reading import Units
from .receipt import build_receipt
from .run_state import RunState
from .teachers.partition import Unit, cohorts_of, teachers_of
from .writer import Cohort, Tally, Writer


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: LanguageModel
    run: Run
    state: RunState
    noise: Noise
    progress: Progress

    def write(self, units: Units, output: Output) -> dict[str, Any]:
        """A record is kept in the state before it is released, so a crash never loses one."""
        settings, state, progress, model = self.plan.settings, self.state, self.progress, self.model
        writer = Writer(
            settings,
            model.backend,
            model.vocabulary,
            self.noise,
            state["seed"],
            progress.advance,
        )
        for text, cohort in state.texts():
            label = self.plan.turns[cohort][1].label
            writer.recall(label, text, model.prompts[label].opening(text))
        written = len(lines := state.lines())
        output.begin(lines, self._receipt(written))
        complete = False
        try:
            with progress.bar(self.plan.records, done=written):
                for text, label, cohort in writer.records(self._cohorts(units)):
                    line = as_line(text, label if settings.labels else None, settings.is_private)
                    state.keep(self.run.spent(), line, cohort)
                    written += 1
                    output.add(line, self._receipt(written))
                    progress.advance(1)
            complete = True
        finally:
            state.keep(self.run.spent())
            lines = state.lines()
            sha256 = hashlib.sha256(b"".join(lines)).hexdigest()
            output.end(lines, receipt := self._receipt(len(lines), sha256, complete))
        return receipt

    def _cohorts(self, units: Units) -> Iterator[Cohort]:
        key = self.state.key
        members = {g.label: cohorts_of(units[g.label], key, g.shares) for g in self.plan.groups}
        for number, (index, group) in enumerate(self.plan.turns):
            tally, mechanism = self.state.tally(number), group.mechanism
            if tally.ran_out or tally.records == group.quota(index):
                continue
            if mechanism is not None:
                mechanism = mechanism.rest(self.run.cohort_account(number).spent(), tally.attempts)
                if not mechanism.attempt_limit:
                    tally.ran_out, tally.lost_block = True, mechanism.spends_delta
                    continue
            group_left = replace(group, mechanism=mechanism)
            yield self._load(group_left, number, index, members[group.label].get(index, []))

    def _load(self, group: Group, number: int, index: int, members: list[Unit]) -> Cohort:
        settings, mechanism, tally = self.plan.settings, group.mechanism, self.state.tally(number)
        prompts = self.model.prompts[group.label]
        load = partial(
            self.model.backend.load, shared=prompts.shared, max_tokens=settings.max_tokens
        )
        teachers = []
        aggregate: Aggregate = public_vote
        if mechanism is not None:
            teachers = teachers_of(members, self.state.key, settings.layout, mechanism.teachers)
            aggregate = mechanism.open(self.run.cohort_account(number), self.noise)
        return Cohort(
            number=number,
            label=group.label,
            quota=group.quota(index),
            planned_teachers=mechanism.teachers if mechanism else 1,
            planned_tokens=tally.used + mechanism.tokens if mechanism else math.inf,
            public=load([prompts.public]),
            teachers=load([prompts.prompt(texts) for texts in teachers]),
            aggregate=aggregate,
            tally=tally,
        )

    def _receipt(
        self, records: int, sha256: str | None = None, complete: bool = False
    ) -> dict[str, Any]:
        tallies: dict[str | None, list[Tally]] = {group.label: [] for group in self.plan.groups}
        for number, tally in sorted(self.state.tallies.items()):
            tallies[self.plan.turns[number][1].label].append(tally)
        return build_receipt(
            self.plan,
            model=self.model,
            opening=self.state["warnings"],
            seed=self.state["seed"],
            tallies=tallies,
            spent=self.run.spent(),
            records=records,
            sha256=sha256,
            complete=complete,
        )
