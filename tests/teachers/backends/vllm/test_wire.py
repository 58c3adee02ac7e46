import numpy as np
import pytest

from hotpate.teachers.backends.protocol import Draw
from hotpate.teachers.backends.vllm import wire


def arguments_of(mask, uniform=0.5):
    return wire.draw_arguments(Draw(None, [], 1, mask, 0, uniform))


@pytest.mark.parametrize("share", [0, 0.01, 0.5])
def test_a_mask_comes_through_its_runs_unchanged(share):
    odds = [1 - share, share / 2, share / 2]
    mask = np.random.default_rng(0).choice([0, -10, -np.inf], 5000, p=odds)
    assert np.array_equal(wire.decode_bias(arguments_of(mask)), mask)


def test_draws_share_a_key_only_if_they_share_a_mask():
    masks = [np.where(np.arange(9) < end, 0, -np.inf) for end in (4, 4, 5)]
    keys = [arguments_of(mask, at / 3)[wire.KEY] for at, mask in enumerate(masks)]
    assert keys[0] == keys[1] != keys[2]


def test_runs_longer_than_any_vocabulary_are_refused():
    arguments = arguments_of(np.zeros(9)) | {wire.RUNS: wire.encoded(np.array([2**31]), "<u4")}
    with pytest.raises(ValueError, match="longer than any vocabulary"):
        wire.decode_bias(arguments)
