"""Which steps a run takes, in which order, and with what share of its ρ.

`planning` and `writing` are generators: a step is built only after the earlier ones have run, so
its parameters can depend on their results.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from hotpate.planning.plan import Plan
from hotpate.planning.planner import cohort_cap
from hotpate.planning.shares import COUNT_SHARE, TOPIC_SHARES
from hotpate.planning.topics import wanted_topics
from hotpate.stages.categories import CategoryCounts, CommonValues
from hotpate.stages.count import Count, SizeCheck
from hotpate.stages.lengths import LengthCounts
from hotpate.stages.protocol import Statistic
from hotpate.stages.selection import SelectionRound
from hotpate.stages.teachers import Teachers
from hotpate.stages.topics import Anchors, Means, TopicSizes
from hotpate.stages.training import Training
from hotpate.stages.word_overlap import WordOverlap
from hotpate.steps.adapter import ReleaseAdapter
from hotpate.steps.known import Known
from hotpate.steps.planning import CheckSizes, MakePlan
from hotpate.steps.protocol import Step
from hotpate.steps.student import KeepTheBest, WriteCandidates
from hotpate.steps.topics import MakeAnchors, PlanTopics

Shares = Iterable[tuple[type[Statistic], float]]

COUNTS: Shares = [(Count, COUNT_SHARE), (SizeCheck, COUNT_SHARE)]
STATISTICS: Shares = [
    (CommonValues, 0.05),
    (CategoryCounts, 0.02),
    (WordOverlap, 0.02),
    (LengthCounts, 0.015),
]
TOPICS: Shares = list(zip((Means, Anchors, TopicSizes), TOPIC_SHARES, strict=True))


def planning(known: Known, statistics: Shares = STATISTICS) -> Iterator[Step]:
    """Yields the steps that every method begins with: the noisy statistics and the plan."""
    if known.plan is None:
        yield from _calibrated(COUNTS, known)
        yield CheckSizes()
        yield from _calibrated(statistics, known)
        yield MakePlan()
    if has_topics_to_plan(known):
        yield MakeAnchors()
        if known.results[MakeAnchors.name] is not None:
            yield from _calibrated(TOPICS, known)
        yield PlanTopics()


def has_topics_to_plan(known: Known) -> bool:
    return PlanTopics.name not in known.results and max(wanted_topics(known.final_plan)) > 1


def writing(plan: Plan) -> Iterator[Step]:
    """Yields the steps that write the records, with the budget that `plan` gives each."""
    if plan.training:
        yield Training(plan.training)
        yield ReleaseAdapter()
    elif plan.teachers_records or any(group.mechanism for group in plan.groups):
        groups = tuple(g.sampling or g.mechanism for g in plan.groups if g.mechanism)
        yield Teachers(groups, cohort_cap(plan.budget, plan.measured, plan.student))
    if plan.student:
        selection = plan.student.selection
        for number in range(1, selection.rounds + 1):
            yield WriteCandidates(number, selection.rounds)
            yield SelectionRound(selection.sigma, number)
        yield KeepTheBest()


def stages_of(known: Known) -> list[dict[str, Any]]:
    """The stages for a plan or a receipt to list: the statistics taken, then all writing stages."""
    later = [entry for step in writing(known.final_plan) if (entry := step.entry())]
    names = {entry["name"] for entry in later}
    return [entry for entry in known.stages if entry["name"] not in names] + later


def _calibrated(shares: Shares, known: Known) -> Iterator[Statistic]:
    for kind, share in shares:
        if kind.name not in known.results and kind.is_needed(known):
            yield kind.calibrate(share, known)
