"""Llama's layers on a CPU: four matrix products each, with compiled kernels between them."""

from typing import Any, Protocol

import torch
from torch import Tensor

from . import kernels
from .attention import Pass, uses_kernels
from .linear import Linear
from .model_layers import RopeTable

_ARCHITECTURES = frozenset({"llama", "mistral", "qwen2"})


class Layers(Protocol):
    linears: list[Linear]

    def __call__(self, rows: Pass) -> Tensor:
        """The states that the output layer reads."""


def can_merge(model: Any) -> bool:
    is_plain = model.config.model_type in _ARCHITECTURES and model.config.hidden_act == "silu"
    return is_plain and model.dtype == torch.float32 and uses_kernels(model.device)


def _merged(linears: list[Any], norm: Any = None) -> Linear:
    """One product for layers that read the same input, with a norm's weights folded in."""
    weight = torch.cat([linear.weight for linear in linears])
    has_bias = linears[0].bias is not None
    bias = torch.cat([linear.bias for linear in linears]) if has_bias else None
    return Linear(weight if norm is None else weight.mul_(norm.weight), bias)


class _Block:
    def __init__(self, layer: Any, config: Any) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        self.scale = attention.scaling
        holder = config if config.model_type == "mistral" else attention
        self.window = getattr(holder, "sliding_window", None)
        projections = [attention.q_proj, attention.k_proj, attention.v_proj]
        self.qkv_proj = _merged(projections, layer.input_layernorm)
        self.o_proj = _merged([attention.o_proj])
        self.gate_up_proj = _merged([mlp.gate_proj, mlp.up_proj], layer.post_attention_layernorm)
        self.down_proj = _merged([mlp.down_proj])


class MergedLayers:
    """Moves the weights out of `model`, which cannot be used afterwards."""

    def __init__(self, model: Any, context_length: int) -> None:
        base, config = model.base_model, model.config
        self._embed = base.embed_tokens
        self._last_weights: Tensor = base.norm.weight.detach()
        self._rope = RopeTable(base.rotary_emb, context_length)
        self._epsilon, self._key_heads = float(config.rms_norm_eps), config.num_key_value_heads
        self._rotated_heads = config.num_attention_heads + self._key_heads
        self._blocks = []
        while base.layers:  # one at a time, so that the weights are never held twice
            self._blocks.append(_Block(base.layers.pop(0), config))
        parts = (part for block in self._blocks for part in vars(block).values())
        self.linears = [part for part in parts if isinstance(part, Linear)]

    def __call__(self, rows: Pass) -> Tensor:
        update = self._embed(rows.tokens)
        states, normed = torch.zeros_like(update), torch.empty_like(update)
        cos, sin = (table[0].numpy() for table in self._rope(update, rows.positions[None]))

        def add_and_normalise(update: Tensor) -> Tensor:
            kernels.add_and_normalise(states.numpy(), update.numpy(), self._epsilon, normed.numpy())
            return normed

        for number, block in enumerate(self._blocks):
            heads = block.qkv_proj(add_and_normalise(update))
            heads = heads.unflatten(1, (self._rotated_heads + self._key_heads, -1))
            kernels.apply_rope(heads.numpy(), self._rotated_heads, cos, sin)
            attended = rows.attend(number, heads, self._key_heads, block.scale, block.window)
            update = block.o_proj(attended.flatten(1))
            gate_and_up = block.gate_up_proj(add_and_normalise(update)).unflatten(1, (2, -1))
            hidden = torch.empty(len(states), gate_and_up.shape[2])
            kernels.swiglu(gate_and_up.numpy(), hidden.numpy())
            update = block.down_proj(hidden)
        return add_and_normalise(update) * self._last_weights
