"""Whether a receipt lists each stage that its other fields call for, once, and no other."""

import math
from collections import Counter

from hotpate.accounting.cost import gaussian_cost
from hotpate.release.receipt import (
    CLUSTERING,
    COUNT,
    LOST,
    SELECTION,
    TEACHERS,
    TRAINING,
    Receipt,
)

_TOPICS = ("labels", "means", "anchors")
_BEFORE_THE_COUNT = (CLUSTERING, "values", "categories", "likeness", "lengths", *_TOPICS, LOST)


def check_stage_list(receipt: Receipt) -> list[str]:
    is_from_before_stages = receipt.format_version == 1 and receipt.teachers_records is None
    if is_from_before_stages and not receipt.stages:
        return []
    listed = Counter(stage.name for stage in receipt.stages)
    needed = _needed(receipt, listed)
    allowed = needed | Counter(set(_BEFORE_THE_COUNT) - {CLUSTERING} if receipt.count else ())
    problems = [f"no stage pays for the {name}" for name in needed - listed]
    problems += [f"the stage {name} is listed more often than it ran" for name in listed - allowed]
    return problems or _check_amounts(receipt)


def _needed(receipt: Receipt, listed: Counter[str]) -> Counter[str]:
    fields = {
        CLUSTERING: receipt.clustering,
        "values": any(category.slot.values for category in receipt.categories),
        "categories": receipt.categories,
        "lengths": receipt.lengths,
        **dict.fromkeys(_TOPICS, listed.keys() & _TOPICS),
        COUNT: receipt.count,
        TEACHERS: any(group.mechanism for group in receipt.groups),
        TRAINING: receipt.training,
    }
    rounds = receipt.student.rounds if receipt.student else 0
    return Counter([name for name, value in fields.items() if value] + [SELECTION] * rounds)


def _check_amounts(receipt: Receipt) -> list[str]:
    sigmas, count = {stage.name: stage.sigma for stage in receipt.stages}, receipt.count
    problems = [
        f"the stage {name} has other noise than its result"
        for name, result in ((COUNT, count), ("lengths", receipt.lengths))
        if result and sigmas[name] != result.sigma
    ]
    if count and receipt.epsilon is not None:
        earlier = sum(
            gaussian_cost(stage.sigma, 1).rho if stage.sigma else stage.rho or 0
            for stage in receipt.stages
            if stage.name in _BEFORE_THE_COUNT
        )
        # Format 1 does not list what a crash lost.
        may_be_lost = receipt.format_version == 1 and earlier < count.earlier_rho
        if not (may_be_lost or math.isclose(earlier, count.earlier_rho, rel_tol=1e-6)):
            problems.append("the stages before the count do not add up to what was charged")
    return problems
