"""What a run's state holds beside its records. Each field is a row of the table `facts`."""

from fractions import Fraction
from typing import Any, Self

from msgspec import Struct

from hotpate.accounting.budget import Budget
from hotpate.config.settings import Settings
from hotpate.decoding.cohort import Tally
from hotpate.mechanisms.counting import Counter
from hotpate.mechanisms.registry import parameters_of
from hotpate.planning.categories import Category
from hotpate.planning.lengths import Lengths
from hotpate.planning.plan import Group, Plan, Stage, StudentPlan, TrainingPlan
from hotpate.release.receipt import Parent


class StoredGroup(Struct, frozen=True):
    label: str | None
    size: int
    shares: str  # a fraction
    records: int
    mechanism: dict[str, Any] | None
    topic: int | None = None


class StoredPlan(Struct, frozen=True):
    counter: Counter | None
    groups: list[StoredGroup]
    warnings: tuple[str, ...]
    stages: tuple[Stage, ...] = ()
    lengths: Lengths | None = None
    student: StudentPlan | None = None
    categories: tuple[Category, ...] = ()
    training: TrainingPlan | None = None
    delta: float | None = None  # it may be less than the run began with

    @classmethod
    def of(cls, plan: Plan) -> Self:
        groups = [
            StoredGroup(
                g.label,
                g.size,
                str(g.shares),
                g.records,
                None if g.mechanism is None else parameters_of(g.mechanism),
                g.topic,
            )
            for g in plan.groups
        ]
        return cls(
            groups=groups,
            delta=plan.budget.delta,
            **{name: getattr(plan, name) for name in _AS_IN_THE_PLAN},
        )

    def restored(self, settings: Settings, budget: Budget) -> Plan:
        kind = settings.aggregation.aggregator
        groups = tuple(
            Group(
                g.label,
                g.size,
                Fraction(g.shares),
                g.records,
                None if g.mechanism is None else kind(**g.mechanism),
                g.topic,
            )
            for g in self.groups
        )
        same = {name: getattr(self, name) for name in _AS_IN_THE_PLAN}
        if self.delta and self.delta < budget.delta:
            budget = budget.with_delta(self.delta)
        return Plan(settings, budget, groups=groups, **same)


_AS_IN_THE_PLAN = [name for name in StoredPlan.__struct_fields__ if name not in ("groups", "delta")]


class Facts(Struct, kw_only=True, omit_defaults=True):
    name: str  # by which the run finds its entry in a ledger
    seed: int  # of the shared randomness
    has_ledger: bool  # beside the run's own: the user's, or the data's by default
    warnings: list[str]
    settings: dict[str, Any]
    given: list[str]  # the options that the user named
    templates: list[tuple[str | None, tuple[str, str, str]]]  # by label
    budget: tuple[float, float, tuple[float, float], float]  # the fields of a Budget
    key: str  # of the partition; secret
    data: str | None  # its fingerprint
    model: str
    # These are missing from a run that began on an engine which had neither.
    is_int8: bool = False
    is_batch_invariant: bool = False  # in every part of the run
    partition: int = 1  # how rows became units; see reading.py
    default_ledger: str | None = None  # the data's path, if the run charges the ledger that it has
    # These come as the run goes on.
    clusters: list[int] | None = None  # each unit's; private
    topics: list[list[int | None]] | None = None  # for each label, each unit's; private
    first_plan: StoredPlan | None = None  # before topics
    plan: StoredPlan | None = None
    plan_name: str = ""  # by which the ledger holds the run to its clusters and plan
    charges: int = 0
    spent: tuple[float, float] | None = None  # the fields of a Cost
    tallies: dict[int, Tally] = {}  # by the cohort's number
    has_seeds: bool = False  # the teachers are done, and a student takes over
    student_model: str | None = None
    totals: list[list[float]] = []  # for each round, the candidates' noisy votes; empty if lost
    adapter_files: dict[str, str] = {}  # that are released, each with its SHA-256
    started_from: str | None = None  # the SHA-256 of the records that were learnt first
    parents: list[Parent] = []
