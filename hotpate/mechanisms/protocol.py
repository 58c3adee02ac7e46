"""What an aggregator provides: a frozen `Mechanism` of parameters, and a `Session` that spends."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple, Self

from hotpate.accounting.cost import Cost
from hotpate.accounting.ledger import Account
from hotpate.mechanisms.noise import Noise
from hotpate.teachers.backends.reductions import Floats, Histogram, Reduction, Vote
from hotpate.teachers.prompts.partition import SENSITIVITY, Layout

LARGE_VOCABULARY = 2**18  # stands in for the vocabulary, which a plan does not know
PARAPHRASE_TEMPLATE, LIST_TEMPLATE = "template.txt", "list_template.txt"  # in hotpate/data


@dataclass(frozen=True, kw_only=True, repr=False)
class Step:
    """What is public about one attempt at a token. All of it follows from earlier answers."""

    prior: Floats | None = None  # each token's log odds of winning; its top is the public vote
    spare_attempts: int = 0  # further attempts that the plan can afford for these same votes
    has_teachers: bool = False  # the cohort has been heard too often for chance
    expected_tokens: float = math.inf  # that the cohort has still to write
    typical_tokens: float = math.inf  # of a record, going by those that the run has finished
    # These come from a language model, and so are missing on arrays.
    vote: Vote | None = None  # under the run's sampler, temperature, guidance, min-p and mask
    log_public: Floats | None = None  # the public prompt's log-probabilities at the temperature
    mask: Floats | None = None  # add it to scores: −inf bars a token, and a penalty avoids repeats
    temperature: float = 1.0
    guidance: float = 1.0


class Answer(NamedTuple):
    """All that leaves an aggregator."""

    token: int | None  # None is a failure, after which the run may try again
    heard: bool  # evidence, from values already paid for, that teachers and not noise decided
    attempts: int = 1


FAILED = Answer(None, heard=False)


class Session(ABC):
    """One cohort's aggregator at work. Several requests may be made before their releases."""

    def request(self, step: Step) -> Reduction:
        """What to compute over the teachers' logits. By default, their votes."""
        assert step.vote is not None
        return step.vote

    @abstractmethod
    def release(self, result: Any, step: Step) -> Answer:
        """Charge the account, and only then read `result`, which is private.

        It is a `Histogram` for a `Vote`, and a `ScoreSum` for a `ClippedSum`. Raises
        BudgetExhausted, as a refused charge does, when the cohort can write no more.
        """


class PublicVote(Session):
    """Never reads the result, and so costs nothing."""

    def release(self, result: Histogram, step: Step) -> Answer:
        assert step.prior is not None
        return Answer(int(step.prior.argmax()), heard=False)


@dataclass(frozen=True)
class Sizing:
    """The public values from which one cohort's mechanism is calibrated."""

    layout: Layout
    teachers: int  # a public stand-in, never the true number of solo teachers
    cap: Cost  # the most that the cohort may spend; ρ is infinite at ε = inf
    classes: int = LARGE_VOCABULARY
    tokens_needed: int | None = None  # if given, budget beyond these tokens may lower the noise
    # The user's own choices. Each mechanism names those that it takes in its `options`.
    sigma: float | None = None
    threshold: float | None = None
    max_attempts: int | None = None
    individual_charging: bool = False
    clip: float | None = None
    test_sigma: float | None = None

    @property
    def sensitivity(self) -> int:
        """Δ₁ and Δ₂² of a histogram: 1 for solo teachers, and 2 for pooled ones."""
        return SENSITIVITY[self.layout]


@dataclass(frozen=True)
class Mechanism(ABC):
    """An aggregator's parameters for one cohort. They go into the receipt, so they are JSON values.

    A subclass is a frozen dataclass that defines `calibrate`, `tokens` and `open`.
    """

    options: ClassVar[tuple[str, ...]] = ()  # the user's choices in `Sizing` that it takes
    reduction: ClassVar[type[Reduction]] = Vote  # what its sessions request
    is_private: ClassVar[bool] = True
    spends_delta: ClassVar[bool] = False  # if so, half of δ is set aside as `cap.delta_extra`
    failures_are_free: ClassVar[bool] = False  # if so, a token gets 50 retries and not 3
    uses_spare_attempts: ClassVar[bool] = False  # if so, the plan and the pace leave some
    usual_sampler: ClassVar[str] = "coordinated"
    usual_options: ClassVar[dict[str, float]] = {"temperature": 1, "guidance": 2.5, "min_p": 0.05}
    usual_template: ClassVar[str] = PARAPHRASE_TEMPLATE
    reports_heard: ClassVar[bool] = True  # if not, a receipt goes by the noisy count

    layout: Layout
    teachers: int

    @property
    def sensitivity(self) -> int:
        """As in `Sizing`."""
        return SENSITIVITY[self.layout]

    @classmethod
    @abstractmethod
    def calibrate(cls, sizing: Sizing) -> Self:
        """Parameters that cost `sizing.cap` at most. If none work, `tokens` is 0."""

    @property
    @abstractmethod
    def tokens(self) -> float:
        """The number of tokens that a cohort can be expected to write. More teachers, no fewer."""

    @abstractmethod
    def open(self, account: Account, noise: Noise) -> Session:
        """Start aggregating for one cohort."""

    @property
    def attempt_limit(self) -> float:
        """The most attempts that a cohort makes. By default only the ledger stops it."""
        return math.inf if self.tokens else 0

    @property
    def noise_scale(self) -> float:
        """In votes. `curves` credits the teachers only with tokens that had more votes."""
        return 0.0

    def passing_count(self, classes: int) -> float:
        """About the count at which a token with no rival is released half the time."""
        return self.noise_scale

    def summary(self) -> str:
        """The parameters in a few words, for the plan."""
        return ", ".join(f"{name} = {value}" for name, value in list(asdict(self).items())[2:])

    def rest(self, spent: Cost, attempts: int) -> Self:
        """What is left to a resumed cohort that was charged `spent` and made `attempts` or more.

        By default it opens a new session, and the ledger holds both to one budget.
        """
        return self


class BuiltIn(Mechanism):
    """One whose argument stands beside its code, and whose cost `verify` recomputes."""

    suits: ClassVar[str]

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """The most that one cohort can be charged."""

    @abstractmethod
    def least_cost(self, attempts: int, yields: int) -> Cost:
        """What a cohort that made so many attempts and yields was certainly charged."""
