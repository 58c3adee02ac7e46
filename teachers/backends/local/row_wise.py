"""Makes a library's kernel give each row the same bits, whatever other rows it is given.

A kernel picks its order of summation from the shapes of its inputs, never from their values. So
each batch size is tested once, on random values, against a fixed batch size, the tile. If the bits
differ, a batch of that size is run in whole tiles. If even a tile's rows depend on their position,
rows are run one by one.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., tuple[Tensor, ...]]  # each argument and each result has a row for each row

_CPU_TILE, _DEVICE_TILE = 16, 512
_LEAST_ROWS_TRIED = 32
_agrees: dict[Hashable, bool] = {}


def row_wise(kernel: Kernel, shapes: Hashable, *inputs: Tensor) -> tuple[Tensor, ...]:
    """`kernel(*inputs)`, batch-invariant. Kernels with equal `shapes` share their test results."""
    count = len(inputs[0])
    tile = _CPU_TILE if inputs[0].is_cpu else _DEVICE_TILE
    if not _matches_tile(kernel, shapes, inputs, tile, tile):
        tile = 1
    if not count or _matches_tile(kernel, shapes, inputs, count, tile):
        return kernel(*inputs)
    parts = []
    for first in range(0, count, tile):
        rows = torch.arange(first, first + tile, device=inputs[0].device).clamp_(max=count - 1)
        parts.append(kernel(*(tensor[rows] for tensor in inputs)))
    return tuple(torch.cat(outputs)[:count] for outputs in zip(*parts, strict=True))


def _matches_tile(
    kernel: Kernel, shapes: Hashable, inputs: Sequence[Tensor], count: int, tile: int
) -> bool:
    like = inputs[0]
    key = (shapes, like.shape[1:], like.dtype, like.device, torch.get_num_threads(), count, tile)
    if key not in _agrees:
        random = torch.Generator().manual_seed(0)
        # Two orders of summation often give one row the same bits, so test small batches
        # repeatedly.
        trials = 1 if count >= tile >= _CPU_TILE else -(-_LEAST_ROWS_TRIED // min(count, tile))
        _agrees[key] = all(_agrees_once(kernel, inputs, count, tile, random) for _ in range(trials))
    return _agrees[key]


def _agrees_once(
    kernel: Kernel, inputs: Sequence[Tensor], count: int, tile: int, random: torch.Generator
) -> bool:
    trial = [
        torch.randn((tile, *tensor.shape[1:]), generator=random).to(tensor)
        if tensor.is_floating_point()
        else tensor.new_zeros((tile, *tensor.shape[1:]))
        for tensor in inputs
    ]
    places = (torch.randperm(max(count, tile), generator=random) % tile)[:count].to(
        inputs[0].device
    )
    pairs = zip(kernel(*(tensor[places] for tensor in trial)), kernel(*trial), strict=True)
    return all(torch.equal(found, expected[places]) for found, expected in pairs)


def is_reduced_precision(device: torch.device) -> bool:
    """Whether float32 products may run in TF32 or bfloat16, however that was switched on."""
    if device.type == "cuda":
        overrides = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
        if any(os.environ.get(name, "0") != "0" for name in overrides):
            return True
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision not in ("ieee", "none")
