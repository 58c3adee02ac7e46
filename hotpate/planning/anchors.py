"""Anchors for topics: the directions in which an embedder's common words cluster. All is public.

Texts that a small model writes from the description sort real data far worse than words do.
"""

from typing import TYPE_CHECKING

from hotpate.mechanisms.vectors import directions
from hotpate.teachers.backends.reductions import Floats

if TYPE_CHECKING:
    from hotpate.teachers.backends.local.embedder import Embedder

_WORDS, _ANCHORS = 8000, 512
_known: dict[tuple[str, int], Floats] = {}


def anchors_of(embedder: "Embedder", least: int) -> Floats:
    """Unit vectors: `least` or more, if the embedder knows as many words."""
    from sklearn.cluster import KMeans

    key = (embedder.name, max(_ANCHORS, least))
    if key not in _known:
        words = embedder.common_words(_WORDS)
        clusters = KMeans(min(len(words), key[1]), init="random", n_init=1, random_state=0)
        _known[key] = directions(
            clusters.fit(directions(words - words.mean(axis=0))).cluster_centers_
        )
    return _known[key]
