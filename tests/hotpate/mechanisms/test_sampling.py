import numpy as np
import pytest
import torch
from backend_contract import vote, votes_of
from models import clinic_messages, tiny_model
from scipy.stats import chisquare

from hotpate.config.settings import Settings
from hotpate.decoding.model import load_language_model, templates_by_label
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.sampling import shared_gumbel, with_randomness
from hotpate.teachers.backends.local.backend import TransformersBackend
from hotpate.teachers.backends.protocol import Request
from hotpate.teachers.backends.reductions import Vote
from hotpate.teachers.prompts.partition import Unit, teachers_of

DRAWS = 4000


def coordinated(ensemble, prefix, scale, bias, gumbel, noise):
    return Request(
        ensemble, prefix, with_randomness(Vote(scale, bias), "coordinated", gumbel, noise)
    )


def independent(ensemble, prefix, scale, bias, gumbel, noise):
    return Request(
        ensemble, prefix, with_randomness(Vote(scale, bias), "independent", gumbel, noise)
    )


def teachers_with(distributions):
    """A real ensemble, on a model whose output layer is set to give these distributions."""
    count, size = np.shape(distributions)
    model = tiny_model("llama", vocab_size=size)
    logits = torch.tensor(distributions).float().log()
    backend = TransformersBackend(model)
    backend._path.logits = lambda states: logits.repeat(len(states) // count, 1).split(2, dim=1)
    return backend, backend.load([[1]] * count, [], 1)


def drawn(sampler, distributions, scale=1.0):
    # Independent copies of a teacher each make a draw, so fewer requests are needed.
    copies, (count, size) = 20 if sampler is independent else 1, np.shape(distributions)
    (backend, ensemble), noise = teachers_with(np.tile(distributions, (copies, 1))), Noise(0)
    gumbels = (shared_gumbel(7, 0, attempt, size) for attempt in range(DRAWS // copies))
    queries = [sampler(ensemble, [], scale, np.zeros(size), g, noise) for g in gumbels]
    return np.reshape(votes_of(backend, queries), (DRAWS, count))


def fit(votes, distribution):
    return chisquare(np.bincount(votes, minlength=len(distribution)), DRAWS * distribution).pvalue


def agreement(p, q):
    both = [j for j in range(len(p)) if p[j] and q[j]]
    return sum(1 / np.maximum(np.divide(p, p[j]), np.divide(q, q[j])).sum() for j in both)


def gumbel_30_percent_small(ensemble, prefix, scale, mask, gumbel, noise):
    return coordinated(ensemble, prefix, scale, mask, 0.7 * gumbel, noise)


@pytest.mark.parametrize("scale", [1, 1 / 0.7])
@pytest.mark.parametrize(
    ("sampler", "is_sound"),
    [(coordinated, True), (independent, True), (gumbel_30_percent_small, False)],
)
def test_votes_follow_each_teacher_s_distribution(sampler, is_sound, scale):
    distributions = np.array([[0.5, 0.3, 0.15, 0.05], [0.1, 0.2, 0.3, 0.4]])
    votes = drawn(sampler, distributions, scale)
    for teacher, tempered in enumerate(distributions**scale):
        assert (fit(votes[:, teacher], tempered / tempered.sum()) > 0.001) == is_sound


def test_the_agreement_formula_on_its_worked_example():
    assert agreement([0.5, 0.5], [0.25, 0.75]) == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("p", "q"),
    [
        ([0.5, 0.5], [0.25, 0.75]),
        ([0.1] * 10, [0.1] * 10),
        ([0.4, 0.3, 0.3, 0], [0, 0.2, 0.5, 0.3]),
    ],
)
def test_coordinated_teachers_agree_as_the_formula_says_and_independent_ones_do_not(p, q):
    hot, cold = (drawn(sampler, [p, q]) for sampler in (coordinated, independent))
    distance = np.abs(np.subtract(p, q)).sum() / 2
    assert agreement(p, q) >= (1 - distance) / (1 + distance) - 1e-9
    assert np.mean(hot[:, 0] == hot[:, 1]) == pytest.approx(agreement(p, q), abs=0.025)
    assert np.mean(cold[:, 0] == cold[:, 1]) == pytest.approx(np.dot(p, q), abs=0.025)


def test_the_shared_vector_is_fresh_for_each_seed_cohort_and_attempt():
    keys = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0), (0, 0, 0)]
    assert len({shared_gumbel(*key, 1)[0] for key in keys}) == 4


@pytest.fixture(scope="module")
def model(tiny_folder):
    settings = Settings.of(epsilon=1, describe="Messages", model=tiny_folder, device="cpu")
    return load_language_model(settings, templates_by_label(settings))


def sliced(units, key, layout, teachers):
    return [tuple(unit.identity for unit in units[at::teachers]) for at in range(teachers)]


def largest_change(model, layout, split):
    """The most that removing one unit changes a histogram of the model's votes, in L1."""
    texts = [*clinic_messages("sleep")[:4], *clinic_messages("refill")[:4], "x" + " long" * 30]
    units = [Unit(text, (text,)) for text in texts]
    prompts, size = model.prompts[None], model.vocabulary.size

    def histograms(members):
        teachers = [prompts.prompt(texts) for texts in split(members, b"k" * 32, layout, 5)]
        ensemble = model.backend.load(teachers, prompts.shared, 2)
        queries = [
            vote(ensemble, prefix, 1.4, shared_gumbel(7, 0, attempt, size))
            for prefix in ([], [339], [339, 137])
            for attempt in range(15)
        ]
        return np.array([histogram.counts for histogram in model.backend.reduce(queries)])

    whole = histograms(units)
    neighbours = (units[:at] + units[at + 1 :] for at in (0, 5, 8))
    return max(np.abs(whole - histograms(rest)).sum(axis=1).max() for rest in neighbours)


@pytest.mark.parametrize(("layout", "one_vote"), [("solo", 1), ("pooled", 2)])
def test_one_unit_changes_at_most_one_vote(model, layout, one_vote):
    assert largest_change(model, layout, teachers_of) == one_vote


def test_a_sliced_partition_changes_more_votes(model):
    assert largest_change(model, "pooled", sliced) > 2
