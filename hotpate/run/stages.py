"""The stages before the first token. Everything that can be refused comes before any charge."""

import secrets
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hotpate.accounting.errors import LedgerError
from hotpate.accounting.ledger import Run
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.settings import Settings
from hotpate.decoding.language import language_warning
from hotpate.decoding.model import LanguageModel, templates_by_label
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.mechanisms.noise import Noise
from hotpate.planning.anchors import anchors_of
from hotpate.planning.categories import known_values
from hotpate.planning.choice import why_not_blend
from hotpate.planning.plan import Plan
from hotpate.planning.summary import describe_plan
from hotpate.release.output import Output
from hotpate.release.receipt import Receipt
from hotpate.release.reporting import opening_warnings
from hotpate.run.budgeting import open_ledger
from hotpate.run.checks import (
    reads_private_data,
    refuse_if_hopeless,
    require_a_unit,
    require_invariance,
    with_room_for_a_record,
)
from hotpate.run.default_ledger import DefaultLedger
from hotpate.run.entry import Entry
from hotpate.run.facts import StoredPlan
from hotpate.run.job import Job
from hotpate.run.models import Models
from hotpate.run.reading import PARTITION, Units, read, units_of
from hotpate.run.resuming import Terms, changed, fingerprint
from hotpate.run.selecting import Rounds, Texts
from hotpate.run.sizing import Survey, clustered
from hotpate.run.state import RunState
from hotpate.run.topics import (
    Parts,
    TopicStage,
    by_category,
    places_of,
    units_by_part,
    wanted_topics,
)
from hotpate.student.writing import Student
from hotpate.teachers.data.records import Data
from hotpate.teachers.errors import InputError

_AND = " and "  # a resumed run may have another student, and the receipt names both


def new_terms(settings: Settings, ledger: PathLike | None, default: DefaultLedger | None) -> Terms:
    templates = templates_by_label(settings)
    if default:
        budget = default.budget_for(settings)
    else:
        book, budget = open_ledger(settings, ledger, settings.privacy.ledger_unit)
        book.close()
    refuse_if_hopeless(settings, budget)
    return Terms(settings, templates, budget)


def _what_was_spent(run: Run) -> str:
    if not (run.budget.is_finite and (rho := run.spent().rho)):
        return ""
    return (
        f" (counting spent {rho / run.budget.cap.rho:.1%} of this run's budget; the rest is kept)"
    )


@dataclass(frozen=True, repr=False)
class Inputs:
    key: bytes
    units: Units
    fingerprint: str | None
    models: Models


