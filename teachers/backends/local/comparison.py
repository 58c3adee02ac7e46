"""The start-up test that an engine must pass to be called batch-invariant.

It compares the logits' bits on made-up prompts. That can refute invariance but cannot prove it, so
each engine also checks its own configuration.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain

import numpy as np

from ...prompts.tokens import ModelInfo

SHARED = (0, 1)  # every made-up prompt starts with these tokens
PREFIXES = ((), (2,))  # the prompts are read, and then take one step of decoding
# For an engine that caches blocks of up to 128 tokens. The first prompt ends with a block, so its
# next token is computed by itself, as in decoding, even where the whole prompt is sent again.
LENGTHS_FOR_BLOCKS = (128, *range(3, 40, 2), 139, 33, 6)

# Runs prompts together and for each of `PREFIXES` in turn, with nothing cached from another call.
# The result has a digest of the bits for each prefix and prompt, or None where a request failed.
Run = Callable[[list[list[int]]], Sequence[Sequence[Hashable]]]


def gives_same_bits(runs: Sequence[Run], model: ModelInfo, lengths: Sequence[int]) -> bool:
    """Whether prompts of these `lengths` get the same bits alone, among a few and among all.

    `runs` are all the ways in which one teacher might be run, and must agree with each other too.
    """
    prompts = _made_up_prompts(model, lengths)
    expected: dict[int, tuple[Hashable, ...]] = {}
    everyone = range(len(prompts))
    for run in runs:
        for batch in (everyone, everyone[:1], everyone[-3:]):
            by_prompt = zip(*run([prompts[index] for index in batch]), strict=True)
            for index, digests in zip(batch, by_prompt, strict=True):
                if None in digests or expected.setdefault(index, digests) != digests:
                    return False
    # An engine that answers every prompt alike has shown nothing.
    return len(set(chain.from_iterable(expected.values()))) > 1


def _made_up_prompts(model: ModelInfo, lengths: Sequence[int]) -> list[list[int]]:
    random, longest = np.random.default_rng(0), model.context_length - len(PREFIXES[-1])
    counts = (max(1, min(length, longest) - len(SHARED)) for length in lengths)
    return [[*SHARED, *random.integers(model.vocabulary_size, size=n).tolist()] for n in counts]
