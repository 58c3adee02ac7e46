"""The fast path: the prompts' shared start is stored once and attended to once.

The model's own layers run unchanged. Only attention is replaced, through transformers'
AttentionInterface, by a function that keeps the keys and values itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from .base import Tokens, common_start

# Architectures whose attention is a plain softmax, with at most a sliding window.
# The tests compare each with its own uncached forward pass.
ARCHITECTURES = frozenset(
    {"gemma3_text", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"}
)
_IMPLEMENTATION = "hotpate_shared_start"
_MAX_ROWS = 256
_TOKENS_PER_PASS = 768

# An attention layer's keys and values, each [rows, key heads, columns, head size].
Store = dict[torch.nn.Module, tuple[Tensor, Tensor]]


@dataclass
class _Pass:
    """One forward pass: where it writes in a chunk's store, and what each new token may see."""

    shared: Store
    shared_length: int
    own: Store
    positions: Tensor  # of every slot of the store, [rows, columns]; -1 marks padding
    rows: slice
    first_used: int
    new: slice
    _masks: dict[int | None, Tensor] = field(default_factory=dict)

    def mask(self, window: int | None) -> Tensor:
        """True where a new token must not look, as [rows, 1, 1, new, shared + own]."""
        if window not in self._masks:
            own = self.positions[self.rows, self.first_used : self.new.stop]
            shared = torch.arange(self.shared_length, device=own.device).expand(len(own), -1)
            keys = torch.cat([shared, own], dim=1)[:, None, :]
            queries = self.positions[self.rows, self.new, None]
            hidden = (keys < 0) | (keys > queries)
            if window is not None:
                hidden |= keys <= queries - window
            # Padding looks at everything, since a softmax over nothing is NaN.
            self._masks[window] = (hidden & (queries >= 0))[:, None, None]
        return self._masks[window]

    def remember(self, layer: torch.nn.Module, key: Tensor, value: Tensor) -> list[Tensor]:
        """Store the new keys and values, and return all that these rows hold."""
        if layer not in self.own:
            rows, columns = self.positions.shape
            shape = (rows, key.shape[1], columns, key.shape[3])
            self.own[layer] = (key.new_zeros(shape), value.new_zeros(shape))
        for stored, fresh in zip(self.own[layer], (key, value), strict=True):
            stored[self.rows, :, self.new] = fresh
        return [stored[self.rows, :, self.first_used : self.new.stop] for stored in self.own[layer]]


def _times_shared(per_row: Tensor, shared: Tensor) -> Tensor:
    """[rows, heads, n, a] times [1, heads, a, b], with no copy of `shared` for each row."""
    return torch.einsum("rhna,hab->rhnb", per_row, shared[0])


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    hotpate_pass: _Pass,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    rows, heads, new, size = query.shape
    key_heads, split = key.shape[1], hotpate_pass.shared_length
    keys, values = hotpate_pass.remember(module, key, value)
    grouped = (query * scaling).reshape(rows, key_heads, -1, size)
    scores = grouped @ keys.mT
    if split:
        shared_keys, shared_values = hotpate_pass.shared[module]
        scores = torch.cat([_times_shared(grouped, shared_keys.mT), scores], dim=-1)
    scores.view(rows, key_heads, -1, new, scores.shape[-1]).masked_fill_(
        hotpate_pass.mask(sliding_window), -torch.inf
    )
    weights = scores.softmax(dim=-1, dtype=torch.float32).to(query.dtype)
    output = weights[..., split:] @ values
    if split:
        output += _times_shared(weights[..., :split], shared_values)
    return output.reshape(rows, heads, new, size).transpose(1, 2).contiguous(), None


def supports(model: PreTrainedModel) -> bool:
    is_stock = type(model).__module__.startswith("transformers.")
    return is_stock and model.config.model_type in ARCHITECTURES


def install(model: PreTrainedModel) -> None:
    AttentionInterface.register(_IMPLEMENTATION, _attend)
    model.set_attn_implementation(_IMPLEMENTATION)


class SharedStart:
    """The keys and values of the tokens that start every prompt."""

    def __init__(self, model: PreTrainedModel, tokens: Tokens) -> None:
        self.model = model
        self.length = 0
        self.store: Store = {}
        # A chunk holds back its prompts' last token, so one more is added. With no shared
        # start, a stand-in token still shows how large a token's keys and values are.
        measured = Chunk(self, [[*(tokens or [0]), 0]], spare_columns=0)
        self.store, self.length = measured.store, len(tokens)
        self._token_bytes = sum(2 * keys[0, :, 0].nbytes for keys, _ in self.store.values())

    def teacher_bytes(self, own_tokens: int) -> int:
        return own_tokens * self._token_bytes

    def batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The teachers that may run together, longest first so that little is padding."""
        order = sorted(range(len(lengths)), key=lambda teacher: -lengths[teacher])
        for first in range(0, len(order), _MAX_ROWS):
            yield order[first : first + _MAX_ROWS]

    def chunk(self, prompts: Sequence[Tokens], max_tokens: int) -> "Chunk":
        return Chunk(self, prompts, spare_columns=max_tokens + 1)


class Chunk:
    """Teachers that run as one batch. `prompts` lack the shared start and come longest first.

    Prompts are padded on the left, so that a public token lands in one column for all. Their last
    token is held back and fed like a public one, which gives the logits for an empty prefix.
    """

    def __init__(self, start: SharedStart, prompts: Sequence[Tokens], spare_columns: int) -> None:
        self._start = start
        self.store: Store = {}
        self._fed: list[int] = []
        self._width = len(prompts[0]) - 1
        device = start.model.device
        padding = [len(prompts[0]) - len(prompt) for prompt in prompts]
        padded = [[0] * pad + list(prompt) for pad, prompt in zip(padding, prompts, strict=True)]
        tokens = torch.tensor(padded, device=device)
        self._held_back = tokens[:, -1:]
        columns = torch.arange(self._width + spare_columns, device=device)
        offsets = columns - torch.tensor(padding, device=device)[:, None]
        self._positions = torch.where(offsets < 0, -1, offsets + start.length)

        row = 0
        while row < len(prompts) and (length := self._width - padding[row]):
            rows = slice(row, row + max(1, _TOKENS_PER_PASS // length))
            self._feed(tokens[rows, padding[row] : -1], rows, padding[row], padding[row])
            row = rows.stop

    def logits(self, prefix: Tokens) -> Tensor:
        """Every teacher's logits after `prefix`, reusing what it shares with the last prefix."""
        wanted = [-1, *prefix]  # -1 stands for the held-back tokens
        kept = min(common_start(self._fed, wanted), len(prefix))
        tokens = torch.tensor(wanted[kept:], device=self._held_back.device)
        tokens = torch.where(tokens < 0, self._held_back, tokens)
        self._fed = wanted
        step = max(1, _TOKENS_PER_PASS // len(tokens))
        for first in range(0, tokens.shape[1], step):
            column = self._width + kept + first
            logits = self._feed(tokens[:, first : first + step], slice(None), 0, column)
        return logits

    def _feed(self, tokens: Tensor, rows: slice, first_used: int, column: int) -> Tensor:
        start, new = self._start, slice(column, column + tokens.shape[1])
        this_pass = _Pass(
            start.store, start.length, self.store, self._positions, rows, first_used, new
        )
        logits: Tensor = start.model(
            input_ids=tokens,
            position_ids=self._positions[rows, new].clamp(min=0),
            use_cache=False,
            logits_to_keep=1,
            hotpate_pass=this_pass,
        ).logits
        return logits[:, -1]
