"""The general path: any causal model, on the cache that the model itself provides.

Only prompts of equal length run together. With no padding, every kind of position encoding,
window and recurrent state behaves as it does for a single prompt. It is not batch-invariant: how a
prompt is rounded may depend on how many others have its length.
"""

import copy
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from transformers import Cache, PreTrainedModel

from ...prompts.tokens import Tokens
from .ensemble import Work
from .prefix_tree import Prefix

_TOKENS_PER_PASS = 4096


def _tensor_bytes(value: object) -> int:
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict):
        value = list(value.values())
    return sum(map(_tensor_bytes, value)) if isinstance(value, list | tuple) else 0


class GeneralPath:
    """Runs the model's own forward pass. What it calls states are already logits."""

    shares_records = False
    pass_tokens = 256

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model

    def start(self, tokens: Tokens) -> "SharedStart":
        return SharedStart(self._model, tokens)

    def advance(self, work: Sequence[Work]) -> None:
        """Chunks cannot share a pass."""

    def states(self, chunk: "Chunk", prefixes: Sequence[Prefix], slots: int) -> Tensor:
        return torch.stack([chunk.logits(prefix) for prefix in prefixes])

    def logits(self, states: Tensor) -> Iterator[Tensor]:
        yield states


class SharedStart:
    """The model's cache after the tokens that start every prompt."""

    def __init__(self, model: PreTrainedModel, tokens: Tokens) -> None:
        self.model = model
        self.tokens = list(tokens)
        accepted = inspect.signature(model.forward).parameters
        names = [name for name in ("cache", "past_key_values", "cache_params") if name in accepted]
        self._cache_name = names[0] if names else None
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        logits, cache = self.feed(torch.tensor([self.tokens or [0]], device=model.device), None)
        self.cache = cache if tokens else None
        self.keeps_cache = cache is not None
        self.nbytes = _tensor_bytes([vars(layer) for layer in cache.layers]) if cache else 0
        self._logit_bytes = logits.nbytes

    def feed(self, tokens: Tensor, cache: Cache | None) -> tuple[Tensor, Cache | None]:
        """The last position's logits, and the cache if the model has one that can be copied."""
        if self._cache_name is None:
            return self.model(input_ids=tokens, **self._last_only).logits[:, -1], None
        # Given several tokens at once, some recurrent layers ignore the state that they hold.
        if cache is not None and any(getattr(cache, "is_linear", ())) and tokens.shape[1] > 1:
            for column in tokens.split(1, dim=1):
                logits, cache = self.feed(column, cache)
            return logits, cache
        arguments = {self._cache_name: cache, **self._last_only}
        output = self.model(input_ids=tokens, use_cache=True, **arguments)
        grown = getattr(output, self._cache_name, None)
        return output.logits[:, -1], grown if isinstance(grown, Cache) else None

    def teacher_bytes(self, own_tokens: int) -> int:
        """An upper estimate: one cache at the prompt's end, and one that grows with the record."""
        suffix_bytes = self.nbytes * own_tokens // max(1, len(self.tokens))
        return 2 * (self.nbytes + suffix_bytes + self._logit_bytes)

    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        by_length = defaultdict(list)
        for teacher, length in enumerate(lengths):
            by_length[length].append(teacher)
        for length, teachers in by_length.items():
            rows = max(1, _TOKENS_PER_PASS // length)
            for first in range(0, len(teachers), rows):
                yield teachers[first : first + rows]

    def chunk(self, prompts: Sequence[Tokens], slots: int, kept: object) -> "Chunk":
        return Chunk(self, prompts)


class Chunk:
    """Teachers of equal length that run as one batch. `prompts` lack the shared start."""

    def __init__(self, start: SharedStart, prompts: Sequence[Tokens]) -> None:
        self._start = start
        self._prompts = torch.tensor([list(p) for p in prompts], device=start.model.device)
        self._fed: list[int] | None = None
        if start.keeps_cache:
            cache = copy.deepcopy(start.cache)
            if cache is not None:
                cache.reorder_cache(self._prompts.new_zeros(len(prompts)))  # type: ignore[arg-type]
            self._at_prompt_end = start.feed(self._prompts, cache)

    def logits(self, prefix: Tokens) -> Tensor:
        if not self._start.keeps_cache:
            whole = [self._for_all(self._start.tokens), self._prompts, self._for_all(prefix)]
            return self._start.feed(torch.cat(whole, dim=1), None)[0]
        # Windowed and recurrent caches cannot be cropped, so a new record starts from a copy.
        if self._fed is None or list(prefix[: len(self._fed)]) != self._fed:
            self._fed = []
            self._logits, self._cache = copy.deepcopy(self._at_prompt_end)
        if fresh := prefix[len(self._fed) :]:
            self._logits, self._cache = self._start.feed(self._for_all(fresh), self._cache)
        self._fed = list(prefix)
        return self._logits

    def _for_all(self, tokens: Tokens) -> Tensor:
        return self._prompts.new_tensor(list(tokens)).expand(len(self._prompts), -1)
