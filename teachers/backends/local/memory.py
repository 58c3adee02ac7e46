"""Shares one memory limit among all the caches.

Public ensembles come first, then private ones. So what is computed for a public prompt, and how it
is rounded, never depends on a private one. Among equals, those that a call asks for come first.
Shared starts and private prompts that may be needed again get the room that is left.
"""

import sys
import warnings
from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary, WeakValueDictionary

from ...prompts.tokens import Tokens
from .ensemble import ModelPath, SharedStart, TorchEnsemble, Work
from .kept import Kept, KeptPrompts
from .prefix_tree import Prefix

_SHARE_FOR_STARTS = 1 / 2  # the most of that room, so that some is left for prompts

Asked = Mapping[TorchEnsemble, Sequence[Prefix]]


class Memory:
    def __init__(self, path: ModelPath, limit: int, most_kept: int = sys.maxsize) -> None:
        """`most_kept` bounds the part of `limit` for what may never be needed again."""
        self._path, self._limit, self._most_kept = path, limit, most_kept
        self._has_warned = False
        self._starts: WeakValueDictionary[Prefix, SharedStart] = WeakValueDictionary()
        self._recent_starts: Kept[SharedStart] = Kept()
        self.prompts = KeptPrompts()
        self._keep_within(limit)
        # Whether each ensemble is public. The most recently used come last.
        self._live: WeakKeyDictionary[TorchEnsemble, bool] = WeakKeyDictionary()

    def start(self, shared: Tokens) -> SharedStart:
        key = tuple(shared)
        start = self._starts[key] = self._starts.get(key) or self._path.start(key)
        self._recent_starts.put(key, start)
        self.prompts.limit_to(self._spare - self._recent_starts.nbytes)
        return start

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> TorchEnsemble:
        """The prompts go through the model when they are first asked for."""
        own_tokens = [prompt[len(shared) :] for prompt in prompts]
        return TorchEnsemble(self._path, self.start(shared), own_tokens, max_tokens, self._limit)

    def fit(self, asked: Asked, is_public: bool) -> list[Work]:
        """Fill as many of the `asked` ensembles' chunks as fit, and return the work for those."""
        for ensemble in asked:
            self._live.pop(ensemble, None)
        idle = [other for other in reversed(list(self._live)) if other not in asked]
        public = [other for other in idle if self._live[other]]
        private = [other for other in idle if not self._live[other]]
        self._live.update(dict.fromkeys(asked, is_public))
        room = self._limit - sum(start.nbytes for start in {e.start for e in self._live})
        if not is_public:
            room -= sum(other.nbytes for other in public)
        counts, room = self._resize(asked, room)
        for other in public + private if is_public else private:
            other.shrink_to(room)
            room -= other.nbytes
        self._keep_within(room)
        kept = None if is_public else self.prompts
        return [work for e, count in counts.items() for work in e.fill(count, asked[e], kept)]

    def _resize(self, asked: Asked, room: int) -> tuple[dict[TorchEnsemble, int], int]:
        """How many of each ensemble's chunks stay in `room`, and the room that is left."""
        plans = []
        for choice in zip(*(e.slot_choices(asked[e]) for e in asked), strict=True):
            sizes = list(map(TorchEnsemble.chunk_bytes, asked, choice))
            plans.append((*_fitting([n for some in sizes for n in some], room), choice, sizes))
        fitting, used, choice, sizes = max(plans, key=lambda plan: plan[0])
        if fitting < sum(map(len, sizes)) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "some teachers' caches do not fit and are recomputed for every token, which is "
                "much slower; raise --memory-limit or lower --teachers",
                stacklevel=2,
            )
        counts = {}
        for ensemble, slots, chunks in zip(asked, choice, sizes, strict=True):
            counts[ensemble] = min(fitting, len(chunks))
            ensemble.resize(slots, counts[ensemble])
            fitting -= counts[ensemble]
        return counts, room - used

    def _keep_within(self, spare: int) -> None:
        self._spare = spare = min(spare, self._most_kept)
        self._recent_starts.limit_to(int(spare * _SHARE_FOR_STARTS))
        self.prompts.limit_to(spare - self._recent_starts.nbytes)

    def halve(self) -> None:
        """Empty every ensemble's caches, and go on with half the limit."""
        self._limit = max(1, self._limit // 2)
        self._keep_within(0)
        for ensemble in self._live:
            ensemble.divide(self._limit)

    def close(self) -> None:
        self._keep_within(0)


def _fitting(sizes: list[int], room: int) -> tuple[int, int]:
    """How many of the first chunks can stay, with room to fill any one other, and all its bytes."""
    resident, largest_other = sum(sizes), 0
    while sizes and resident + largest_other > room:
        size = sizes.pop()
        resident, largest_other = resident - size, max(largest_other, size)
    return len(sizes), resident + largest_other
