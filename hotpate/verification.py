"""Recomputes a receipt's (ε, δ) from its mechanisms' parameters, trusting none of its totals."""

import hashlib
import json
import math
import os
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from .accounting.budget import conversion_delta, epsilon_of
from .accounting.cost import Cost
from .aggregators import MECHANISMS
from .counting import Counter
from .errors import SettingsError
from .output import RECEIPT, SYNTHETIC
from .receipt import FORMAT_VERSION
from .teachers.formats import read_text


@dataclass(frozen=True)
class Verdict:
    receipt: dict[str, Any]
    recomputed_epsilon: float
    problems: list[str]


def verify(directory: str | os.PathLike[str]) -> Verdict:
    path = Path(directory) / RECEIPT
    text = read_text(path)
    try:
        receipt = json.loads(text)
        if receipt["format_version"] > FORMAT_VERSION:
            raise SettingsError(f"{path} was written by a newer hotpate; upgrade to verify it")
        epsilon, problems = _check_promise(receipt)
        problems += _check_records(receipt, Path(directory) / SYNTHETIC)
    except SettingsError:
        raise
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        raise SettingsError(
            f"{path} is not a whole hotpate receipt ({type(error).__name__}: {error}); "
            "get a new copy"
        ) from error
    return Verdict(receipt, epsilon, problems)


def _check_promise(receipt: dict[str, Any]) -> tuple[float, list[str]]:
    problems, cohort_costs = [], []
    for group in receipt["groups"]:
        if group["mechanism"] is None:
            if group["heard"]:
                problems.append("data was heard without a mechanism to pay for it")
        else:
            mechanism = MECHANISMS[receipt["aggregator"]](**group["mechanism"])
            cohort_costs.append(mechanism.cost)
            if mechanism.layout != receipt["layout"]:
                problems.append("a cohort is priced for another layout than the run's")
            if max(group["attempts"], default=0) > mechanism.attempt_limit:
                problems.append("a cohort made more attempts than it paid for")
    shared = Counter(receipt["count"]["sigma"]).cost if receipt["count"] else Cost()
    cost = shared + reduce(Cost.maximum, cohort_costs, Cost())

    epsilon = math.inf
    if cost.delta_extra < receipt["delta"] < 1 and not receipt["insecure_noise_seed"]:
        epsilon = epsilon_of(cost.rho, conversion_delta(receipt["delta"], cost.delta_extra))
    if receipt["private"]:
        if not epsilon <= receipt["epsilon"]:
            problems.append(f"the parameters give ε = {epsilon:.4g}, more than the receipt claims")
        if not Cost(**receipt["spent"]).within(Cost(**receipt["budget"])):
            problems.append("more was spent than the budget")
    return epsilon, problems


def _check_records(receipt: dict[str, Any], path: Path) -> list[str]:
    if receipt["synthetic_sha256"] is None and not receipt["complete"]:  # a run that was killed
        return []
    if not path.is_file():
        return [f"{SYNTHETIC} is missing"]
    with path.open("rb") as file:
        matches = hashlib.file_digest(file, "sha256").hexdigest() == receipt["synthetic_sha256"]
    return [] if matches else [f"{SYNTHETIC} is not the file that this run wrote"]
