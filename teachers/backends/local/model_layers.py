"""Runs a model's own code, but replaces each module whose rounding could depend on the batch."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.pytorch_utils import Conv1D

from .attention import Pass
from .linear import Linear
from .row_wise import row_wise

_IMPLEMENTATION = "hotpate"
_ACTIVATIONS = ("transformers.activations", "torch.nn.modules.activation")
_VECTOR = 128  # a multiple of any processor's unrolled vector
_ONE_THREAD = 16384  # the most elements that torch never shares among threads


class ModelLayers:
    """Modifies `model` in place."""

    def __init__(self, model: Any, context_length: int) -> None:
        AttentionInterface.register(_IMPLEMENTATION, _call_attend)
        model.set_attn_implementation(_IMPLEMENTATION)
        self._model = model.base_model
        for name, module in list(self._model.named_modules()):
            if (other := _replacement(module, context_length, model.device)) is not None:
                self._model.set_submodule(name, other)
        self.linears = [layer for layer in self._model.modules() if isinstance(layer, Linear)]

    def __call__(self, rows: Pass) -> Tensor:
        states: Tensor = self._model(
            input_ids=rows.tokens[:, None],
            position_ids=rows.positions[:, None],
            use_cache=False,
            hotpate_rows=rows,
        ).last_hidden_state
        return states[:, 0]


def _replacement(module: Any, context_length: int, device: torch.device) -> nn.Module | None:
    kind = type(module)
    if isinstance(module, nn.Linear):
        return Linear(module.weight, module.bias)
    if isinstance(module, Conv1D):
        return Linear(module.weight.T.contiguous(), module.bias)
    if kind.__name__.endswith("Norm"):
        return _Norm(module)
    if kind.__name__.endswith("RotaryEmbedding"):
        return RopeTable(module, context_length)
    if kind.__module__ in _ACTIVATIONS and device.type == "cpu":
        return _Activation(module)
    return None


def _call_attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    hotpate_rows: Pass,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    heads = torch.cat([query, key, value], dim=1)[:, :, 0].contiguous()
    output = hotpate_rows.attend(module.layer_idx, heads, key.shape[1], scaling, sliding_window)
    return output[:, None], None


class RopeTable(nn.Module):
    """Looks each position's rotation up, from a table that is computed once."""

    def __init__(self, rotary: nn.Module, context_length: int) -> None:
        super().__init__()
        self._rotary, self._length = rotary.forward, context_length
        self._tables: dict[Hashable, tuple[Tensor, ...]] = {}

    def forward(self, like: Tensor, position_ids: Tensor, *layer_type: str) -> tuple[Tensor, ...]:
        if layer_type not in self._tables:
            everywhere = torch.arange(self._length, device=like.device)[None]
            self._tables[layer_type] = self._rotary(like, everywhere, *layer_type)
        return tuple(table[0][position_ids] for table in self._tables[layer_type])


class _Norm(nn.Module):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self._norm, self._kind = norm.forward, type(norm).__qualname__

    def forward(self, rows: Tensor) -> Tensor:
        return row_wise(lambda tile: (self._norm(tile),), self._kind, rows.contiguous())[0]


class _Activation(nn.Module):
    """Pads its input to whole SIMD vectors, since torch rounds leftover elements differently."""

    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self._activation = activation.forward

    def forward(self, rows: Tensor) -> Tensor:
        padded = nn.functional.pad(rows.flatten(), (0, -rows.numel() % _VECTOR))
        result = torch.cat([self._activation(part) for part in padded.split(_ONE_THREAD)])
        return result[: rows.numel()].view(rows.shape)
