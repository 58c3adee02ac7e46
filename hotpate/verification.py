"""Recomputes a receipt's (ε, δ) from its mechanisms' parameters, trusting none of its totals."""

import hashlib
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .accounting.budget import conversion_delta, epsilon_of
from .accounting.cost import Cost
from .aggregators import MECHANISMS
from .clustering import Clustering
from .counting import Counter
from .errors import SettingsError
from .output import RECEIPT, SPREADSHEET, SYNTHETIC, as_spreadsheet
from .receipt import FORMAT_VERSION
from .teachers.tables import read_text

_SUMMARY = ("private", "epsilon", "delta", "unit", "records", "complete", "synthetic_sha256")


@dataclass(frozen=True)
class Verdict:
    receipt: dict[str, Any]  # its main claims
    recomputed_epsilon: float
    problems: list[str]


def verify(directory: str | os.PathLike[str]) -> Verdict:
    path = Path(directory) / RECEIPT
    text = read_text(path)
    try:
        receipt = json.loads(text)
        if receipt["format_version"] > FORMAT_VERSION:
            raise SettingsError(f"{path} was written by a newer hotpate; upgrade to verify it")
        summary = {name: receipt[name] for name in _SUMMARY}
        epsilon, problems = _check_promise(receipt)
        problems += _check_records(receipt, Path(directory) / SYNTHETIC)
    except SettingsError:
        raise
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        raise SettingsError(
            f"{path} is not a whole hotpate receipt ({type(error).__name__}: {error}); "
            "get a new copy"
        ) from error
    return Verdict(summary, epsilon, problems)


def _check_promise(receipt: dict[str, Any]) -> tuple[float, list[str]]:
    problems, most, least = [], Cost(), Cost()
    for group in receipt["groups"]:
        if group["mechanism"] is None:
            if group["heard"]:
                problems.append("data was heard without a mechanism to pay for it")
            continue
        mechanism = MECHANISMS[receipt["aggregator"]](**group["mechanism"])
        attempts = max(group["attempts"], default=0)
        most = most.maximum(mechanism.cost)
        for done in zip(group["attempts"], group["yields"], strict=True):
            least = least.maximum(mechanism.least_cost(*done))
        if mechanism.layout != receipt["layout"]:
            problems.append("a cohort is priced for another layout than the run's")
        if attempts > mechanism.attempt_limit:
            problems.append("a cohort made more attempts than it paid for")
    shared = _shared_cost(receipt)

    epsilon = _epsilon(shared + most, receipt)
    if receipt["private"]:
        spent, budget = Cost(**receipt["spent"]), Cost(**receipt["budget"])
        if not epsilon <= receipt["epsilon"]:
            problems.append(f"the parameters give ε = {epsilon:.4g}, more than the receipt claims")
        elif not _epsilon(budget, receipt) <= receipt["epsilon"]:
            problems.append("the budget is larger than the receipt's (ε, δ) allows")
        if not spent.within(budget):
            problems.append("more was spent than the budget")
        # The ledger adds charges one by one, so its rounding differs.
        if not (shared + least).within(Cost(spent.rho * (1 + 1e-12), spent.delta_extra)):
            problems.append("the attempts cost more than was spent")
    return epsilon, problems


def _shared_cost(receipt: dict[str, Any]) -> Cost:
    count, clustering = receipt["count"], receipt.get("clustering")
    earlier = Clustering(clustering["sigma"], clustering["rounds"]).cost if clustering else Cost()
    if not count:
        return earlier
    return earlier.maximum(Cost(count.get("earlier_rho", 0))) + Counter(count["sigma"]).cost


def _epsilon(cost: Cost, receipt: dict[str, Any]) -> float:
    if receipt["insecure_noise_seed"] or not cost.delta_extra < receipt["delta"] < 1:
        return math.inf
    return epsilon_of(cost.rho, conversion_delta(receipt["delta"], cost.delta_extra))


def _check_records(receipt: dict[str, Any], path: Path) -> list[str]:
    if receipt["records"] > sum(group["records_planned"] for group in receipt["groups"]):
        return ["there are more records than the cohorts were to write"]
    if receipt["synthetic_sha256"] is None and not receipt["complete"]:  # a run that was killed
        return []
    if not path.is_file():
        return [f"{SYNTHETIC} is missing"]
    content = path.read_bytes()
    found = (hashlib.sha256(content).hexdigest(), content.count(b"\n"))
    if found != (receipt["synthetic_sha256"], receipt["records"]):
        return [f"{SYNTHETIC} is not the file that the receipt describes"]
    sheet = path.with_name(SPREADSHEET)
    if sheet.exists() and sheet.read_bytes() != as_spreadsheet(content.splitlines()):
        return [f"{SPREADSHEET} does not hold the records of {SYNTHETIC}"]
    return []
