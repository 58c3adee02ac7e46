"""What a ledger's runs have used in all, as an (ε, δ). The guarantee is the ledger's own budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from .budget import Budget
from .cost import Cost


@dataclass(frozen=True)
class RunEntry:
    number: int
    unit: str
    epsilon: float
    delta: float
    spent: Cost
    reserved: Cost  # and not yet spent
    is_subsampled: bool = False  # it trained, so its ρ holds at the ledger's own order alone


def used_by(runs: Sequence[RunEntry], ledger: Budget) -> tuple[float, float]:
    """The runs' ρ, added and converted. With training, their own (ε, δ) added, if that is less.

    The ledger's Rényi order suits its whole budget, and overstates any smaller ρ: a run that trains
    at ε = 8 comes to 10.1 at the order of a ledger of 20.
    """
    trained = [run for run in runs if run.is_subsampled]
    total = sum((run.spent for run in runs), Cost())
    converted = ledger.epsilon_for(total.rho, at_own_order=bool(trained)), ledger.delta
    if not trained:
        return converted
    rest = sum((run.spent for run in runs if not run.is_subsampled), Cost())
    epsilon = ledger.epsilon_for(rest.rho) + sum(run.epsilon for run in trained)
    delta = (ledger.delta if rest.rho else 0) + sum(run.delta for run in trained)
    return min(converted, (epsilon, delta))
