"""Fits a run's budget into the dataset's ledger."""

import os

from .accounting.budget import Budget
from .accounting.ledger import Ledger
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
        ledger.check_room(budget, unit)
    except BaseException:
        ledger.close()
        raise
    return ledger, budget
