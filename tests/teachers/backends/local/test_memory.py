"""What the local backend keeps in memory, and what it computes again."""

from weakref import WeakSet

import numpy as np
import pytest
from backend_contract import vote, votes_of
from models import tiny_model

from hotpate.teachers.backends.local import fast_path, layers
from hotpate.teachers.backends.local.backend import TransformersBackend

SHARED = [3, 1, 4]


def prompts(units):
    """A unit's prompt has ten tokens of its own."""
    return [[*SHARED, *np.random.default_rng(unit).integers(1, 200, 10).tolist()] for unit in units]


def with_room_for(tokens):
    """A backend whose memory limit is the cache of so many `tokens`, and that limit.

    The shared start has its own room besides.
    """
    start = TransformersBackend(tiny_model("llama")).load([], SHARED, 1).start
    limit = start.nbytes + start.teacher_bytes(tokens)
    return TransformersBackend(tiny_model("llama"), limit), limit


def step(backend, ensembles, prefix=()):
    requests = [vote(ensemble, prefix, 1, np.zeros(200)) for ensemble in ensembles]
    return [votes.tolist() for votes in votes_of(backend, requests)]


def fed(backend):
    """A list that gets the number of tokens in each later pass."""
    counts = []
    backend._path._layers._embed.register_forward_hook(lambda _, x, y: counts.append(len(y)))
    return counts


@pytest.fixture
def peaks(monkeypatch):
    """After each pass, the bytes in all chunks' caches."""

    def chunk(self, *arguments):
        honest_chunk(self, *arguments)
        chunks.add(self)

    def run(self, rows):
        states = honest_run(self, rows)
        found.append(sum(layer.nbytes for chunk in chunks for layer in chunk.cache.values()))
        return states

    found, chunks = [], WeakSet()
    honest_chunk, honest_run = fast_path.Chunk.__init__, layers.MergedLayers.__call__
    monkeypatch.setattr(fast_path.Chunk, "__init__", chunk)
    monkeypatch.setattr(layers.MergedLayers, "__call__", run)
    return found


def test_the_limit_bounds_all_ensembles_together(peaks):
    def write(backend):
        public, found = backend.load(prompts([99]), SHARED, 20), []
        ensembles = [backend.load(prompts(range(n, n + 8)), SHARED, 20) for n in range(4)]
        for length in range(0, 20, 4):
            backend.log_probabilities([(public, range(length))], 1)
            found += step(backend, ensembles[length % 3 :], range(length))
        return found

    backend, limit = with_room_for(400)  # enough for any one of the ensembles
    assert backend.is_batch_invariant
    peaks.clear()
    with pytest.warns(UserWarning, match="--memory-limit"):
        found = write(backend)
    assert limit / 2 < max(peaks) <= limit
    assert write(TransformersBackend(tiny_model("llama"))) == found
    assert max(peaks) > 2 * limit


@pytest.mark.filterwarnings("error")
def test_the_ensemble_that_has_been_idle_longest_gives_way():
    backend, _ = with_room_for(300)
    old, recent, new = (backend.load(prompts(range(n, n + 8)), SHARED, 4) for n in (0, 8, 16))
    for ensemble in (recent, old, recent, new):
        step(backend, [ensemble])
    counts = fed(backend)
    step(backend, [recent, new])
    assert not counts
    step(backend, [old])
    assert counts


@pytest.mark.filterwarnings("ignore:some teachers' caches")
def test_no_private_ensemble_changes_what_is_computed_for_a_public_one():
    def public_passes(teachers):
        backend, _ = with_room_for(300)
        public = [backend.load(prompts([unit]), SHARED, 30) for unit in (0, 1)]
        private, counts, found = (
            backend.load(prompts(range(teachers)), SHARED, 30),
            fed(backend),
            [],
        )
        for length in range(30):
            step(backend, [private], range(length))
            counts.clear()
            backend.log_probabilities([(public[length % 2], range(length))], 1)
            found += counts
        return found

    assert public_passes(0) == public_passes(12)


