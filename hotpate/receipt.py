"""The receipt: a run's promise, and all the parameters from which it can be recomputed.

It is built from the plan, the ledger's amounts and the aggregators' answers, and nothing else.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from .accounting.cost import Cost
from .clustering import Clustering
from .language_model import LanguageModel
from .planning import Group, Plan
from .writer import Tally

FORMAT_VERSION = 1
_NOTHING_HEARD = 0.15  # with no teachers, chance accounts for less than 0.06
_LITTLE_HEARD = 0.5

# For each label, the tallies of its cohorts so far.
Tallies = Mapping[str | None, Sequence[Tally]]


def finite(value: float) -> float | None:
    """JSON has no infinity, so it is written as null."""
    return value if math.isfinite(value) else None


def cost_fields(cost: Cost) -> dict[str, Any]:
    return {"rho": finite(cost.rho), "delta_extra": finite(cost.delta_extra)}


def plan_fields(plan: Plan) -> dict[str, Any]:
    """What the plan's JSON and the receipt have in common."""
    settings, count = plan.settings, plan.counter
    return {
        "private": settings.is_private,
        "epsilon": finite(plan.budget.epsilon),
        "delta": plan.budget.delta,
        "unit": settings.unit,
        "user_column": settings.user_column,
        "sampler": settings.sampler,
        "aggregator": settings.aggregator,
        "layout": settings.layout,
        "budget": cost_fields(plan.budget.cap),
        "count": count and {**asdict(count), "rho": finite(count.cost.rho)},
        "clustering": settings.clusters
        and {"clusters": settings.clusters, **asdict(Clustering.within(plan.budget))},
    }


def group_fields(group: Group) -> dict[str, Any]:
    return {
        "label": group.label,
        "size": group.size,
        "cohorts": group.cohorts,
        "records_planned": group.records,
        "mechanism": group.mechanism and asdict(group.mechanism),
    }


def build_receipt(
    plan: Plan,
    *,
    model: LanguageModel,
    opening: Sequence[str],
    seed: int,
    tallies: Tallies,
    spent: Cost,
    records: int,
    sha256: str | None,
    complete: bool,
) -> dict[str, Any]:
    settings = plan.settings
    warnings = list(opening)
    if complete:
        warnings += _hearing_warnings(plan, tallies)
        if records < plan.records:
            warnings.append(_shortfall(plan, tallies, records))
    return {
        "format_version": FORMAT_VERSION,
        "hotpate_version": version("hotpate"),
        **plan_fields(plan),
        "insecure_noise_seed": settings.insecure_noise_seed is not None,
        "spent": cost_fields(spent),
        "groups": [
            {
                **group_fields(group),
                "attempts": [tally.attempts for tally in tallies[group.label]],
                "yields": [tally.yields for tally in tallies[group.label]],
                "heard": _heard(tallies[group.label]),
            }
            for group in plan.groups
        ],
        "heard": _heard([tally for group in tallies.values() for tally in group]),
        "records": records,
        "complete": complete,
        "synthetic_sha256": sha256,
        "generation": {
            "model": model.name,
            "backend": model.backend_name,
            "access": settings.access,
            "dtype": model.backend.dtype,
            "describe": settings.describe,
            "template": "custom" if settings.template else "default",
            "hide_labels": settings.hide_labels,
            "temperature": settings.temperature,
            "guidance": settings.guidance,
            "min_p": settings.min_p,
            "novelty": settings.novelty,
            "looks": settings.looks,
            "max_tokens": settings.max_tokens,
            "retries": settings.retries,
            "fallback": settings.fallback,
            "seed": seed,
        },
        "warnings": warnings,
    }


def opening_warnings(plan: Plan, model: LanguageModel) -> list[str]:
    """Those that are known before the first token."""
    if model.backend.is_steady or not plan.settings.is_private:
        return list(plan.warnings)
    return [
        *plan.warnings,
        "ε holds only if one teacher cannot move another's vote, and this model is not known to "
        "run in float32 or batch-invariant; 16-bit batches do move votes",
    ]


def _heard(tallies: Sequence[Tally]) -> float:
    tokens = sum(tally.tokens for tally in tallies)
    return round(sum(tally.heard for tally in tallies) / max(1, tokens), 3)


def _hearing_warnings(plan: Plan, tallies: Tallies) -> list[str]:
    warnings = []
    for group in plan.groups:
        if not group.records:
            continue
        where = "" if group.label is None else f" for {group.label!r}"
        heard = _heard(tallies[group.label])
        # Empty pooled teachers are heard loudly, but only ever repeat the public vote.
        if heard < _NOTHING_HEARD or not any(tally.not_public for tally in tallies[group.label]):
            warnings.append(
                f"no data was heard{where}: the text is what the public prompt writes by itself"
            )
        elif heard < _LITTLE_HEARD:
            warnings.append(
                f"little data was heard{where} ({heard:.0%} of tokens); "
                "labels or --clusters, more teachers or a lower --temperature help them to agree"
            )
    return warnings


def _shortfall(plan: Plan, tallies: Tallies, records: int) -> str:
    ran_out = any(tally.ran_out for group in tallies.values() for tally in group)
    cause = "the budget ran out" if ran_out else "too many were dropped or blank"
    if any(tally.lost_block for group in tallies.values() for tally in group):
        cause = "a cohort's prepaid block of hits ends when the run is interrupted"
    return f"wrote {records} of {plan.records} records: {cause}"
