"""The statistics behind topics, and the overlap of words that chooses an aggregator."""

from types import SimpleNamespace

import numpy as np
import pytest

from hotpate.accounting.cost import gaussian_cost
from hotpate.mechanisms import topics
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.topics import nearest_anchors, noisy_means, ranked_anchors
from hotpate.planning.topics import merged_topics
from hotpate.stages.word_overlap import word_overlap
from hotpate.teachers.prompts.partition import Unit

ANCHORS = np.eye(12)
FREE = SimpleNamespace(charge=id)


class Spy(Noise):
    """It is the account too, and keeps each exact value with its σ and the charges before it."""

    def __init__(self):
        super().__init__(0)
        self.charges, self.draws = [], []

    def charge(self, cost):
        self.charges.append(cost)

    def add_gaussian(self, counts, sigma):
        self.draws.append((counts, sigma, list(self.charges)))
        return np.zeros(len(counts))


def kinds(sizes, seed=0):
    """Vectors near the anchors, all with a large part in common."""
    kind = np.repeat(np.arange(len(sizes)), sizes)
    scatter = np.random.default_rng(seed).normal(0, 0.1, (len(kind), len(ANCHORS)))
    return kind, ANCHORS[kind] + 2 * ANCHORS[-1] + scatter


def kept_anchors(groups, sizes, sigmas, account, noise, wanted):
    """The first group's, and which of them each of its units is nearest to."""
    means = noisy_means(groups, sizes, sigmas[0], account, noise)
    places = [nearest_anchors(*pair, ANCHORS) for pair in zip(groups, means, strict=True)]
    kept = ranked_anchors(places, len(ANCHORS), sigmas[1], account, noise)[0][:wanted]
    return kept, nearest_anchors(groups[0], means[0], ANCHORS[kept])


def test_kinds_part_despite_what_they_share_and_a_minority_keeps_its_own():
    kind, vectors = kinds([1000, 900, 100])
    _, places = kept_anchors([vectors], [2000], (10.4, 8), FREE, Noise(0), 3)  # as at ε = 4
    assert np.mean(places == kind) > 0.99


def assert_one_unit_is_paid_for(extra):
    vectors, spies, found = kinds([30, 20])[1], (Spy(), Spy()), []
    for spy, rows in zip(spies, (vectors, np.vstack([vectors, extra])), strict=True):
        found.append(kept_anchors([rows, vectors[:0]], [50, 0], (3.0, 0.01), spy, spy, 2)[1])
    (before, sigma, charged), (after, *_) = (spy.draws[0] for spy in spies)
    assert np.linalg.norm(after - before) <= 1
    assert charged == [gaussian_cost(sigma, 1)]
    assert spies[0].charges == [gaussian_cost(3.0, 1), gaussian_cost(0.01, 1)]
    assert found[0] == found[1][:-1]


@pytest.mark.parametrize("value", [1.0, 1e20, np.nan, np.inf])
def test_one_unit_moves_the_sums_by_1_and_no_other_unit_at_all(value):
    assert_one_unit_is_paid_for(np.full(len(ANCHORS), value))


def test_vectors_of_any_length_fail_that_check(monkeypatch):
    monkeypatch.setattr(topics, "directions", np.asarray)
    with pytest.raises(AssertionError):
        assert_one_unit_is_paid_for(np.ones(len(ANCHORS)))


def test_an_anchor_with_no_units_can_be_kept():
    vectors, noise = kinds([2])[1], Noise(0)
    kept = {kept_anchors([vectors], [2], (0.01, 20), FREE, noise, 1)[0][0] for _ in range(99)}
    assert kept == set(range(len(ANCHORS)))


def test_small_topics_join_their_nearest():
    anchors = np.array([[1, 0], [0, 1], [0.1, 0.9], [0.9, 0.1]])
    assert merged_topics(anchors, [50, 45, 10, -3], lambda size: size >= 40) == [[0, 3], [1, 2]]
    assert len(merged_topics(anchors, [1, 1, 1, 1], lambda size: size >= 40)) == 1


@pytest.mark.parametrize("extra", ["", "card lost", "card " * 9000, "другие слова здесь", "a b"])
def test_one_text_moves_the_overlap_by_1_at_most(extra):
    units, more = [Unit(str(n), ("card lost",)) for n in range(5)], [Unit("new", (extra,))]
    before, *others = (
        word_overlap({"a": first, "b": second})
        for first, second in ((units, []), (units + more, []), (units, more))
    )
    assert all(abs(after - before) <= 1 for after in others)
    assert before == pytest.approx(5)
