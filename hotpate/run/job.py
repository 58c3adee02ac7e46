"""Carries out a plan: loads each cohort in turn, and keeps the output and its receipt."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

from hotpate.accounting.ledger import Account, HeadroomAccount, Run
from hotpate.accounting.usage import RunEntry
from hotpate.decoding.cohort import Cohort
from hotpate.decoding.loop import write_records
from hotpate.decoding.model import LanguageModel
from hotpate.decoding.progress import Progress
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import PublicVote, Session
from hotpate.planning.plan import Group, Plan
from hotpate.release.lines import Layout
from hotpate.release.output import Output
from hotpate.release.receipt import DatasetUse, Receipt
from hotpate.release.reporting import Reporter
from hotpate.run.mark import OutOfStep
from hotpate.run.state import STUDENT, RunState
from hotpate.run.topics import Parts
from hotpate.teachers.prompts.partition import Unit, cohorts_of, teachers_of

# A receipt grows with the cohorts, so rewriting it for every record would take quadratic time.
# Records are released once they add this share to those that are out: the first 32 one by one.
_RELEASE_SHARE = 1 / 32

# From seeds, each with its group's index, to the student's chosen texts with their labels.
StudentStage = Callable[[list[tuple[int, str]]], list[tuple[str, str | None]]]


@dataclass(frozen=True)
class Job:
    plan: Plan
    model: LanguageModel
    run: Run
    state: RunState
    noise: Noise
    progress: Progress
    other_runs: Sequence[RunEntry] = ()  # on the dataset's ledger, as they stood at the start

    def write(self, units: Parts, output: Output, student: StudentStage | None) -> Receipt:
        """A record is kept in the state before it is released, so a crash never loses one."""
        lines = self.state.lines()
        output.begin(lines, self._checkpoint(len(lines)))
        complete = is_overtaken = False
        try:
            if self.plan.teachers_records and not self.state.facts.has_seeds:
                self._write_by_teachers(units, output, len(lines))
            if student and all(cohort != STUDENT for _, cohort in self.state.records()):
                self._write_by_student(student)
            complete = True
        except OutOfStep:
            is_overtaken = True
            raise
        finally:
            if not is_overtaken:
                lines = self.state.lines()
                sha256 = hashlib.sha256(b"".join(lines)).hexdigest()
                output.end(lines, receipt := self._checkpoint(len(lines), sha256, complete))
        return receipt

    def release_adapter(self, save: Callable[[Path], None], output: Output) -> None:
        self.state.facts.adapter_files = {}
        self.state.facts.adapter_files = output.add_adapter(save, self._checkpoint(0))
        output.add([], self._checkpoint(0))

    def _write_by_teachers(self, units: Parts, output: Output, released: int) -> None:
        waiting = []
        with self.progress.bar(self.plan.teachers_records, "Teachers", done=released):
            for line, cohort in self._lines(units):
                self.state.keep([line], cohort)
                waiting.append(line)
                if len(waiting) >= _RELEASE_SHARE * released:
                    released += len(waiting)
                    output.add(waiting, self._checkpoint(released))
                    waiting = []
                self.progress.count(1)

    def _write_by_student(self, student: StudentStage) -> None:
        self.state.facts.has_seeds = True
        self.state.checkpoint(self.run)
        places = {group.part: index for index, group in enumerate(self.plan.groups)}
        chosen = student([(places[group.part], text) for group, text in self._written()])
        layout = Layout.of(self.plan.settings)
        self.state.keep([layout.line(*each, source="student") for each in chosen], STUDENT)

    def _written(self) -> list[tuple[Group, str]]:
        order, shape = self.plan.cohort_order, self.plan.settings.shape
        return [(order[cohort][1], shape.text_of(each)) for each, cohort in self.state.records()]

    def _checkpoint(
        self, records: int, sha256: str | None = None, complete: bool = False
    ) -> Receipt:
        facts, spent = self.state.facts, self.run.spent()
        self.state.checkpoint(self.run)
        reporter = Reporter(
            self.plan,
            self.model,
            facts.seed,
            facts.is_batch_invariant,
            facts.warnings,
            facts.student_model,
            facts.started_from,
            facts.adapter_files,
            self._dataset_use(),
            facts.parents,
        )
        return reporter.receipt(facts.tallies, spent, records, sha256, complete)

    def _dataset_use(self) -> DatasetUse | None:
        """Another run counts with all that it has reserved: how far it has come tells its speed."""
        ledger = self.run.ledger.budget
        if not (self.state.facts.has_ledger and ledger.is_finite):
            return None
        others = [replace(run, spent=run.spent + run.reserved) for run in self.other_runs]
        return DatasetUse.of([*others, self.run.entry()], ledger)

    def _lines(self, units: Parts) -> Iterator[tuple[bytes, int]]:
        settings, layout = self.plan.settings, Layout.of(self.plan.settings)
        marks = {"source": "teachers"} if self.plan.student else {}
        for text, label, cohort in write_records(
            self._cohorts(units),
            self.model,
            settings.capped(self.plan.teachers_cap),
            seed=self.state.facts.seed,
            noise=self.noise,
            earlier=[(group.label, text) for group, text in self._written()],
            on_step=partial(self.progress.advance, 0),
        ):
            yield layout.line(text, label, **marks), cohort

    def _cohorts(self, units: Parts) -> Iterator[Cohort]:
        key = self.state.key
        members = {g.part: cohorts_of(units[g.part], key, g.shares) for g in self.plan.groups}
        for number, (index, group) in enumerate(self.plan.cohort_order):
            tally, mechanism = self.state.tally(number), group.mechanism
            if tally.ran_out or tally.records == group.quota(index):
                continue
            if mechanism is not None:
                mechanism = mechanism.rest(self.run.cohort_account(number).spent(), tally.attempts)
                if not mechanism.attempt_limit:
                    tally.ran_out, tally.lost_block = True, mechanism.spends_delta
                    continue
            group_left = replace(group, mechanism=mechanism)
            yield self._load(group_left, number, index, members[group.part].get(index, []))

    def _load(self, group: Group, number: int, index: int, members: list[Unit]) -> Cohort:
        settings, mechanism, tally = self.plan.settings, group.mechanism, self.state.tally(number)
        prompts = self.model.prompts[group.label]
        load = partial(
            self.model.backend.load, shared=prompts.shared, max_tokens=self.plan.teachers_cap
        )
        teachers = []
        session: Session = PublicVote()
        if mechanism is not None:
            teachers = teachers_of(
                members, self.state.key, settings.aggregation.layout, mechanism.teachers
            )
            account: Account = self.run.cohort_account(number)
            if self.plan.student:
                account = HeadroomAccount(account, self.plan.student.selection.cost)
            session = mechanism.open(account, self.noise)
        return Cohort(
            number=number,
            label=group.label,
            quota=group.quota(index),
            planned_teachers=mechanism.teachers if mechanism else 1,
            longest_prompt=prompts.longest,
            planned_tokens=tally.used + mechanism.tokens if mechanism else math.inf,
            public=load([prompts.public]),
            teachers=load([prompts.prompt(texts) for texts in teachers]),
            session=session,
            tally=tally,
            lengths=self._lengths(group.label, number),
        )

    def _lengths(self, label: str | None, cohort: int) -> Iterator[int]:
        """Left alone, teachers end a long record early. A line ends well by itself."""
        settings, lengths = self.plan.settings, self.plan.lengths
        rng = np.random.default_rng([self.state.facts.seed, cohort])
        while lengths and not settings.shape.is_line:
            yield from lengths.draw(
                settings.data.groups.index(label), self.plan.teachers_cap, 1, rng
            )
        yield from repeat(0)
