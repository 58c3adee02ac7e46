"""How teachers vote. Either way a teacher's vote follows its own distribution."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotpate.dropin.arrays import Distributions, count_votes
from hotpate.mechanisms.noise import Noise
from hotpate.teachers.backends.reductions import Floats, Votes


class Sampler(ABC):
    def votes(self, probs: Any, *, logits: bool = False) -> Votes:
        """Draw each teacher's vote. Votes are private, so pass them to an `Aggregator`.

        Args:
            probs: a NumPy or torch array of probabilities, [teachers, classes] or
                [teachers, queries, classes].
            logits: true if `probs` holds logits instead.

        Returns:
            The positions of the classes that were drawn, [teachers] or [teachers, queries].

        Raises:
            ValueError: for a wrong shape, or a row that is not a distribution.
        """
        return self._draw(Distributions(probs, logits))

    def histogram(self, probs: Any, *, logits: bool = False) -> NDArray[np.int64]:
        """Draw votes and count them. Counts are private, so pass them to an `Aggregator`.

        Args:
            probs, logits: as for `votes`.

        Returns:
            The number of votes for each class, [classes] or [queries, classes].

        Raises:
            ValueError: for a wrong shape, or a row that is not a distribution.
        """
        distributions = Distributions(probs, logits)
        return count_votes(self._draw(distributions), distributions.classes)

    @abstractmethod
    def _draw(self, distributions: Distributions) -> Votes: ...


class CoordinatedSampler(Sampler):
    """Hot PATE: for each query, all teachers vote with one fresh, shared Gumbel vector.

    Each vote still follows its teacher's distribution, but similar teachers agree far more often.

    >>> counts = CoordinatedSampler().histogram(np.full((100, 1000), 0.001))
    >>> int(counts.max())
    100

    Args:
        seed: for the Gumbel vectors. They may be public, so a fixed seed costs no privacy.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._shared = np.random.default_rng(seed)

    def _draw(self, distributions: Distributions) -> Votes:
        def voter(queries: int, dtype: Any) -> Any:
            gumbel = self._shared.gumbel(size=(queries, distributions.classes))
            if distributions.are_logits:
                offset = gumbel.astype(dtype)
                return lambda tile: (tile + offset).argmax(axis=-1)
            factor = np.exp(gumbel).astype(dtype)
            return lambda tile: (tile * factor).argmax(axis=-1)

        return distributions.vote(voter)


class IndependentSampler(Sampler):
    """Classic ("cold") PATE: each teacher draws its vote independently of the others.

    It takes no seed, because the draws must be secret. With a public seed, adding one teacher would
    shift every later teacher to another draw, and change many votes.

    >>> counts = IndependentSampler().histogram(np.full((100, 1000), 0.001))
    >>> bool(counts.max() < 10)
    True
    """

    def _draw(self, distributions: Distributions) -> Votes:
        secret = Noise().generator()

        def draw(tile: Floats) -> Votes:
            if distributions.are_logits:
                tile = np.exp(tile - tile.max(axis=-1, keepdims=True))
            cumulative = tile.cumsum(axis=-1, dtype=np.float64)
            point = secret.random((*tile.shape[:-1], 1)) * cumulative[..., -1:]
            votes: Votes = (cumulative > point).argmax(axis=-1)
            return votes

        return distributions.vote(lambda queries, dtype: draw)
