"""Differentially private mechanisms, each with its cost and the argument for that cost.

The names in `__all__` are public, for aggregators that are written outside hotpate.
"""

from hotpate.accounting.cost import Cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import Answer, Mechanism, Session, Sizing, Step
from hotpate.teachers.backends.reductions import ClippedSum, Histogram, ScoreSum, Vote

__all__ = [
    "AGGREGATORS",
    "Account",
    "Answer",
    "ClippedSum",
    "Cost",
    "Histogram",
    "Mechanism",
    "Noise",
    "ScoreSum",
    "Session",
    "Sizing",
    "Step",
    "Vote",
]