@dataclass
class Stages:
    terms: Terms
    output: Output
    ledger: PathLike | None
    default: DefaultLedger | None  # if `ledger` is the one that the data has by default
    progress: Progress
    noise: Noise
    opened: ExitStack  # closes what the stages open

    def __post_init__(self) -> None:
        self._is_new = False

    def open_inputs(self, data: Data, kept: RunState | None, needs_fingerprint: bool) -> Inputs:
        """Reads the data and loads the models. A resumed run's must be the same as before."""
        settings, key = self.terms.settings, kept.key if kept else self.noise.key()
        partition = kept.facts.partition if kept else PARTITION
        with self.progress.waiting("Reading") as tick:
            reading = read(data, settings, tick, partition)
        units = units_of(reading, settings, key, partition)
        if not kept:
            require_a_unit(settings, reading.unused_columns)
            if self.default:
                self.default.refuse_a_copy(units)
        data_print = fingerprint(units, key) if needs_fingerprint else None
        if kept and kept.facts.data != data_print:
            raise changed("the data")
        models = Models(self.terms, kept.facts if kept else None, self.opened)
        require_invariance(settings, models.teachers)
        if kept and settings.trains and kept.facts.parents not in ([], models.trainees.parents):
            raise changed("the run in --start-from")
        return Inputs(key, units, data_print, models)

    def begin(self, folder: Path | None, inputs: Inputs, given: dict[str, Any]) -> RunState:
        is_cap_open, model = given.get("max_tokens") is None, inputs.models.teachers
        settings = with_room_for_a_record(self.terms.settings, model.format, is_cap_open)
        self.terms = replace(self.terms, settings=settings)
        inputs.models.check_contexts(settings, self.terms.templates)
        if self.default:
            self.default.create(settings, inputs.units)
        facts = self.terms.opening_facts(
            given,
            has_ledger=self.ledger is not None,
            default_ledger=self.default.data if self.default else None,
            key=inputs.key,
            data=inputs.fingerprint,
            model=inputs.models.teachers,
        )
        state = self.opened.enter_context(closing(RunState.create(folder, facts)))
        try:
            self.output.claim()
        except SettingsError:
            state.remove()
            raise
        self._is_new = True
        return state

    def plan(
        self, inputs: Inputs, state: RunState, blend: Settings | None, may_train: bool
    ) -> Callable[[Output], Receipt]:
        """Makes the charges that all cohorts share, unless the state has their results.

        The run turns to the settings `blend`, if they are given and suit the data better, and
        likewise to training. The result writes the records.
        """
        settings, budget, models = self.terms.settings, self.terms.budget, inputs.models
        entry, facts = Entry(state, self.ledger, budget, self.output), state.facts
        try:
            run = self.opened.enter_context(entry.open(settings.privacy.ledger_unit))
        except LedgerError:
            if self._is_new:  # another run took the room while the model was loading
                self._withdraw(entry, state)
            raise
        other_runs = [other for other in run.ledger.runs() if other.number != run.number]
        if settings.data.clusters:
            units = clustered(inputs.units, settings, models.embedder, state, run, self.noise)
            inputs = replace(inputs, units=units)
        if facts.plan is None and facts.first_plan is None:
            plan = self._first_plan(inputs, run, blend, "max_tokens" not in facts.given, may_train)
            if plan.refusal:  # it leaves nothing behind but its charges in the user's ledger
                refusal = plan.refusal + _what_was_spent(run)
                run.end()
                run.ledger.rewrite()
                if state.folder is not None:  # it may hold the ledger, and is removed next
                    run.ledger.close()
                self._withdraw(entry, state)
                raise SettingsError(refusal)
            if plan.settings != settings:
                self.terms = self.terms.turned_to(settings := plan.settings, facts)
            facts.first_plan = StoredPlan.of(plan)
            state.checkpoint(run)
        if facts.plan is None:
            assert facts.first_plan is not None
            plan = facts.first_plan.restored(settings, budget)
            if max(wanted_topics(plan)) > 1:
                plan, parts = self._with_topics(plan, inputs, run)
                facts.topics = places_of(parts, inputs.units)
            facts.plan, facts.plan_name = StoredPlan.of(plan), secrets.token_hex(8)
        plan = facts.plan.restored(settings, budget)
        model = models.teachers.prompted(settings, self.terms.templates)
        if not plan.training:
            model = replace(model, format=model.format.narrowed(known_values(plan.categories)))
        if plan.training:
            facts.parents = facts.parents or models.trainees.parents
            facts.started_from = next(
                (p.synthetic_sha256 for p in facts.parents), facts.started_from
            )
        facts.is_batch_invariant &= all(parent.batch_invariant for parent in facts.parents)
        facts.is_batch_invariant &= (
            not reads_private_data(settings) or model.backend.is_batch_invariant
        )
        warnings = opening_warnings(plan, facts.is_batch_invariant)
        unfit = language_warning(settings.prompt.describe, model.name, model.vocabulary)
        facts.warnings = [*dict.fromkeys([*facts.warnings, *warnings, *filter(None, [unfit])])]
        state.save()
        entry.settle_plan(run)
        self.progress.say(describe_plan(plan))
        job = Job(
            plan,
            model,
            replace(run, budget=plan.budget),
            state,
            self.noise,
            self.progress,
            other_runs,
        )
        student = partial(self._student, job, inputs) if plan.student else None
        return partial(job.write, units_by_part(inputs.units, facts.topics), student=student)

    def _first_plan(
        self, inputs: Inputs, run: Run, blend: Settings | None, is_cap_open: bool, may_train: bool
    ) -> Plan:
        settings, models = self.terms.settings, inputs.models
        if settled := blend and why_not_blend(models.teachers.backend):
            blend = None
        blend = blend and blend.capped(settings.size.max_tokens)
        may_train &= models.teachers.backend_name == "transformers"
        survey = Survey(
            inputs.units,
            models.teachers,
            run,
            self.noise,
            models.has_gpu,
            is_cap_open,
            may_train,
            models.context_length,
        )
        planned = survey.plans(settings, blend)
        plan, reason = planned()
        if plan.refusal:
            return plan
        if plan.student and (problem := self._embedder_problem(models)):
            return replace(plan, refusal=f"{problem}, or pass --method teachers, which needs none")
        if plan.training and not settings.trains:
            if self._turn_to_training(models, plan.settings):
                settled = "Chose --method finetune, since with so much data it does best."
            else:
                plan, reason = planned(may_train=False)
        if reason := settled or reason:
            self.progress.say(reason)
        return plan

    def _turn_to_training(self, models: Models, settings: Settings) -> bool:
        try:
            writer = models.train(settings).own.writer
            require_invariance(settings, writer)
        except (InputError, SettingsError) as error:
            self.progress.say(str(error))
            return False
        models.teachers.close()
        models.teachers = writer
        return True

    def _embedder_problem(self, models: Models) -> str | None:
        """The default one is loaded only now, so that a run which needs none works offline."""
        try:
            models.embedder  # noqa: B018
        except InputError as error:
            return str(error)
        return None

    def _with_topics(self, plan: Plan, inputs: Inputs, run: Run) -> tuple[Plan, Parts]:
        plan, parts = by_category(plan, inputs.units)
        if (most := max(wanted_topics(plan))) == 1:
            return plan, parts
        try:
            anchors = anchors_of(inputs.models.embedder, most)
        except InputError as error:
            self.progress.say(str(error))
            warning = "the embedder did not load, so the data was not sorted into topics"
            return replace(plan, warnings=(*plan.warnings, warning)), parts
        stage = TopicStage(inputs.models.vectors, run, inputs.key, self.noise, self.progress)
        return stage.divide(plan, parts, anchors)

    def _student(self, job: Job, inputs: Inputs, seeds: Texts) -> list[tuple[str, str | None]]:
        plan, state = job.plan, job.state
        model, settings = (
            (self._trained(job, inputs), plan.settings)
            if plan.training
            else inputs.models.student(plan.settings)
        )
        earlier = state.facts.student_model.split(_AND) if state.facts.student_model else []
        state.facts.student_model = _AND.join(dict.fromkeys([*earlier, str(model.name)]))
        state.save()
        rng = np.random.default_rng([state.facts.seed, len(state.candidates())])
        student = Student(
            model,
            settings,
            plan.lengths,
            rng,
            self.progress,
            () if plan.training else plan.categories,
        )
        vectors = inputs.models.vectors
        rounds = Rounds(plan, student, vectors, job.run, state, self.noise, self.progress)
        return rounds.records(seeds, inputs.units)

    def _trained(self, job: Job, inputs: Inputs) -> LanguageModel:
        from hotpate.run.training import Training  # imports opacus and peft

        trainees = inputs.models.trainees
        writer = Training(job, trainees).writer(inputs.units)
        job.release_adapter(trainees.save, self.output)
        return writer

    def _withdraw(self, entry: Entry, state: RunState) -> None:
        state.remove()
        entry.mark.remove()
        self.output.release()