def tokens_to_load(backend, samples):
    """For each sample of units, the prompts' tokens that go through the model."""
    _ = backend.is_batch_invariant, backend.load([], SHARED, 4)
    counts, found = fed(backend), []
    for units in samples:
        counts.clear()
        step(backend, [backend.load(prompts(units), SHARED, 4)])
        found.append(sum(counts) - len(units))
    return found


WARMING = [[98], [98]]  # shows that prompts come back


def test_a_prompt_that_comes_back_is_not_computed_again():
    backend = TransformersBackend(tiny_model("llama"))
    assert tokens_to_load(backend, [*WARMING, [0, 1], [1, 2], [2, 0, 1]])[2:] == [18, 9, 0]
    counts = fed(backend)
    step(backend, [backend.load([[7, *prompts([0])[0][1:]]], [7, *SHARED[1:]], 4)])
    assert sum(counts) == 3 + 10, "it is another prompt after another start"
    counts.clear()
    backend.log_probabilities([(backend.load(prompts([0]), SHARED, 4), [])], 1)
    assert sum(counts) == 10, "a public prompt takes nothing from a private one"
    backend.close()
    assert not backend._memory.prompts.nbytes


def test_nothing_is_kept_of_cohorts_that_share_no_prompts():
    backend = TransformersBackend(tiny_model("llama"))
    tokens_to_load(backend, [[0, 0, 1], [2, 3], [4, 5]])
    assert not backend._memory.prompts.nbytes


def test_nothing_is_kept_where_a_prompt_s_bits_could_depend_on_its_batch(monkeypatch):
    monkeypatch.setattr(TransformersBackend, "is_batch_invariant", False)
    assert tokens_to_load(TransformersBackend(tiny_model("llama")), [[0]] * 5) == [9] * 5


def test_without_a_limit_from_the_user_kept_prompts_take_half_of_the_usual_one(monkeypatch):
    def kept_bytes():
        backend = TransformersBackend(tiny_model("llama"), max_tokens=6400)
        tokens_to_load(backend, [*WARMING, [0, 1, 2, 3]])
        return backend._memory.prompts.nbytes

    usual = kept_bytes()
    monkeypatch.setattr("hotpate.teachers.backends.local.loading._MOST_MAIN_MEMORY", usual)
    assert 0 < kept_bytes() <= usual / 2


def test_the_prompt_that_was_used_longest_ago_goes_first():
    backend, _ = with_room_for(15 + 3 * 9)  # one teacher and three prompts
    samples = [[unit] for unit in (0, 1, 2, 0, 3, 0, 2, 1)]
    assert tokens_to_load(backend, WARMING + samples)[2:] == [9, 9, 9, 0, 9, 0, 0, 9]


@pytest.mark.filterwarnings("error")
def test_kept_prompts_give_way_to_live_ensembles():
    backend, limit = with_room_for(300)
    tokens_to_load(backend, [range(n, n + 4) for n in range(0, 40, 2)])
    assert backend._memory.prompts.nbytes > limit / 2
    step(backend, [large := backend.load(prompts(range(50, 68)), SHARED, 4)])
    assert 0.8 * limit <= large.nbytes <= limit - backend._memory.prompts.nbytes


@pytest.mark.filterwarnings("error")
def test_idle_starts_give_way_to_live_ensembles():
    backend, _ = with_room_for(300)
    starts = WeakSet(backend.load([], [label], 4).start for label in range(9))
    assert len(starts) > 2
    step(backend, [backend.load(prompts(range(20)), SHARED, 4)])
    assert not starts


def test_every_label_s_start_is_kept_while_there_is_room():
    def tokens_for_starts(backend):
        counts = fed(backend)
        for label in [*range(77)] * 2:
            backend.load([], [label, 1], 4)
        return sum(counts)

    assert tokens_for_starts(TransformersBackend(tiny_model("llama"))) == 77 * 2
    assert tokens_for_starts(with_room_for(100)[0]) == 77 * 2 * 2
