"""Fits a run's budget into the dataset's ledger."""

from dataclasses import replace

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.ledger import Ledger
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.settings import Settings
from hotpate.errors import SettingsError


def open_ledger(settings: Settings, path: PathLike | None, unit: str) -> tuple[Ledger, Budget]:
    """The dataset's ledger, or one for this run alone, and the run's budget, which fits in it."""
    if path is None:
        budget = settings.budget()
        return Ledger.create(budget), budget
    if settings.privacy.insecure_noise_seed is not None:
        raise SettingsError("a run with a fixed noise seed is not private; leave out --ledger")
    ledger = Ledger.open(path)
    try:
        return ledger, budget_within(ledger, settings, unit)
    except BaseException:
        ledger.close()
        raise


def run_budget(settings: Settings, path: PathLike | None) -> tuple[Budget, Budget]:
    """A new run's budget, and the total of the ledger that it fits in."""
    ledger, budget = open_ledger(settings, path, settings.privacy.ledger_unit)
    ledger.close()
    return budget, ledger.budget


def budget_within(ledger: Ledger, settings: Settings, unit: str) -> Budget:
    """A new run's budget. It is refused if the ledger has no room for all of it."""
    budget = settings.budget(ledger.budget)
    if budget.is_finite and ledger.budget.is_finite:
        budget = _with_delta_that_is_left(settings, budget, ledger)
    ledger.check_room(budget, unit)
    return budget


def _with_delta_that_is_left(settings: Settings, budget: Budget, ledger: Ledger) -> Budget:
    """A block spends all of its δ_extra but not all of its ρ, so δ_extra can run out first."""
    left = (ledger.budget.cap.delta_extra - ledger.taken().delta_extra) * (1 - 1e-9)
    needed = budget.cap.delta_extra if settings.aggregation.aggregator.spends_delta else 0.0
    if left <= 0 and settings.aggregation.aggregator.spends_delta:
        raise SettingsError(
            f"the ledger has no δ set aside, which {settings.aggregation.name} needs; "
            f"use another aggregator{ledger.reservations() if budget.set_aside else ''}"
        )
    return replace(budget, cap=Cost(budget.cap.rho, min(needed, left)))
