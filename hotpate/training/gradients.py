"""Each unit's own gradient. Every shape that it meets depends on that unit alone."""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import torch
from opacus.grad_sample import GradSampleModule

from hotpate.mechanisms.dp_sgd import Gradients
from hotpate.teachers.backends.local.loading import is_out_of_memory
from hotpate.teachers.errors import BackendError
from hotpate.training.adapters import trainable
from hotpate.training.examples import Example, losses

ROWS_ON_A_GPU = 16
_WIDTH_STEP = 8


def unit_gradients(model: Any, examples: Sequence[Example], rows: int) -> Iterator[Gradients]:
    """One unit at a time, or in batches that are filled up to so many `rows`."""
    parameters = trainable(model)
    if rows == 1:
        for example in examples:
            found = torch.autograd.grad(
                losses(model, [example]), parameters, materialize_grads=True
            )
            yield [gradient[None].contiguous() for gradient in found]
        return
    with _hooked(model):
        for width, alike in groupby(sorted(examples, key=_width), _width):
            waiting = list(alike)
            for first in range(0, len(waiting), rows):
                batch = waiting[first : first + rows]
                for parameter in parameters:
                    vars(parameter)["grad_sample"] = None
                losses(
                    model, batch + [Example([0], 1)] * (rows - len(batch)), width
                ).sum().backward()
                yield [vars(weights)["grad_sample"][: len(batch)] for weights in parameters]


def _width(example: Example) -> int:
    return -(-len(example.tokens) // _WIDTH_STEP) * _WIDTH_STEP


@contextmanager
def _hooked(model: Any) -> Iterator[None]:
    warnings.filterwarnings("ignore", "Full backward hook is firing")  # as opacus means it to
    for layer in model.modules():  # opacus passes over a layer that is not training
        layer.training = any(weights.requires_grad for weights in layer.parameters(recurse=False))
    wrapped = GradSampleModule(model, loss_reduction="sum")
    try:
        yield
    finally:
        wrapped.to_standard_module().eval().zero_grad()


def keeps_units_apart(model: Any, public_tokens: Sequence[int], rows: int) -> bool:
    """Whether a unit gets its own gradient, in the same bits alone and among others.

    opacus takes a layer's first dimension for the batch, which in a mixture of experts it is not.
    """
    # A narrower unit has a pass of its own. The others, of unequal lengths, fill the last one's.
    lengths = [3, *(_WIDTH_STEP + 1 + n % _WIDTH_STEP for n in range(rows))]
    examples = [Example(list(public_tokens[n : n + size]), 1) for n, size in enumerate(lengths)]

    def last(some: Sequence[Example], rows: int) -> torch.Tensor:
        (gradients,) = deque(unit_gradients(model, some, rows), maxlen=1)
        return torch.cat([gradient[-1].flatten() for gradient in gradients])

    try:
        with _without_zero_weights(model):
            alone = last(examples[-1:], rows)
            if not (alone.any() and torch.equal(alone, last(examples, rows))):
                return False
            if rows == 1:
                return True
            true = last(examples[-1:], 1)
    except (AttributeError, NotImplementedError, RuntimeError, TypeError) as error:
        if rows == 1 and is_out_of_memory(error):
            raise BackendError("out of memory; choose a smaller --model or --adapter") from error
        return False
    return bool((alone - true).norm() <= 0.1 * true.norm())


@contextmanager
def _without_zero_weights(model: Any) -> Iterator[None]:
    """Half of a new LoRA's weights are zero, which makes the other half's gradients zero."""
    zeros = [(weight, weight.data) for weight in trainable(model) if not weight.any()]
    random = torch.Generator().manual_seed(0)
    try:
        for weight, stored in zeros:
            weight.data = (0.01 * torch.randn(stored.shape, generator=random)).to(stored)
        yield
    finally:
        for weight, stored in zeros:
            weight.data = stored
