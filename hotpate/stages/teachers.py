"""The teachers write records, a cohort at a time, through the run's aggregator.

Cost: each aggregator's cost is proved in mechanisms/aggregators/. A keyed hash of a unit alone
assigns it to one cohort, and each cohort has its own account in the ledger. By parallel
composition, the stage costs the maximum over its cohorts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from typing import Any

import numpy as np

from hotpate.accounting.cost import Cost
from hotpate.accounting.ledger import Account, HeadroomAccount
from hotpate.decoding.cohort import Cohort
from hotpate.decoding.loop import write_records
from hotpate.mechanisms.protocol import BuiltIn, Mechanism, PublicVote, Session
from hotpate.planning.plan import Group, Plan
from hotpate.records import Layout
from hotpate.stages.data import PrivateData
from hotpate.stages.protocol import Stage
from hotpate.steps.known import Known
from hotpate.steps.protocol import Resources
from hotpate.steps.student import seeds_in
from hotpate.teachers.prompts.partition import Unit, cohorts_of, teachers_of


@dataclass(frozen=True)
class Teachers(Stage):
    name = "teachers"
    title = "Teachers writing"

    mechanisms: tuple[Mechanism, ...]  # one for each group of the plan that has teachers
    cap: Cost  # the most that a cohort may spend; a custom aggregator is assumed to spend it all

    def parameters(self) -> dict[str, Any]:
        """Empty, because the receipt lists each mechanism under its group."""
        return {}

    def cost(self) -> Cost:
        costs = (m.cost if isinstance(m, BuiltIn) else self.cap for m in self.mechanisms)
        return reduce(Cost.maximum, costs, Cost())

    def run(self, data: PrivateData, known: Known, resources: Resources) -> None:
        plan, progress = known.final_plan, resources.progress
        earlier = [(plan.groups[i].label, text) for i, text in seeds_in(resources.state, plan)]
        layout, marks = Layout.of(plan.settings), {"source": "teachers"} if plan.student else {}
        with progress.bar(plan.teachers_records, "Teachers", done=len(earlier)):
            for text, label, cohort in write_records(
                _cohorts(data, known, resources),
                resources.models.teachers,
                plan.settings.capped(plan.teachers_cap),
                seed=known.seed,
                noise=resources.noise,
                earlier=earlier,
                on_step=partial(progress.advance, 0),
            ):
                resources.publisher.add_record(layout.line(text, label, **marks), cohort)
                progress.count(1)


def _cohorts(data: PrivateData, known: Known, resources: Resources) -> Iterator[Cohort]:
    """Yields the cohorts with records to write and budget left, loading each only when needed."""
    plan, state = known.final_plan, resources.state
    units = data.by_group(plan, state.contents.unit_anchors)
    members = {g.part: cohorts_of(units[g.part], data.key, g.shares) for g in plan.groups}
    for number, (index, group) in enumerate(plan.cohort_order):
        tally, mechanism = state.tally(number), group.mechanism
        if tally.ran_out or tally.records == group.quota(index):
            continue
        teachers = []
        if mechanism is not None:
            mechanism = mechanism.rest(resources.run.cohort_account(number).spent(), tally.attempts)
            if not mechanism.attempt_limit:
                tally.ran_out, tally.lost_block = True, mechanism.spends_delta
                continue
            cohort_units: list[Unit] = members[group.part].get(index, [])
            layout = plan.settings.aggregation.layout
            teachers = teachers_of(cohort_units, data.key, layout, mechanism.teachers)
        model = resources.models.teachers
        prompts = model.prompts[group.label]
        load = partial(model.backend.load, shared=prompts.shared, max_tokens=plan.teachers_cap)
        yield Cohort(
            number=number,
            label=group.label,
            quota=group.quota(index),
            planned_teachers=mechanism.teachers if mechanism else 1,
            longest_prompt=prompts.longest,
            planned_tokens=tally.used + mechanism.tokens if mechanism else math.inf,
            session=_session(mechanism, number, plan, resources),
            public=load([prompts.public]),
            teachers=load([prompts.prompt(texts) for texts in teachers]),
            tally=tally,
            lengths=_lengths(plan, group, np.random.default_rng([known.seed, number])),
        )


def _session(mechanism: Mechanism | None, cohort: int, plan: Plan, resources: Resources) -> Session:
    if mechanism is None:
        return PublicVote()
    account: Account = resources.run.cohort_account(cohort)
    if plan.student:
        account = HeadroomAccount(account, plan.student.selection.cost)
    return mechanism.open(account, resources.noise)


def _lengths(plan: Plan, group: Group, rng: np.random.Generator) -> Iterator[int]:
    """Yields a target length in tokens for each of the group's records, or 0 for no target.

    Without a target, teachers end long records too early. One-line records need none.
    """
    label = plan.settings.data.groups.index(group.label)
    while plan.lengths and not plan.settings.shape.is_line:
        yield from plan.lengths.draw(label, plan.teachers_cap, 1, rng)
    yield from repeat(0)
