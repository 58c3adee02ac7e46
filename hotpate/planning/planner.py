"""Chooses cohorts and noise. It sees settings and public sizes, and never the data."""

import bisect
import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.planning.blocks import BlockPlanner, block_planner
from hotpate.planning.lengths import Lengths
from hotpate.planning.plan import Group, Measured, Plan, StudentPlan
from hotpate.planning.shares import apportion

# Smaller cohorts are cheaper to run, but their true size strays further from the planned one.
SMALLEST_CHOSEN_COHORT = 64
_ROOM_FOR_REPEATS = 2  # noisy votes to plan for each token, if there is enough data
_LENGTH_MARGIN = 1.2  # over the data's mean length, if records are not budgeted at their cap
_PRICE_OF_ROOM = 1.5  # spare tokens may take up to so many times the forward passes
# Samples replace standing cohorts if they save so many times the passes, with or without a loss.
_LEAST_SAVING, _LEAST_SAVING_AT_A_LOSS = 1.5, 4
_SHARE_IF_SHORT = 0.8  # of the most tokens; the last of them would need far larger samples
_SMALLEST_TOPIC = 24
_SHORT_RECORD = 64
_LARGEST_SIZE = 10**12
COUNT_MARGIN, _POOLED_MARGIN = 4, 3  # standard deviations
SEE_LABELS = "hotpate inspect shows the labels that the data has"
_LABELS_NAMED = 5


def cohort_cap(budget: Budget, measured: Measured, student: StudentPlan | None = None) -> Cost:
    """What each cohort may spend: the run's budget, less the charges that read all the data."""
    if not (measured.cost.rho or student) or not budget.is_finite:
        return budget.cap
    shared = measured.cost
    if student:
        shared = sum([student.selection.round_cost] * student.selection.rounds, shared)
    return Cost(math.nextafter(max(0, budget.cap.rho - shared.rho), 0), budget.cap.delta_extra)


def stand_out(sizes: Sequence[int], sigma: float) -> bool:
    """Whether any of the noisy counts, or their sum, is too large to be noise alone."""
    together = _POOLED_MARGIN * sigma * math.sqrt(len(sizes))
    return any(size > COUNT_MARGIN * sigma for size in sizes) or sum(sizes) > together


def no_data(settings: Settings) -> str:
    """The error message for data that seems empty, where the output would owe nothing to it."""
    if settings.data.labels:
        return f"by a noisy count every declared label seems empty; {SEE_LABELS}"
    return (
        "a noisy count cannot tell the data from an empty file; "
        "hotpate inspect shows how it is read, and which rows are left out"
    )


def delta_warnings(settings: Settings, budget: Budget, groups: Sequence[Group]) -> list[str]:
    is_large = budget.is_finite and budget.delta * sum(group.size for group in groups) >= 1
    return [f"δ is not below 1 / {settings.privacy.unit_name}s; pass a smaller --delta"] * is_large


def alternatives(plan: Plan) -> dict[str, float]:
    """The tokens that one cohort of the plan's size could write with each private aggregator."""
    mechanism = plan.groups[0].mechanism
    assert mechanism is not None
    tokens = {}
    for name, kind in AGGREGATORS.items():
        if kind.is_private:
            settings = Settings.of(
                epsilon=plan.budget.epsilon,
                delta=plan.budget.delta,
                aggregator=name,
                layout=mechanism.layout,
            )
            tokens[name] = settings.aggregation.calibrate(
                mechanism.teachers, settings.budget().cap
            ).tokens
    return tokens


