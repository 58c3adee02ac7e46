"""The reductions, in a CPU's kernels and in torch, against their definitions in NumPy."""

import numpy as np
import pytest
import torch

from hotpate.teachers.backends.local.votes import cast_votes, clipped_sum
from hotpate.teachers.backends.reductions import (
    NO_VOTE,
    ClippedSum,
    Vote,
    log_softmax,
    max_logit_gap,
    passes_min_p,
)


@pytest.fixture(autouse=True, params=["kernels", "torch"])
def code(request):
    if request.param == "torch":
        request.getfixturevalue("as_on_a_gpu")


def normal(*shape):
    return 3 * np.random.default_rng(shape).standard_normal(shape, np.float32)


def votes(logits, bias, min_p):
    return cast_votes(torch.tensor(logits), Vote(0.5, bias, min_p), torch.tensor(bias)).tolist()


def summed(logits, baseline, clip=2.1):
    reduction = ClippedSum(0.5, baseline, 1.5, clip)
    return clipped_sum(torch.tensor(logits), reduction, torch.tensor(baseline)).numpy()


@pytest.mark.parametrize("min_p", [0, 0.05, 1])
@pytest.mark.parametrize("size", [5, 128, 2100])
@pytest.mark.parametrize("offset", [0, -50])
def test_a_vote_is_the_top_score_that_passes_min_p(size, min_p, offset):
    logits, bias = normal(40, size) + offset, normal(size)
    bias[: size // 2] = -np.inf
    is_kept = passes_min_p(logits, bias, max_logit_gap(min_p))
    expected = np.where(is_kept, 0.5 * logits + bias, -np.inf).argmax(axis=1)
    assert votes(logits, bias, min_p) == expected.tolist()


@pytest.mark.parametrize("size", [5, 128, 2100])
def test_a_sum_adds_each_row_s_clipped_scores(size):
    logits, baseline = normal(40, size), log_softmax(normal(size), 0.5)
    logits[0, :2], baseline[1:3] = -np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        scores = np.nan_to_num(1.5 * (log_softmax(logits.astype(float), 0.5) - baseline))
    expected = scores.clip(-2.1, 2.1).sum(axis=0)
    np.testing.assert_allclose(summed(logits, baseline), expected, atol=2e-4)


def test_a_score_is_clipped_in_float64():
    assert np.float32(0.1).item() > 0.1
    assert np.abs(summed(normal(1, 700), normal(700), clip=0.1)).max() == 0.1


@pytest.mark.parametrize("min_p", [0, 0.05])
@pytest.mark.parametrize("place", [3, 699, slice(None)])
@pytest.mark.parametrize("broken", [np.nan, -np.nan, np.inf])
def test_a_broken_teacher_has_no_say_and_moves_no_other(broken, place, min_p):
    logits, bias = normal(3, 700), normal(700)
    expected = [*votes(logits[:1], bias, min_p), NO_VOTE, NO_VOTE]
    logits[1, place], logits[2] = broken, -np.inf
    assert votes(logits, bias, min_p) == expected
    assert np.array_equal(summed(logits, bias), summed(logits[:1], bias))
