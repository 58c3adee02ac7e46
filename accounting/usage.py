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
    # It sampled units, for training or as teachers, so its ρ holds only at the ledger's order.
    is_subsampled: bool = False


def used_by(runs: Sequence[RunEntry], ledger: Budget) -> tuple[float, float]:
    """The (ε, δ) that `runs` have used together.

    This is their total ρ, converted. If any run sampled units, the conversion must use the ledger's
    Rényi order, which overstates a small ρ: a run at ε = 8 comes to 10.1 on a ledger of 20. In that
    case the runs' (ε, δ) are also added directly, and the smaller result is returned.
    """
    sampled = [run for run in runs if run.is_subsampled]
    total = sum((run.spent for run in runs), Cost())
    converted = ledger.epsilon_for(total.rho, at_own_order=bool(sampled)), ledger.delta
    if not sampled:
        return converted
    rest = sum((run.spent for run in runs if not run.is_subsampled), Cost())
    epsilon = ledger.epsilon_for(rest.rho) + sum(run.epsilon for run in sampled)
    delta = (ledger.delta if rest.rho else 0) + sum(run.delta for run in sampled)
    return min(converted, (epsilon, delta))
