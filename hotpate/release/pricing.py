"""Prices the stages that a receipt lists, and checks that the list is whole."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import msgspec

from hotpate.accounting.cost import Cost, gaussian_cost
from hotpate.config.training import TRAINED
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.release.receipt import Receipt
from hotpate.stages.protocol import Lost, Statistic
from hotpate.stages.selection import SelectionRound
from hotpate.stages.teachers import Teachers
from hotpate.stages.training import Training
from hotpate.steps.protocol import STEPS

OTHER_MACHINES = 1e-6  # round a step's cost differently, by far less than this
WRITING = (Teachers.name, Training.name, SelectionRound.name)  # the stages after the plan


def stage_costs(receipt: Receipt) -> list[Cost]:
    """From each stage's parameters. The ρ that stands beside them is for readers."""
    return [_cost(entry, receipt) for entry in receipt.stages]


def _cost(entry: dict[str, Any], receipt: Receipt) -> Cost:
    name = entry["name"]
    if name == Teachers.name:
        listed = [group.mechanism for group in receipt.groups if group.mechanism]
        if receipt.cost_is_authors_claim:
            return Cost(math.inf if entry["rho"] is None else entry["rho"])
        return Teachers(tuple(AGGREGATORS[receipt.aggregator](**m) for m in listed), Cost()).cost()
    if name == Training.name:
        if receipt.training is None:
            return Cost(math.inf)
        orders = tuple(filter(None, [order_of(receipt)]))
        schedule = replace(receipt.training.schedule, orders=orders)
        return Training(replace(receipt.training, schedule=schedule)).cost()
    if entry["sigma"] is None:  # a crash lost it, or an older hotpate took it
        return Cost(entry["rho"])
    if (kind := STEPS.get(name)) and issubclass(kind, Statistic):
        return msgspec.convert(entry, kind).cost()
    return gaussian_cost(entry["sigma"], 1)  # which is what a σ means in any version's receipt


def order_of(receipt: Receipt) -> float | None:
    """From the budget, and never the one that would flatter the training most."""
    budget = receipt.whole_budget
    return budget.order if budget.is_finite else None


def check_stages(receipt: Receipt, costs: list[Cost]) -> list[str]:
    """Each stage that the other fields call for is listed, once, at its true cost."""
    listed, needed = Counter(entry["name"] for entry in receipt.stages), _needed(receipt)
    allowed = Counter(listed.keys() - {SelectionRound.name, Training.name})
    allowed |= needed
    allowed[Lost.name] = listed[Lost.name]
    problems = [f"no stage pays for the {name}" for name in needed - listed]
    problems += [f"the stage {name} is listed more often than it ran" for name in listed - allowed]
    return problems or _check_amounts(receipt, costs)


def _needed(receipt: Receipt) -> Counter[str]:
    fields = {
        "values": any(category.slot.values for category in receipt.categories),
        "categories": receipt.categories,
        "lengths": receipt.lengths,
        "count": receipt.count,
        Teachers.name: any(group.mechanism for group in receipt.groups),
        Training.name: receipt.training or receipt.method in TRAINED or receipt.adapter_sha256,
    }
    rounds = [SelectionRound.name] * (receipt.student.rounds if receipt.student else 0)
    return Counter([name for name, value in fields.items() if value] + rounds)


def _check_amounts(receipt: Receipt, costs: list[Cost]) -> list[str]:
    problems, statistics = [], 0.0
    results = {"count": receipt.count, "lengths": receipt.lengths}
    for entry, cost in zip(receipt.stages, costs, strict=True):
        name, rho = entry["name"], entry["rho"]
        if (result := results.get(name)) and entry["sigma"] != result.sigma:
            problems.append(f"the stage {name} has other noise than its result")
        if name == Training.name and receipt.training:  # it was charged at the ledger's order too
            cost = Training(receipt.training).cost()
        if rho is not None and not math.isclose(rho, cost.rho, rel_tol=OTHER_MACHINES):
            problems.append(f"the stage {name} does not cost what is listed")
        statistics += cost.rho if name not in WRITING else 0
    paid = receipt.statistics_rho
    if paid is not None and not math.isclose(statistics, paid, rel_tol=OTHER_MACHINES):
        problems.append("the statistics that are listed do not add up to what was charged")
    return problems
