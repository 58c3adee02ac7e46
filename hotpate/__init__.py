"""Differentially private synthetic text with Hot PATE.

The names in `__all__` are the public interface. Everything else may change.
"""

from .accounting.ledger import BudgetExhausted
from .analysis.api import Curves, curves
from .arrays import count_votes
from .dropin import Aggregator, noisy_max
from .generation import Result, generate
from .samplers import CoordinatedSampler, IndependentSampler

__all__ = [
    "Aggregator",
    "BudgetExhausted",
    "CoordinatedSampler",
    "Curves",
    "IndependentSampler",
    "Result",
    "count_votes",
    "curves",
    "generate",
    "noisy_max",
]
