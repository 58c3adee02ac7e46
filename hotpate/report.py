"""Plans and receipts in words."""

import math
from typing import Any

from .planning import Group, Plan


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe_plan(plan: Plan) -> str:
    settings, budget = plan.settings, plan.budget
    promise = f"ε = {budget.epsilon:g}, δ = {budget.delta:g} for each {settings.unit}"
    lines = [
        f"Plan: {promise if settings.is_private else 'NOT PRIVATE'}",
        f"  {settings.aggregator} aggregator on {settings.sampler} votes "
        f"of {settings.layout} teachers",
    ]
    if plan.counter and budget.is_finite:
        lines.append(f"  sizes come from a noisy count (±{plan.counter.sigma:,.0f})")
    lines += [f"  {_describe_group(plan, group)}" for group in plan.groups if group.records]
    tokens = plan.tokens
    if 0 < tokens < math.inf:
        lines.append(
            f"  the budget buys {tokens:,.0f} tokens: {plan.full_length_records:,} records "
            f"of {settings.max_tokens} tokens, or more that are shorter"
        )
    if not plan.refusal:
        enough = plan.full_length_records >= plan.records or not tokens
        lines.append(f"  writing {'' if enough else 'up to '}{_counted(plan.records, 'record')}")
    return "\n".join(lines)


def _describe_group(plan: Plan, group: Group) -> str:
    name = "" if group.label is None else f"{group.label}: "
    size = f"{name}{'about ' if plan.counter else ''}{group.size:,} {plan.settings.unit}s"
    if group.mechanism is None:
        return f"{size}; only the public prompt writes"
    cohorts = _counted(group.cohorts, "cohort")
    return (
        f"{size}; {cohorts} of {group.mechanism.teachers:,} teachers; {group.mechanism.summary()}"
    )


def describe_promise(receipt: dict[str, Any]) -> str:
    if not receipt["private"]:
        return "NOT differentially private"
    return (
        f"(ε = {receipt['epsilon']:g}, δ = {receipt['delta']:g})-differentially private "
        f"for each {receipt['unit']}"
    )


def describe_receipt(receipt: dict[str, Any]) -> str:
    lines = [
        f"Receipt: {_counted(receipt['records'], 'record')}, {describe_promise(receipt)}",
        f"  {receipt['aggregator']} aggregator on {receipt['sampler']} votes "
        f"of {receipt['generation']['model']}",
        f"  the data was heard for {receipt['heard']:.0%} of the tokens",
    ]
    if receipt["private"]:
        spent, budget = receipt["spent"]["rho"], receipt["budget"]["rho"]
        lines.append(f"  spent ρ = {spent:.4g} of {budget:.4g}")
    return "\n".join(lines)
