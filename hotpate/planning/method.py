"""Chooses the method and the maximum record length, from settings and noisy statistics.

The method is teachers alone, teachers with a student, or training. A record's *cap* is its maximum
length in tokens.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.config.engine import EngineOptions
from hotpate.config.settings import STUDENT_SAMPLING, Settings
from hotpate.errors import SettingsError
from hotpate.mechanisms.selection import Selection
from hotpate.planning import training
from hotpate.planning.lengths import Lengths
from hotpate.planning.plan import Group, Measured, Plan, StudentPlan
from hotpate.planning.planner import (
    COUNT_MARGIN,
    SEE_LABELS,
    CohortPlanner,
    cohort_cap,
    delta_warnings,
    no_data,
    stand_out,
)
from hotpate.planning.shares import (
    SELECTION_SHARE,
    TOPIC_SHARES,
    TRAINED_SELECTION_SHARE,
    apportion,
)

# A limit on running time: the tokens that the model may process to write the seeds, summed over all
# teachers. A run with no student may process twice as many.
_MOST_TOKENS_ON_A_CPU, _MOST_TOKENS_ON_A_GPU = 10**6, 5 * 10**7
_MOST_SEEDS = 300
_SEED_TOKENS = 40  # the cap on a one-line seed; short examples are enough for a student


def may_have_student(settings: Settings) -> bool:
    """Whether the plan may use a student.

    Unless the user asks for one, that needs `--num-records` and a finite ε, and neither
    `--teachers` nor `--max-attempts`.
    """
    if settings.student.method == "teachers" or settings.student.is_asked_for:
        return settings.student.is_asked_for
    is_by_hand = settings.size.teachers or settings.aggregation.max_attempts
    return bool(settings.size.num_records) and not is_by_hand and settings.budget().is_finite


def expects_a_gpu(engine: EngineOptions) -> bool:
    """Whether the options point to an engine as fast as a GPU.

    Only `hotpate serve` counts among servers. Any other is asked for one token at a time, which is
    as slow as a CPU.
    """
    is_served = bool(engine.url) and engine.access == "full"
    return is_served or engine.backend == "vllm" or engine.device.startswith("cuda")


def budget_for_size(settings: Settings, budget: Budget, units: int) -> Budget:
    """The budget, with a default δ lowered to a power of ten no larger than 1 / (2 × `units`).

    `units` is declared or noisy, so δ can depend on the data. The lower δ still holds for every
    output that states it: a run that stopped whenever the count led to another δ would stay within
    the lower budget, the count's cost included.
    """
    delta = float(f"1e-{math.ceil(math.log10(2 * max(1, units)))}")
    is_too_large = budget.is_finite and not settings.privacy.delta and delta < budget.delta
    return budget.with_delta(delta) if is_too_large else budget


def declared_sizes(settings: Settings) -> list[int]:
    """Each label has an equal share of `--records`."""
    assert settings.size.records is not None
    labels = len(settings.data.groups)
    size = settings.size.records // labels
    if settings.aggregation.layout == "solo" and (settings.size.teachers or 0) > size:
        raise SettingsError(
            f"{settings.size.teachers:,} solo teachers need as many {settings.privacy.unit_name}s"
            f"{' under each label' if settings.data.labels else ''}; lower --teachers"
        )
    return [size] * labels


@dataclass(frozen=True)
class OpenChoices:
    """What the options, the models and the machine leave for a plan to choose."""

    has_gpu: bool = False
    may_train: bool = False  # the plan may choose DP-SGD although the user did not ask for it
    least_cap: int = 1  # the lowest cap that leaves room for a valid record
    longest_cap: int | None = None  # the highest cap that the models allow; None with --max-tokens


@dataclass(frozen=True)
class RunPlanner:
    """Plans a whole run from what is public about the data."""

    budget: Budget
    measured: Measured
    units: Sequence[int]  # for each label
    lengths: Lengths | None = None
    open_choices: OpenChoices = OpenChoices()
    ledger: Budget | None = None  # the total of the ledger that the run charges

    def plan(self, settings: Settings) -> Plan:
        if settings.trains:
            return self._trained(settings)
        plan = self._prompted(self._capped(settings))
        needs_more = plan.student or (plan.refusal and may_have_student(settings))
        if (
            needs_more
            and self.open_choices.may_train
            and training.training_wins(settings, sum(self.units))
        ):
            return self._trained(
                settings.but(aggregator="blend", method="finetune", **STUDENT_SAMPLING)
            )
        return plan

    def _trained(self, settings: Settings) -> Plan:
        if self.lengths and self.open_choices.longest_cap:
            settings = settings.capped(self._caps()[0])
        rho, cap = cohort_cap(self.budget, self.measured).rho * (1 - 1e-9), settings.size.max_tokens
        plan = self._without_seeds(settings, Selection.within(TRAINED_SELECTION_SHARE * rho, 1))
        units = sum(group.size for group in plan.groups)
        extent = training.extent_for(
            settings, units, plan.typical_tokens(cap), self.open_choices.has_gpu
        )
        rest, orders = (1 - TRAINED_SELECTION_SHARE) * rho, self.budget.orders_with(self.ledger)
        return replace(plan, training=training.training_plan(settings, extent, rest, orders))

    def _prompted(self, settings: Settings) -> Plan:
        alone = self._teachers(settings)
        if settings.student.is_asked_for:
            return self._with_student(settings)
        if alone.refusal or not may_have_student(settings):
            return alone
        is_short = alone.affordable(alone.typical_tokens(alone.teachers_cap)) < alone.records
        if is_short or alone.teacher_passes > 2 * self._most_tokens:
            both = self._with_student(settings)
            return both if both.student else alone
        return alone

    @property
    def _most_tokens(self) -> int:
        return _MOST_TOKENS_ON_A_GPU if self.open_choices.has_gpu else _MOST_TOKENS_ON_A_CPU

    def _teachers(self, settings: Settings, student: StudentPlan | None = None) -> Plan:
        return replace(self._cohorts(settings, student).plan(self.units), lengths=self.lengths)

    def _writers(self, settings: Settings, student: StudentPlan | None = None) -> list[bool]:
        return list(map(self._cohorts(settings, student).writes, self.units))

    def _cohorts(self, settings: Settings, student: StudentPlan | None) -> CohortPlanner:
        return CohortPlanner(
            settings, self.budget, self.measured, student, self.lengths, self.ledger
        )

    def _caps(self) -> list[int]:
        """The caps to try, in descending order. The first fits most of the data's records."""
        assert self.lengths
        least, longest = self.open_choices.least_cap, self.open_choices.longest_cap
        assert longest
        return [max(least, min(cap, longest)) for cap in self.lengths.caps()]

    def _capped(self, settings: Settings) -> Settings:
        """`settings` with the highest cap to try at which the same labels can still write.

        The labels are compared with those that can write at the default cap.
        """
        if not (self.lengths and self.open_choices.longest_cap):
            return settings
        capped = list(map(settings.capped, self._caps()))
        usual = next(
            option for option in capped if option.size.max_tokens <= settings.size.max_tokens
        )
        writers = self._writers(usual)
        if not any(writers):  # shorter records are better than none
            return next((short for short in capped if not self._teachers(short).refusal), usual)
        return next(option for option in capped if self._writers(option) == writers)

    def _with_student(self, settings: Settings) -> Plan:
        options, cap, wanted = settings.student, settings.size.max_tokens, settings.records_wanted
        if options.seeds == 0:
            rho = cohort_cap(self.budget, self.measured).rho * (1 - 1e-9)
            return self._without_seeds(settings, Selection.within(rho, options.rounds))
        selection = Selection.within(SELECTION_SHARE * self.budget.cap.rho, options.rounds)
        tokens = min(cap, _SEED_TOKENS) if settings.shape.is_line else cap
        student = StudentPlan((), 0, tokens, selection)
        writers = self._writers(settings, student)
        weights = [max(1, n) * writes for n, writes in zip(self.units, writers, strict=True)]
        student = replace(student, records=tuple(apportion(wanted, weights)))
        seeds = options.seeds or self._most_seeds(settings, student, sum(writers), wanted)
        return self._teachers(settings, replace(student, seeds=min(seeds, wanted)))

    def _most_seeds(self, settings: Settings, student: StudentPlan, least: int, wanted: int) -> int:
        """The most seeds that fit both the time limit and the budget left after topics."""
        after = self
        if self.measured.size_sigma:
            cost = self.measured.cost + Cost(sum(TOPIC_SHARES) * self.budget.cap.rho)
            after = replace(self, measured=replace(self.measured, cost=cost))

        def is_too_many(seeds: int) -> bool:
            plan = after._teachers(settings, replace(student, seeds=seeds))
            cap = plan.teachers_cap
            is_short = (
                plan.affordable(cap if settings.shape.is_line else plan.typical_tokens(cap)) < seeds
            )
            return is_short or plan.teacher_passes > self._most_tokens

        more = range(least + 1, min(_MOST_SEEDS, wanted // 2) + 1)
        return least + bisect.bisect_left(more, True, key=is_too_many)

    def _without_seeds(self, settings: Settings, selection: Selection) -> Plan:
        """A plan with no teachers: a model writes candidates, and a private vote selects them.

        If the model is not trained on the data, this is the Private Evolution algorithm.
        """
        sigma = self.measured.size_sigma or 0
        small = [size for size in self.units if size <= COUNT_MARGIN * sigma]
        margin = -math.inf if stand_out(small, sigma) else COUNT_MARGIN * sigma
        weights = [max(1, size) * (size > margin) for size in self.units]
        student = StudentPlan(tuple(apportion(settings.records_wanted, weights)), 0, 0, selection)
        labels = zip(settings.data.groups, self.units, strict=True)
        groups = tuple(Group(label, max(0, size), Fraction(1), 0, None) for label, size in labels)
        refusal = None if any(weights) else no_data(settings)
        empty = [g.label for g, weight in zip(groups, weights, strict=True) if not weight]
        warnings = [
            f"by a noisy count the label {label!r} seems empty; {SEE_LABELS}" for label in empty
        ]
        warnings += delta_warnings(settings, self.budget, groups)
        plan = Plan(settings, self.budget, self.measured, groups, tuple(warnings), refusal)
        return replace(plan, lengths=self.lengths, student=student)
