import numpy as np
import pytest
from scipy.stats import chisquare

from hotpate.tools.curves import draws
from hotpate.tools.curves.ensemble import Ensemble
from hotpate.tools.curves.thresholds import Histograms

SHAPES = {
    "zipf": 1 / np.arange(1, 901),
    "uniform": np.ones(900),
    "just past the depth": np.arange(900) < 45,
    "sparse": np.arange(900) < 3,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_truncated_search_gives_the_full_argmax(shape):
    rng = np.random.default_rng(0)
    weights = np.exp(rng.gumbel(size=(500, 900))).astype(np.float32)
    shared = draws.SharedDraws(weights)
    for _ in range(10):
        probs = rng.permutation(SHAPES[shape] * rng.uniform(0.9, 1, 900)).astype(np.float32)
        assert shared.votes(probs).tolist() == (probs * weights).argmax(axis=1).tolist()


@pytest.mark.parametrize("sampler", draws.SAMPLERS)
def test_votes_follow_the_teacher_over_several_passes(sampler):
    probs = np.array([0.5, 0.0, 0.3, 0.2])
    drawn = draws.draw_votes(
        Ensemble.of([probs] * 2, None), 0, 3000, 0, lambda: None, weights_at_once=2800
    )
    votes = drawn.votes[sampler]
    counts = np.bincount(votes[:, 0], minlength=4)
    assert counts[1] == 0
    assert chisquare(counts[probs > 0], 3000 * probs[probs > 0]).pvalue > 0.001
    agreement = 1 if sampler == draws.HOT else 0.38
    assert (votes[:, 0] == votes[:, 1]).mean() == pytest.approx(agreement, abs=0.03)
    np.testing.assert_allclose(drawn.mean, probs)


def test_histograms_by_hand():
    found = Histograms(np.array([[0, 0, 0, 1], [2, 2, 1, 1], [0, 0, 0, 0]]), 3, [1, 2, 4, 5])
    assert found.coverage.tolist() == [[1, 1, 1], [0.75, 1, 1], [0, 0, 1], [0, 0, 0]]
    assert (found.top.tolist(), found.margin.tolist()) == ([3, 2, 4], [2, 0, 4])
    assert found.highest.tolist() == [4, 2, 2]
    assert found.support_variance(2) == 4  # the second draw alone brings two tokens
