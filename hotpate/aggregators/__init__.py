"""The mechanisms that turn a private histogram of votes into a token."""

from .base import Mechanism
from .gaussian import Argmax, Guided, Weighted

MECHANISMS: dict[str, type[Mechanism]] = {"guided": Guided, "argmax": Argmax, "weighted": Weighted}