class CohortPlanner:
    """Plans the teachers' cohorts and noise, to write all the records or a `student`'s seeds."""

    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        measured: Measured,
        student: StudentPlan | None = None,
        lengths: Lengths | None = None,
        ledger: Budget | None = None,
    ) -> None:
        self._settings, self._student, self._lengths = settings, student, lengths
        self._orders = budget.orders_with(ledger)
        self._max_tokens = student.seed_tokens if student else settings.size.max_tokens
        self._budget = budget
        self._measured = measured
        self._cap = cohort_cap(budget, measured, student)
        self._units_per_teacher = (
            settings.size.pool_size if settings.aggregation.layout == "pooled" else 1
        )
        self._labels: Sequence[str | None] = settings.data.groups
        self._wanted = student.seeds if student else settings.records_wanted
        self._is_counted = measured.size_sigma is not None
        self._count_sigma = measured.size_sigma or 0.0

    def require_feasible_teachers(self) -> None:
        """Refuses a `--teachers` that cannot write one record, before any budget is spent.

        What fails at any size of the data need not wait for the noisy count.
        """
        if self._settings.size.teachers and not self._works(_LARGEST_SIZE):
            raise SettingsError(self._refusal(0))

    def plan(self, sizes: Sequence[int]) -> Plan:
        """Plans for `sizes`, the declared or noisy number of units under each label."""
        clamped = [max(0, size) for size in sizes]
        weights = [max(1, size) * self.writes(size) for size in clamped]
        groups = tuple(map(self._group, self._labels, clamped, apportion(self._wanted, weights)))
        plan = Plan(self._settings, self._budget, self._measured, groups)
        if refusal := self._why_doomed(sizes):
            return replace(plan, refusal=refusal)
        return replace(plan, warnings=self._warnings(groups), student=self._student)

    def _why_doomed(self, sizes: Sequence[int]) -> str | None:
        """Why the run must be refused, or None.

        It is refused if the data seems empty, or if a label has data but too little for a record.
        """
        settings, largest = self._settings, max(0, *sizes)
        is_empty = self._is_counted and not stand_out(sizes, self._count_sigma)
        small = {
            label: n for label, n in zip(self._labels, sizes, strict=True) if not self.writes(n)
        }
        if is_empty and (self._seems_empty(largest) or len(small) < len(sizes)):
            return no_data(settings)
        if len(small) == len(sizes):
            return self._refusal(largest)
        if not (settings.data.labels and stand_out([*small.values()], self._count_sigma)):
            return None
        named = ", ".join(map(repr, [*small][:_LABELS_NAMED]))
        named += f" and {len(small) - _LABELS_NAMED:,} more" * (len(small) > _LABELS_NAMED)
        real = [size for size in small.values() if size > COUNT_MARGIN * self._count_sigma]
        return (
            f"{len(small):,} of the {len(sizes):,} labels would get no records ({named}): "
            f"{self._refusal(min(real, default=max(small.values())))}, or --labels without them"
        )

    def writes(self, size: int) -> bool:
        """Whether a label of `size` units gets records."""
        return self._works(max(0, size))

    def suits_a_topic(self, size: int, records_per_unit: float) -> bool:
        """Whether `size` units are enough for a topic of their own.

        Their share of the records must round to at least one, and their budget must cover it.
        """
        earned, teachers = records_per_unit * size, self._most_teachers(size)
        has_units = size >= max(COUNT_MARGIN * self._count_sigma, teachers / 2, _SMALLEST_TOPIC)
        fewest = self._token_budgets(math.ceil(earned), None)[-1]
        return has_units and earned >= 0.5 and self._most_tokens(size) >= fewest

    def spare_factor(self, group: Group) -> float:
        """How many times over the `group`'s units could pay for its records."""
        fewest = self._token_budgets(group.records, self._labels.index(group.label))[-1]
        return self._most_tokens(group.size) / fewest

    def divided(self, label: Group, sizes: Sequence[int]) -> list[Group]:
        """Splits a label's group into topics, sharing its records in proportion to `sizes`."""
        if len(sizes) == 1:
            return [self._group(label.label, label.size, label.records)]
        shares = enumerate(zip(sizes, apportion(label.records, sizes), strict=True))
        return [replace(self._group(label.label, *share), topic=topic) for topic, share in shares]

    def _seems_empty(self, size: int) -> bool:
        """Whether the noisy count is near 0, with noise too small to hide a whole cohort."""
        margin = COUNT_MARGIN * self._count_sigma
        return self._is_counted and size <= margin <= SMALLEST_CHOSEN_COHORT

    def _can_write(self, teachers: int, records: int, cap: Cost, label: int | None = None) -> bool:
        tokens = self._settings.aggregation.calibrate(teachers, cap).tokens
        return teachers > 0 and tokens >= self._tokens(records, label)

    def _tokens(self, records: int, label: int | None) -> int:
        """The tokens to budget for `records`.

        One-line records count at `max_tokens`. For longer shapes that would need huge cohorts, so
        all but one count at their mean length.
        """
        length = self._max_tokens if self._settings.shape.is_line else self._mean_length(label)
        return math.ceil(self._max_tokens + (records - 1) * length) if records else 0

    def _mean_length(self, label: int | None) -> float:
        return self._lengths.mean(self._max_tokens, label) if self._lengths else self._max_tokens

    def _token_budgets(self, records: int, label: int | None) -> list[int]:
        """The tokens that could be budgeted for `records`, from the most to the fewest."""
        usual = self._tokens(records, label)
        lean = self._max_tokens + (records - 1) * _LENGTH_MARGIN * self._mean_length(label)
        return [self._room * usual, usual, usual if self._student else min(usual, math.ceil(lean))]

    @property
    def _room(self) -> int:
        settings = self._settings
        # --max-attempts fixes the number of votes, so a larger cohort would gain no spare ones.
        wants_room = settings.repeats_votes and not settings.aggregation.max_attempts
        is_long = self._lengths and not settings.shape.is_line
        return _ROOM_FOR_REPEATS if wants_room and not (self._student or is_long) else 1

    def _most_teachers(self, size: int) -> int:
        return self._settings.size.teachers or size // self._units_per_teacher

    def _most_tokens(self, size: int) -> float:
        """What `size` units can buy: as one cohort, or in samples of the user's `--teachers`."""
        teachers = self._most_teachers(size)
        blocks = self._blocks(size) if self._settings.size.teachers else None
        standing = self._settings.aggregation.calibrate(teachers, self._cap).tokens
        return max(standing if teachers else 0, blocks.most_tokens if blocks else 0)

    def _works(self, size: int) -> bool:
        return self._most_tokens(size) >= self._max_tokens

    def _group(self, label: str | None, size: int, records: int) -> Group:
        """Sampled teachers, if they write more of the records or take far fewer forward passes."""
        standing, sampled = (
            self._standing(label, size, records),
            self._sampled(label, size, records),
        )
        if sampled is None:
            return standing
        length = self._mean_length(self._labels.index(label))
        ours, theirs = sampled.affordable(length), standing.affordable(length)
        if ours > theirs:
            return sampled
        if self._settings.size.teachers or ours < theirs == records:
            return standing
        saving = _LEAST_SAVING if ours == theirs else _LEAST_SAVING_AT_A_LOSS
        is_cheaper = saving * theirs * sampled.passes(length, length) <= ours * standing.passes(
            length, length
        )
        return sampled if ours and is_cheaper else standing

    def _blocks(self, size: int) -> BlockPlanner | None:
        """None where teachers are not sampled. Only a cost in ρ alone gains by it."""
        options = self._settings.aggregation
        if not self._budget.is_finite or options.aggregator.spends_delta or options.max_attempts:
            return None
        teachers = self._settings.size.teachers
        return block_planner(
            options, size, self._units_per_teacher, teachers, self._cap.rho, self._orders
        )

    def _sampled(self, label: str | None, size: int, records: int) -> Group | None:
        if not records or (planner := self._blocks(size)) is None:
            return None
        index = self._labels.index(label)
        length, budgets = self._mean_length(index), self._token_budgets(records, index)
        if budgets[-1] > planner.most_tokens:
            budgets = [max(self._max_tokens, math.floor(_SHARE_IF_SHORT * planner.most_tokens))]
        found = (
            planner.cheapest(tokens, min(tokens, records * length), length) for tokens in budgets
        )
        groups = [
            Group(label, size, Fraction(1), records, blocks.mechanism, sampling=blocks.sampling)
            for blocks in found
            if blocks
        ]
        most = _PRICE_OF_ROOM * min((group.passes(length, length) for group in groups), default=0)
        return next((group for group in groups if group.passes(length, length) <= most), None)

    def _standing(self, label: str | None, size: int, records: int) -> Group:
        """Disjoint cohorts, whose teachers stay for all of their records."""
        if teachers := self._settings.size.teachers:
            shares = max(Fraction(1), Fraction(size, teachers * self._units_per_teacher))
            return Group(
                label,
                size,
                shares,
                records,
                self._settings.aggregation.calibrate(teachers, self._cap),
            )
        # Each token needs a forward pass per teacher, so take the smallest cohorts that suffice.
        available = self._most_teachers(size)
        room, index = self._room, self._labels.index(label)
        cohorts = bisect.bisect_left(
            range(1, available // SMALLEST_CHOSEN_COHORT + 1),
            True,
            key=lambda count: (
                not self._can_write(
                    available // count, room * -(-records // count), self._cap, index
                )
            ),
        )
        cohorts = max(1, cohorts)
        tokens_needed = self._tokens(room * -(-records // cohorts), index)
        mechanism = self._settings.aggregation.calibrate(
            available // cohorts, self._cap, tokens_needed=tokens_needed
        )
        return Group(label, size, Fraction(cohorts), records, mechanism)

    def _warnings(self, groups: Sequence[Group]) -> tuple[str, ...]:
        settings, warnings = self._settings, []
        for group in groups:
            assert group.mechanism is not None
            name = f"the label {group.label!r}" if settings.data.labels else "the data"
            about = f"{name} has about {group.size:,} {settings.privacy.unit_name}s"
            if settings.data.labels and self._seems_empty(group.size):
                warnings.append(f"by a noisy count {name} seems empty; {SEE_LABELS}")
            elif not self._works(group.size):
                warnings.append(
                    f"{about}, too few to write from; {self._needed_units():,} would do"
                )
            elif not group.records:
                lacks = "seeds; raise --seeds" if self._student else "records; raise --num-records"
                warnings.append(f"{name} gets no {lacks}")
            elif 2 * (group.size + 2 * self._count_sigma) < group.mechanism.teachers:
                warnings.append(f"{about}, far fewer than the teachers; lower --teachers")
        if not settings.aggregation.aggregator.is_private:
            warnings.append(
                f"{settings.aggregation.name} gives k-anonymity, not differential privacy"
            )
        return (*warnings, *delta_warnings(settings, self._budget, groups))

    def _needed_teachers(self) -> int:
        sizes = range(_LARGEST_SIZE)
        return bisect.bisect_left(sizes, True, key=lambda m: self._can_write(m, 1, self._cap))

    def _needed_units(self) -> int:
        margin = math.ceil(2 * self._count_sigma)
        return self._needed_teachers() * self._units_per_teacher + margin

    def _needed_epsilon(self, teachers: int) -> float | None:
        """The smallest ε, to two significant digits, at which `teachers` can write a record."""
        candidates = [float(f"{n}e{power}") for power in range(-7, 5) for n in range(10, 100)]
        share = self._cap.rho / self._budget.cap.rho if self._budget.is_finite else 1

        def suffices(epsilon: float) -> bool:
            cap = Budget.of(epsilon, self._budget.delta, self._budget.set_aside).cap
            return self._can_write(teachers, 1, Cost(share * cap.rho, self._cap.delta_extra))

        found = bisect.bisect_left(candidates, True, key=suffices)
        return candidates[found] if found < len(candidates) else None

    def _refusal(self, size: int) -> str:
        settings = self._settings
        units = f"{settings.privacy.unit_name}s{' under a label' if settings.data.labels else ''}"
        if settings.size.teachers:
            have, needed = (
                f"{settings.size.teachers:,} teachers",
                f"{self._needed_teachers():,} teachers",
            )
        else:
            have = f"{'about ' * self._is_counted}{size:,} {units}"
            have += f" (a noisy count, ±{self._count_sigma:,.0f})" * self._is_counted
            needed = f"{self._needed_units():,} {units}"
        overridden = settings.aggregation.sigma or settings.aggregation.clip
        overridden = overridden or self._needed_teachers() == _LARGEST_SIZE
        remedies = [
            "other values of --sigma, --clip, --threshold or --max-attempts"
            if overridden
            else needed
        ]
        surely_there = max(0, math.floor(size - 2 * self._count_sigma))
        if epsilon := self._needed_epsilon(self._most_teachers(surely_there)):
            remedies.append(f"ε = {epsilon:g}")
        thriftiest = "blend" if settings.engine.access == "full" else "guided"
        could_help = self._budget.is_finite and not self._seems_empty(size)
        if settings.aggregation.name != thriftiest and could_help:
            remedies.append(f"--aggregator {thriftiest}, which needs the least")
        if self._max_tokens > _SHORT_RECORD:
            remedies.append("a lower --max-tokens")
        return (
            f"at ε = {settings.privacy.epsilon:g}, {have} cannot write one record of "
            f"{self._max_tokens} tokens with {settings.aggregation.name}; "
            f"that takes {' or '.join(remedies)}"
        )
