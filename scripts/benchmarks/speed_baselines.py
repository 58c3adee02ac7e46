"""What speed.py compares with. Each holds a plain transformers model in float32."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache

_ROWS = 32  # a batch's tensors then stay small enough to be quick on a CPU

Prompts = Sequence[Sequence[int]]


def timed(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def _padded(prompts: Prompts, device: torch.device) -> tuple[Tensor, Tensor]:
    width = max(map(len, prompts))
    tokens = torch.tensor([[-1] * (width - len(p)) + list(p) for p in prompts], device=device)
    return tokens.clamp(min=0), (tokens >= 0).long()


def _forward(model: Any, tokens: Tensor, mask: Tensor, **options: Any) -> Tensor:
    positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
    output = model(tokens, attention_mask=mask, position_ids=positions, logits_to_keep=1, **options)
    logits: Tensor = output.logits[:, -1]
    return logits


def recompute(model: Any, prompts: Prompts) -> None:
    """One token: every prompt goes through the model again."""
    ordered = sorted(prompts, key=len)
    for first in range(0, len(ordered), _ROWS):
        _forward(model, *_padded(ordered[first : first + _ROWS], model.device), use_cache=False)


class Cached:
    """Batches of like length, with the cache filled once and cropped between records."""

    def __init__(self, model: Any) -> None:
        self._model, self._fed = model, 0
        self._batches: list[tuple[DynamicCache, Tensor]] = []

    def fill(self, prompts: Prompts) -> None:
        model, ordered = self._model, sorted(prompts, key=len)
        rows = _ROWS if model.device.type == "cpu" else 16 * _ROWS
        for first in range(0, len(ordered), rows):
            tokens, mask = _padded(ordered[first : first + rows], model.device)
            cache = DynamicCache(config=model.config)
            _forward(model, tokens, mask, cache=cache)
            self._batches.append((cache, mask))

    def step(self, token: int) -> None:
        self._fed += 1
        for cache, mask in self._batches:
            longer = nn.functional.pad(mask, (0, self._fed), value=1)
            tokens = mask.new_full((len(mask), 1), token)
            logits = _forward(self._model, tokens, longer, cache=cache)
            (logits + torch.rand_like(logits[0])).argmax(dim=1)

    def crop(self) -> None:
        for cache, _ in self._batches:
            cache.crop(-self._fed)
        self._fed = 0


def _linear_weights(model: Any) -> list[Tensor]:
    return [module.weight for module in model.modules() if isinstance(module, nn.Linear)]


class Floor:
    """The model's matrix products alone. On a CPU they are oneDNN's, as the engine's are."""

    def __init__(self, model: Any, rows: int) -> None:
        weights = _linear_weights(model)
        inputs = {w.shape[1]: w.new_empty(rows, w.shape[1]).normal_() for w in weights}
        self._is_packed = weights[0].is_cpu and torch.backends.mkldnn.is_available()
        pack: Any = torch.ops.mkldnn._reorder_linear_weight if self._is_packed else lambda w, _: w
        self._pairs = [(inputs[w.shape[1]], pack(w.detach(), rows)) for w in weights]

    def step(self) -> None:
        for rows, weight in self._pairs:
            if self._is_packed:
                torch.ops.mkldnn._linear_pointwise(rows, weight, None, "none", [], "")
            else:
                nn.functional.linear(rows, weight)


class Int8Floor:
    """The same products on the processor's integer instructions, without quantizing."""

    def __init__(self, model: Any, rows: int) -> None:
        self._calls = []
        for shape in (weight.shape for weight in _linear_weights(model)):
            weight = torch.randint(-63, 64, shape, dtype=torch.int8)
            packed = torch.ops.onednn.qlinear_prepack(weight, [rows, shape[1]])
            scales, zeros = torch.ones(shape[0]), torch.zeros(shape[0], dtype=torch.int64)
            inputs = torch.randint(256, (rows, shape[1]), dtype=torch.uint8)
            self._calls.append((inputs, 1.0, 128, packed, scales, zeros))

    def step(self) -> None:
        for call in self._calls:
            torch.ops.onednn.qlinear_pointwise(*call, None, 1.0, 0, torch.float32, "none", [], "")
