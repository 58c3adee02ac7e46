"""Fits a run's budget into the dataset's ledger."""

import os
from dataclasses import replace

from .accounting.budget import Budget
from .accounting.cost import Cost
from .accounting.ledger import Ledger
from .aggregators import MECHANISMS
from .errors import SettingsError
from .settings import Settings


def open_ledger(
    settings: Settings, path: str | os.PathLike[str] | None, unit: str
) -> tuple[Ledger, Budget]:
    """The dataset's ledger, or one for this run alone, and the run's budget, which fits in it."""
    if path is None:
        budget = settings.budget()
        return Ledger.create(budget), budget
    if settings.insecure_noise_seed is not None:
        raise SettingsError("a run with a fixed noise seed is not private; leave out --ledger")
    ledger = Ledger.open(path)
    try:
        budget = settings.budget(ledger.budget)
        if budget.is_finite and ledger.budget.is_finite:
            budget = _with_delta_that_is_left(settings, budget, ledger)
        ledger.check_room(budget, unit)
    except BaseException:
        ledger.close()
        raise
    return ledger, budget


def _with_delta_that_is_left(settings: Settings, budget: Budget, ledger: Ledger) -> Budget:
    """A block spends all of its δ_extra but not all of its ρ, so δ_extra can run out first."""
    left = (ledger.budget.cap.delta_extra - ledger.spent().delta_extra) * (1 - 1e-9)
    needed = budget.cap.delta_extra if MECHANISMS[settings.aggregator].spends_delta else 0.0
    if left <= 0 and MECHANISMS[settings.aggregator].spends_delta:
        raise SettingsError(
            f"the ledger has no δ set aside, which {settings.aggregator} needs; "
            "use another aggregator"
        )
    return replace(budget, cap=Cost(budget.cap.rho, min(needed, left)))
