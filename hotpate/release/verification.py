"""Recomputes a receipt's (ε, δ) from its mechanisms' parameters, trusting none of its totals."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

from hotpate.accounting.budget import conversion_delta, epsilon_of
from hotpate.accounting.cost import Cost, gaussian_cost
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.training import TRAINED
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.clustering import Clustering
from hotpate.mechanisms.counting import Counter
from hotpate.release.output import (
    ADAPTER,
    RECEIPT,
    SPREADSHEET,
    SYNTHETIC,
    as_spreadsheet,
    hashes_in,
)
from hotpate.release.receipt import (
    CLUSTERING,
    COUNT,
    LOST,
    SELECTION,
    TEACHERS,
    TRAINING,
    Receipt,
    StageFields,
)
from hotpate.release.stage_list import check_stage_list
from hotpate.teachers.data.tables import read_text

_OTHER_MACHINES = 1e-6  # round a step's cost differently, by far less than this


@dataclass(frozen=True)
class Verdict:
    receipt: Receipt
    recomputed_epsilon: float
    problems: list[str]
    has_records: bool = True  # if not, they are unchecked


def verify(where: PathLike) -> Verdict:
    """Of a run's folder, or of a receipt's file, which may have been sent without its records."""
    is_alone = Path(where).is_file()
    path = Path(where) if is_alone else Path(where) / RECEIPT
    records = path.with_name(SYNTHETIC)
    has_records = not is_alone or (path.name == RECEIPT and records.exists())
    text = read_text(path)
    try:
        receipt = Receipt.from_dict(json.loads(text))
        epsilon, problems = _check_promise(receipt)
        problems += _check_records(receipt, records) if has_records else []
        problems += _check_adapter(receipt, path.with_name(ADAPTER)) if has_records else []
    except SettingsError:
        raise
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        raise SettingsError(
            f"{path} is not a whole hotpate receipt ({type(error).__name__}: {error}); "
            "get a new copy"
        ) from error
    return Verdict(receipt, epsilon, problems, has_records)


def _check_promise(receipt: Receipt) -> tuple[float, list[str]]:
    shared, spent, budget = _shared_cost(receipt), receipt.spent.cost, receipt.budget.cost
    selection = _gaussian_cost([each for each in receipt.stages if each.name == SELECTION])
    training = _training_cost(receipt)
    # No code that a receipt names is run. All that is known of such an aggregator is that the
    # ledger held its charges to the budget.
    if receipt.cost_is_authors_claim:
        epsilon, least, problems = _epsilon(budget, receipt), Cost(), list[str]()
    else:
        most, least, problems = _cohort_costs(receipt)
        epsilon = _epsilon(shared + most + training + selection, receipt)
        problems += _check_stages(receipt, most)
    problems += check_stage_list(receipt)
    if receipt.claims_privacy:
        if receipt.epsilon is None:
            raise ValueError("it is private, but has no ε")
        if not epsilon <= receipt.epsilon:
            problems.append(f"the parameters give ε = {epsilon:.4g}, more than the receipt claims")
        elif not _epsilon(budget, receipt) <= receipt.epsilon:
            problems.append("the budget is larger than the receipt's (ε, δ) allows")
        if receipt.format_version > 1 and receipt.private != receipt.batch_invariant:
            problems.append(
                "it must be marked private if its engine was batch-invariant, and only then"
            )
        if receipt.batch_invariant and not all(run.batch_invariant for run in receipt.parents):
            problems.append("it is called batch-invariant, and the run that it started from is not")
        if not spent.within(budget):
            problems.append("more was spent than the budget")
        if receipt.complete:
            least += selection + Cost(training.rho * (1 - _OTHER_MACHINES))
        # The ledger adds charges one by one, so its rounding differs.
        if not (shared + least).within(Cost(spent.rho * (1 + 1e-11), spent.delta_extra)):
            problems.append("the attempts cost more than was spent")
    return epsilon, problems


def _cohort_costs(receipt: Receipt) -> tuple[Cost, Cost, list[str]]:
    """The most that the dearest cohort could be charged, the least that it was, and any faults."""
    problems, most, least = [], Cost(), Cost()
    for group in receipt.groups:
        if group.mechanism is None:
            if group.heard:
                problems.append("data was heard without a mechanism to pay for it")
            continue
        mechanism = AGGREGATORS[receipt.aggregator](**group.mechanism)
        most = most.maximum(mechanism.cost)
        for done in zip(group.attempts, group.yields, strict=True):
            least = least.maximum(mechanism.least_cost(*done))
        if mechanism.layout != receipt.layout:
            problems.append("a cohort is priced for another layout than the run's")
        if max(group.attempts, default=0) > mechanism.attempt_limit:
            problems.append("a cohort made more attempts than it paid for")
    return most, least, problems


def _gaussian_cost(stages: list[StageFields]) -> Cost:
    return sum((gaussian_cost(stage.sigma or 0, 1) for stage in stages), Cost())


def _check_stages(receipt: Receipt, teachers: Cost) -> list[str]:
    """The costs that it lists are for readers, and must be those that its parameters give."""
    problems, apart = [], {TEACHERS: teachers}
    if receipt.training:
        apart[TRAINING] = receipt.training.schedule.cost
    elif receipt.method in TRAINED or receipt.adapter_sha256:
        problems.append("no stage pays for the training")
    for stage in receipt.stages:
        if stage.rho is not None and stage.name not in (CLUSTERING, LOST):
            cost = apart[stage.name] if stage.name in apart else _gaussian_cost([stage])
            if not math.isclose(stage.rho, cost.rho, rel_tol=_OTHER_MACHINES):
                problems.append(f"the stage {stage.name} does not cost what is listed")
    return problems


def _shared_cost(receipt: Receipt) -> Cost:
    count, clustering = receipt.count, receipt.clustering
    earlier = Clustering(clustering.sigma, clustering.rounds).cost if clustering else Cost()
    apart = (CLUSTERING, LOST, COUNT, TEACHERS, TRAINING, SELECTION)
    earlier += _gaussian_cost([each for each in receipt.stages if each.name not in apart])
    if not count:
        return earlier
    return earlier.maximum(Cost(count.earlier_rho)) + Counter(count.sigma).cost


def _epsilon(cost: Cost, receipt: Receipt) -> float:
    if receipt.insecure_noise_seed or not cost.delta_extra < receipt.delta < 1:
        return math.inf
    order = _order(receipt) if receipt.training else None
    return epsilon_of(cost.rho, conversion_delta(receipt.delta, cost.delta_extra), order)


def _order(receipt: Receipt) -> float | None:
    """From the budget, and never the one that would flatter the training most."""
    budget = receipt.whole_budget
    return budget.order if budget.is_finite else None


def _training_cost(receipt: Receipt) -> Cost:
    if not receipt.training:
        return Cost()
    return replace(receipt.training.schedule, orders=tuple(filter(None, [_order(receipt)]))).cost


def _check_adapter(receipt: Receipt, folder: Path) -> list[str]:
    """Records may be shared without it."""
    is_other = (
        receipt.adapter_sha256 and folder.exists() and hashes_in(folder) != receipt.adapter_sha256
    )
    return [f"{ADAPTER} does not hold the files that the receipt describes"] if is_other else []


def _check_records(receipt: Receipt, path: Path) -> list[str]:
    if receipt.records > receipt.records_planned:
        return ["there are more records than the cohorts were to write"]
    if receipt.synthetic_sha256 is None and not receipt.complete:  # a run that was killed
        return []
    if not path.is_file():
        return [f"{SYNTHETIC} is missing"]
    content = path.read_bytes()
    found = (hashlib.sha256(content).hexdigest(), content.count(b"\n"))
    if found != (receipt.synthetic_sha256, receipt.records):
        return [f"{SYNTHETIC} is not the file that the receipt describes"]
    sheet = path.with_name(SPREADSHEET)
    if sheet.exists() and sheet.read_bytes() != as_spreadsheet(content.splitlines()):
        return [f"{SPREADSHEET} does not hold the records of {SYNTHETIC}"]
    return []
