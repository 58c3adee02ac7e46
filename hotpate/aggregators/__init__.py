"""The mechanisms that turn a private histogram of votes into a token."""

from .base import Mechanism
from .gaussian import Argmax, Threshold, Weighted
from .gnmax import GNMax
from .guided import Guided
from .targeted import Between, Sparse

MECHANISMS: dict[str, type[Mechanism]] = {
    "guided": Guided,
    "argmax": Argmax,
    "weighted": Weighted,
    "between": Between,
    "sparse": Sparse,
    "gnmax": GNMax,
    "threshold": Threshold,
}
