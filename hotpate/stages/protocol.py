"""A stage calibrates, prices and runs itself, and is its own entry in the receipt."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

from hotpate.accounting.cost import Cost, gaussian_cost, gaussian_sigma
from hotpate.accounting.ledger import Run
from hotpate.planning.plan import Plan
from hotpate.stages.data import PrivateData
from hotpate.steps.known import Known
from hotpate.steps.protocol import Resources, Step


@dataclass(frozen=True)
class Stage(Step):
    title: ClassVar[str]  # in the report

    @abstractmethod
    def cost(self) -> Cost:
        """The most that `run` charges. `plan`, the receipt and `verify` all ask this."""

    @abstractmethod
    def run(self, data: PrivateData, known: Known, resources: Resources) -> Any:
        """Charges the ledger, and then returns a value that may be released.

        Slow work on the data comes before the charge, so that stopping it loses no budget.
        """

    def parameters(self) -> dict[str, Any]:
        return asdict(self)

    def entry(self) -> dict[str, Any]:
        rho = self.cost().rho
        listed = {"name": self.name, "sigma": None, **self.parameters()}
        return listed | {"rho": rho if math.isfinite(rho) else None}


@dataclass(frozen=True)
class Statistic(Stage):
    """One release with Gaussian noise, of a value that one unit moves by a length of 1 at most.

    It reads all the data, so every cohort has that much less to spend. It costs ρ = 1/(2σ²).
    """

    sigma: float

    @classmethod
    def is_needed(cls, known: Known) -> bool:
        return True

    @classmethod
    def calibrate(cls, share: float, known: Known) -> Self:
        """With just enough noise to cost that `share` of the run's ρ."""
        return cls(gaussian_sigma(share * known.budget.cap.rho, 1))

    def cost(self) -> Cost:
        return gaussian_cost(self.sigma, 1)


@dataclass(frozen=True)
class Lost(Stage):
    """Charges that the ledger has and the journal lacks, since a crash fell between the two."""

    name = "lost"
    title = "Statistics that a crash lost"

    rho: float
    place: int  # in the journal, since a run may crash again

    @property
    def key(self) -> str:
        return f"{self.name} {self.place}"

    def parameters(self) -> dict[str, Any]:
        return {}

    def cost(self) -> Cost:
        return Cost(self.rho)

    def run(self, data: PrivateData, known: Known, resources: Resources) -> None:
        """They are paid for already."""


def charges_since_the_plan(run: Run, plan: Plan, cost: Cost, less: Cost) -> int:
    """How many of that `cost` the ledger has, beyond `less`. The journal may lack the last."""
    if not run.budget.is_finite:
        return 0
    return round((run.shared_account().spent().rho - (plan.measured.cost + less).rho) / cost.rho)
