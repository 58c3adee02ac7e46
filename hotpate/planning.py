"""Chooses cohorts and noise. It sees settings and public sizes, and never the data."""

import bisect
import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from .accounting.budget import Budget
from .accounting.cost import Cost
from .aggregators import MECHANISMS
from .aggregators.base import Mechanism
from .clustering import Clustering
from .counting import Counter
from .errors import SettingsError
from .settings import DEFAULT_NUM_RECORDS, Settings

# Smaller cohorts are cheaper to run, but their true size strays further from the planned one.
SMALLEST_CHOSEN_COHORT = 64
_ROOM_TO_LOOK_AGAIN = 2  # steps for each token of full-length records, where the data allows
_LARGEST_SIZE = 10**12
_COUNT_MARGIN = 4  # standard deviations


@dataclass(frozen=True)
class Group:
    """The cohorts of one label, or of all the data."""

    label: str | None
    size: int  # units, declared or from the noisy count
    shares: Fraction  # a cohort gets 1 / shares of the units
    records: int
    mechanism: Mechanism | None  # None: only the public prompt writes

    @property
    def cohorts(self) -> int:
        return math.floor(self.shares)

    def quota(self, cohort: int) -> int:
        each, extra = divmod(self.records, self.cohorts)
        return each + (cohort < extra)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    budget: Budget
    counter: Counter | None
    groups: tuple[Group, ...]
    warnings: tuple[str, ...] = ()
    refusal: str | None = None  # why `generate` will not run this plan

    @property
    def records(self) -> int:
        return sum(group.records for group in self.groups)

    @cached_property
    def turns(self) -> list[tuple[int, Group]]:
        """The cohorts that write, in a public order that takes the labels in turn."""
        turns = [(index, g) for g in self.groups for index in range(min(g.cohorts, g.records))]
        return sorted(turns, key=lambda turn: turn[0])

    @property
    def tokens(self) -> float:
        """What the budget buys over all cohorts of the labels that write."""
        return sum(cohorts * tokens for cohorts, tokens in self._capacities())

    @property
    def full_length_records(self) -> float:
        if math.isinf(self.tokens):
            return math.inf
        length = self.settings.max_tokens
        return sum(cohorts * int(tokens // length) for cohorts, tokens in self._capacities())

    def _capacities(self) -> list[tuple[int, float]]:
        groups = [group for group in self.groups if group.records or self.refusal]
        return [(group.cohorts, group.mechanism.tokens) for group in groups if group.mechanism]

    def feasible(self) -> "Plan":
        if self.refusal:
            raise SettingsError(self.refusal)
        return self


def cohort_cap(budget: Budget, counter: Counter | None) -> Cost:
    """What each cohort may spend: the run's budget less the shared charges."""
    if counter is None or not budget.is_finite:
        return budget.cap
    return Cost(
        math.nextafter(max(0, budget.cap.rho - counter.all_shared.rho), 0), budget.cap.delta_extra
    )


def expected_counter(settings: Settings, budget: Budget) -> Counter:
    counter = Counter.within(budget)
    if settings.clusters and budget.is_finite:
        return replace(counter, earlier_rho=Clustering.within(budget).cost.rho)
    return counter


def declared_plan(settings: Settings, budget: Budget) -> Plan:
    """The plan for a declared number of records, of which each label has an equal share."""
    assert settings.records is not None
    labels = len(settings.groups)
    if settings.layout == "solo" and (settings.teachers or 0) > settings.records // labels:
        raise SettingsError(
            f"{settings.teachers:,} solo teachers need as many {settings.unit}s"
            f"{' under each label' if settings.labels else ''}; lower --teachers"
        )
    counter = expected_counter(settings, budget) if settings.clusters else None
    return Planner(settings, budget, counter).plan([settings.records // labels] * labels)


def alternatives(plan: Plan) -> dict[str, float]:
    """The tokens that one cohort of the plan's size could write with each private aggregator."""
    mechanism = plan.groups[0].mechanism
    assert mechanism is not None
    tokens = {}
    for name, kind in MECHANISMS.items():
        if kind.is_private:
            settings = Settings(
                epsilon=plan.budget.epsilon,
                delta=plan.budget.delta,
                aggregator=name,
                layout=mechanism.layout,
            )
            tokens[name] = settings.mechanism(mechanism.teachers, settings.budget().cap).tokens
    return tokens


class Planner:
    def __init__(self, settings: Settings, budget: Budget, counter: Counter | None) -> None:
        self._settings = settings
        self._budget = budget
        self._counter = counter
        self._cap = cohort_cap(budget, counter)
        self._units_per_teacher = settings.pool_size if settings.layout == "pooled" else 1
        self._labels: Sequence[str | None] = settings.groups
        self._wanted = settings.num_records or DEFAULT_NUM_RECORDS
        is_paid = counter is not None and budget.is_finite
        self._shared_share = 1 - self._cap.rho / budget.cap.rho if is_paid else 0.0
        self._count_sigma = counter.sigma if counter else 0.0

    def require_feasible_teachers(self) -> None:
        """Refuse a declared cohort size before the count is paid for, which cannot change it."""
        if self._settings.teachers and not self._works(0):
            raise SettingsError(self._refusal(0))

    def plan(self, sizes: Sequence[int]) -> Plan:
        """`sizes` are each label's units, declared or from the noisy count."""
        settings = self._settings
        sizes = [max(0, size) for size in sizes]
        writes = [self._works(size) and not self._is_empty_cluster(size) for size in sizes]
        weights = [max(1, size) * does for size, does in zip(sizes, writes, strict=True)]
        targets = apportion(self._wanted, weights)
        groups = tuple(map(self._group, self._labels, sizes, targets))
        if any(weights):
            return Plan(settings, self._budget, self._counter, groups, self._warnings(groups))
        refusal = (
            "no cluster stands out from the noise; that takes more records or a larger ε"
            if self._is_empty_cluster(max(sizes))
            else self._refusal(max(sizes))
        )
        if not self._looks_empty(max(sizes)):
            if self._counter:
                refusal += f" (counting spent {self._shared_share:.0%} of this run's budget)"
            return Plan(settings, self._budget, self._counter, groups, refusal=refusal)
        targets = apportion(settings.num_records or 10, [1] * len(sizes))
        groups = tuple(
            Group(label, size, Fraction(1), target, None)
            for label, size, target in zip(self._labels, sizes, targets, strict=True)
        )
        return Plan(settings, self._budget, self._counter, groups, (refusal,))

    def _is_empty_cluster(self, size: int) -> bool:
        """Most clusters end up so."""
        return bool(self._settings.clusters) and size <= _COUNT_MARGIN * self._count_sigma

    def _looks_empty(self, size: int) -> bool:
        """Whether the count finds nothing, and is sharp enough for that to mean something."""
        margin = _COUNT_MARGIN * self._count_sigma
        return self._counter is not None and size <= margin <= SMALLEST_CHOSEN_COHORT

    def _can_write(self, teachers: int, records: int, cap: Cost) -> bool:
        tokens = self._settings.mechanism(teachers, cap).tokens
        return teachers > 0 and tokens >= records * self._settings.max_tokens

    def _most_teachers(self, size: int) -> int:
        return self._settings.teachers or size // self._units_per_teacher

    def _works(self, size: int) -> bool:
        return self._can_write(self._most_teachers(size), 1, self._cap)

    def _group(self, label: str | None, size: int, records: int) -> Group:
        if teachers := self._settings.teachers:
            shares = max(Fraction(1), Fraction(size, teachers * self._units_per_teacher))
            return Group(
                label, size, shares, records, self._settings.mechanism(teachers, self._cap)
            )
        # A token costs one forward pass a teacher, so take the smallest cohorts that suffice.
        available = self._most_teachers(size)
        # With --max-attempts a larger cohort has no more steps.
        wants_room = self._settings.looks_again and not self._settings.max_attempts
        room = _ROOM_TO_LOOK_AGAIN if wants_room else 1
        cohorts = bisect.bisect_left(
            range(1, available // SMALLEST_CHOSEN_COHORT + 1),
            True,
            key=lambda count: (
                not self._can_write(available // count, room * -(-records // count), self._cap)
            ),
        )
        cohorts = max(1, cohorts)
        tokens_needed = room * -(-records // cohorts) * self._settings.max_tokens
        mechanism = self._settings.mechanism(
            available // cohorts, self._cap, tokens_needed=tokens_needed
        )
        return Group(label, size, Fraction(cohorts), records, mechanism)

    def _warnings(self, groups: Sequence[Group]) -> tuple[str, ...]:
        settings, warnings = self._settings, []
        for group in groups:
            assert group.mechanism is not None
            name = f"the label {group.label!r}" if settings.labels else group.label or "the data"
            about = f"{name} has about {group.size:,} {settings.unit}s"
            if self._is_empty_cluster(group.size):
                continue
            if not self._works(group.size):
                warnings.append(
                    f"{about}, too few to write from; {self._needed_units():,} would do"
                )
            elif not group.records:
                warnings.append(f"{name} gets no records; raise --num-records")
            elif 2 * (group.size + 2 * self._count_sigma) < group.mechanism.teachers:
                warnings.append(f"{about}, far fewer than the teachers; lower --teachers")
        if not MECHANISMS[settings.aggregator].is_private:
            warnings.append(f"{settings.aggregator} gives k-anonymity, not differential privacy")
        if self._budget.is_finite and self._budget.delta * sum(g.size for g in groups) >= 1:
            warnings.append(f"δ is not below 1 / {settings.unit}s; pass a smaller --delta")
        return tuple(warnings)

    def _needed_teachers(self) -> int:
        sizes = range(_LARGEST_SIZE)
        return bisect.bisect_left(sizes, True, key=lambda m: self._can_write(m, 1, self._cap))

    def _needed_units(self) -> int:
        margin = math.ceil(2 * self._count_sigma)
        return self._needed_teachers() * self._units_per_teacher + margin

    def _needed_epsilon(self, teachers: int) -> float | None:
        """The least ε of two digits at which `teachers` can write a record."""
        candidates = [float(f"{n}e{power}") for power in range(-7, 5) for n in range(10, 100)]
        share = 1 - self._shared_share

        def suffices(epsilon: float) -> bool:
            cap = Budget.of(epsilon, self._budget.delta, self._budget.set_aside).cap
            return self._can_write(teachers, 1, Cost(share * cap.rho, self._cap.delta_extra))

        found = bisect.bisect_left(candidates, True, key=suffices)
        return candidates[found] if found < len(candidates) else None

    def _refusal(self, size: int) -> str:
        settings = self._settings
        units = f"{settings.unit}s{' under a label' if settings.labels else ''}"
        units += " in a cluster" * bool(settings.clusters)
        if settings.teachers:
            have, needed = (
                f"{settings.teachers:,} teachers",
                f"{self._needed_teachers():,} teachers",
            )
        else:
            have = f"{'about ' * bool(self._counter)}{size:,} {units}"
            have += f" (a noisy count, ±{self._count_sigma:,.0f})" * bool(self._counter)
            needed = f"{self._needed_units():,} {units}"
        overridden = settings.sigma or self._needed_teachers() == _LARGEST_SIZE
        remedies = [
            "other values of --sigma, --threshold or --max-attempts" if overridden else needed
        ]
        surely_there = max(0, math.floor(size - 2 * self._count_sigma))
        if epsilon := self._needed_epsilon(self._most_teachers(surely_there)):
            remedies.append(f"ε = {epsilon:g}")
        if settings.aggregator != "guided" and self._budget.is_finite:
            remedies.append("--aggregator guided, which needs the least")
        return (
            f"at ε = {settings.epsilon:g}, {have} cannot write one record of "
            f"{settings.max_tokens} tokens with {settings.aggregator}; "
            f"that takes {' or '.join(remedies)}"
        )


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """`total` in proportion to `weights`, with at least one for each if there are enough."""
    live = [index for index, weight in enumerate(weights) if weight]
    shares = [0] * len(weights)
    if not live:
        return shares
    exact = {index: Fraction(total * weights[index], sum(weights)) for index in live}
    for index in live:
        shares[index] = math.floor(exact[index])
    for index in heapq.nlargest(total - sum(shares), live, key=lambda i: exact[i] - shares[i]):
        shares[index] += 1
    for index in live:
        if not shares[index] and max(shares) > 1:
            shares[shares.index(max(shares))] -= 1
            shares[index] = 1
    return shares
