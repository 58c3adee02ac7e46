"""A teacher's logits, as bits, while everything around it changes."""

import random
from unittest import mock

import numpy as np
import pytest
import torch
from models import REAL_MODEL, shallow_model, tiny_model

from hotpate.teachers.backends.local import (
    attention,
    fast_path,
    layers,
    linear,
    row_wise,
    trial,
    votes,
)
from hotpate.teachers.backends.local.backend import TransformersBackend
from hotpate.teachers.backends.local.embedder import Embedder
from hotpate.teachers.errors import BackendError

SHARED = [3, 1, 4, 1, 5, 9, 2, 6]
# Growing, a second record beside the first, a retry, and a jump.
STEPS = [[[]], [[5], []], [[5, 9], [7]], [[7], [5, 9, 2, 4, 4]]]
CALIBRATION = {"float32": None, "int8": list(range(1, 60))}


def prompts(*lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [[*SHARED, *rng.integers(1, 200, length).tolist()] for length in lengths]


def bits(backend, cohort, steps=STEPS, beside=()):
    """For each prompt, its logits at every step. The ensembles `beside` it go first."""
    ensemble, found = backend.load(cohort, SHARED, 8), [b""] * len(cohort)
    with torch.inference_mode():
        for step in steps:
            queries = [(teachers, prefix) for prefix in step for teachers in (*beside, ensemble)]
            for query, teachers, logits in backend._batcher.logits(backend._memory, queries, False):
                for teacher, row in zip(teachers, logits, strict=True):
                    if queries[query][0] is ensemble:
                        found[teacher] += row.numpy().tobytes()
    return dict(zip(map(tuple, cohort), found, strict=True))


def assert_invariant(backend, size=1):
    watched, others = prompts(1, 7, 7, 12), prompts(*range(1, 1 + 13 * size), seed=1)
    expected = bits(backend, watched)
    assert len(set(expected.values())) == len(watched)
    cohorts = {
        "added": [*others[:5], *watched, *others[5:]],
        "removed": watched[1:2],
        "reordered": watched[::-1],
        "lengthened": [watched[0] + [8] * 40, *watched[1:]],
    }
    for change, cohort in cohorts.items():
        found = bits(backend, cohort)
        assert all(found.get(prompt, same) == same for prompt, same in expected.items()), change
    beside = [
        backend.load(others[:3], SHARED[:5], 8),
        backend.load([], SHARED[:2], 8),
        backend.load(others[:1], [], 8),
        backend.load(others, SHARED, 8),
    ]
    assert bits(backend, watched, beside=beside) == expected
    for chunk_rows, pass_tokens in ((3, 5), (2, 33)):
        backend._path.chunk_rows, backend._path.pass_tokens = chunk_rows, pass_tokens
        assert bits(backend, watched) == expected


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request):
    """Three cut a tensor at places that are no multiple of a vector."""
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("dtype", CALIBRATION)
@pytest.mark.parametrize("architecture", sorted(fast_path.ARCHITECTURES))
def test_every_fast_architecture(architecture, dtype):
    backend = TransformersBackend(tiny_model(architecture), calibration=CALIBRATION[dtype])
    assert (backend.is_batch_invariant, backend.dtype) == (True, dtype)
    assert_invariant(backend, size=3)


@pytest.mark.parametrize("dtype", CALIBRATION)
@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
@pytest.mark.slow
def test_real_layers(name, dtype, threads):
    """Two of them have all the real shapes. scripts/checks/invariance.py runs whole models."""
    model = shallow_model(name, vocab_size=5000)
    assert_invariant(TransformersBackend(model, calibration=CALIBRATION[dtype]))


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma3_text"])
def test_the_code_that_a_gpu_runs(architecture, as_on_a_gpu):
    backend = TransformersBackend(tiny_model(architecture))
    assert backend.is_batch_invariant
    assert_invariant(backend)


@pytest.fixture
def moody_products(monkeypatch):
    """A kernel that sums in another order for some numbers of rows, as real ones may."""

    def product(self, weight, rows):
        order = torch.arange(rows.shape[1]).roll(len(rows) % 3)
        return honest(self, weight[:, order], rows[:, order])

    honest = linear._Floating._product
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(linear._Floating, "_product", product)
    monkeypatch.setattr(row_wise, "_agrees", {})


@pytest.mark.slow
def test_a_kernel_that_follows_the_batch_is_found_and_given_whole_tiles(moody_products):
    assert_invariant(TransformersBackend(tiny_model("llama")))
    assert not all(row_wise._agrees.values())


def test_without_that_the_comparison_fails(moody_products, monkeypatch):
    monkeypatch.setattr(row_wise, "_matches_tile", lambda *_: True)
    backend = TransformersBackend(tiny_model("llama"))
    assert not backend.is_batch_invariant
    with pytest.raises(AssertionError):
        assert_invariant(backend)


def nudged(values, condition):
    return values * (1 + 2**-20) if condition else values


@pytest.mark.parametrize("dtype", CALIBRATION)
@pytest.mark.parametrize("stage", ["prompts", "decoding", "padding", "starts", "logits", "sums"])
def test_an_engine_whose_rounding_follows_the_batch_in_one_stage_loses_the_claim(
    monkeypatch, stage, dtype
):
    def attend(self, *arguments):
        (segment, *_), out = self._segments, honest_attend(self, *arguments)
        is_prompt, is_batch = segment.lengths.min() == 1, len(segment.tokens) > 16
        faults = {
            "prompts": is_prompt and is_batch,
            "decoding": is_batch and (segment.tokens == 2).all(),
            "padding": not is_prompt and len(set(segment.lengths)) > 1,
            "starts": len({part.shared for part in self._segments}) > 1,
        }
        return nudged(out, faults.get(stage))

    def logits(self, states):
        tiles = honest_logits(self, states)
        return (nudged(tile, stage == "logits" and len(tile) > 16) for tile in tiles)

    def scores(rows, *arguments, **options):
        return nudged(honest_scores(rows, *arguments, **options), stage == "sums" and len(rows) > 1)

    honest_attend, honest_logits = attention.KernelPass.attend_arrays, fast_path.FastPath.logits
    honest_scores = votes.unclipped_scores
    monkeypatch.setattr(attention.KernelPass, "attend_arrays", attend)
    monkeypatch.setattr(fast_path.FastPath, "logits", logits)
    monkeypatch.setattr(votes, "unclipped_scores", scores)
    backend = TransformersBackend(tiny_model("llama"), calibration=CALIBRATION[dtype])
    assert not backend.is_batch_invariant


@pytest.mark.filterwarnings("error")
def test_the_comparison_runs_once_when_asked_for_and_draws_from_no_shared_generator(monkeypatch):
    def generators():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    calls = mock.Mock(wraps=trial.gives_same_bits)
    monkeypatch.setattr(trial, "gives_same_bits", calls)
    assert not TransformersBackend(tiny_model("llama").bfloat16()).is_batch_invariant
    backend = TransformersBackend(tiny_model("llama"), memory_limit=120_000)
    backend.log_probabilities([(backend.load(prompts(2), SHARED, 1), [])], 1)
    assert not calls.called
    before = generators()
    assert [backend.is_batch_invariant, backend.is_batch_invariant] == [True, True]
    assert (calls.call_count, generators()) == (1, before)


@pytest.mark.slow
def test_a_kernel_that_follows_a_row_s_place_gets_one_row_at_a_time():
    def kernel(rows):
        return (rows + torch.arange(len(rows))[:, None],)

    rows = torch.rand(20, 3)
    assert torch.equal(row_wise.row_wise(kernel, kernel, rows)[0], rows)


@pytest.mark.parametrize("width", range(64, 1024, 96))
def test_a_norm_that_rounds_few_rows_differently_only_now_and_then_is_found(width):
    def kernel(rows):
        squares = rows.square().flip(1) if len(rows) < 16 else rows.square()
        return (torch.from_numpy(np.add.accumulate(squares.numpy(), axis=1)[:, -1:].copy()),)

    rows = torch.randn(40, width, generator=torch.Generator().manual_seed(1))
    alone = torch.cat([row_wise.row_wise(kernel, kernel, row[None])[0] for row in rows])
    assert torch.equal(alone, row_wise.row_wise(kernel, kernel, rows)[0])


def test_free_memory_does_not_shape_the_schedule(monkeypatch):
    ample = TransformersBackend(tiny_model("llama")).capacity
    monkeypatch.setattr("hotpate.teachers.backends.local.loading._free_bytes", lambda _: 10**5)
    assert TransformersBackend(tiny_model("llama")).capacity == ample


@pytest.mark.filterwarnings("ignore:some teachers' caches")
def test_teachers_that_are_recomputed_keep_their_bits():
    cohort = prompts(*range(1, 20))
    ample, tight = (TransformersBackend(tiny_model("llama"), limit) for limit in (None, 40_000))
    assert bits(tight, cohort) == bits(ample, cohort)


@pytest.mark.parametrize("dtype", CALIBRATION)
@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_a_prompt_has_the_same_bits_whether_it_was_kept_evicted_or_never_kept(architecture, dtype):
    backend = TransformersBackend(tiny_model(architecture), calibration=CALIBRATION[dtype])
    cohort, kept = prompts(*range(1, 20)), backend._memory.prompts
    expected, kept.is_on = bits(backend, cohort), True
    assert not kept.nbytes
    assert bits(backend, cohort[::2]).items() <= expected.items()
    half = kept.nbytes
    assert bits(backend, cohort[::-1]) == expected
    assert 0 < half < kept.nbytes
    assert bits(backend, cohort) == expected
    kept.limit_to(half)
    assert bits(backend, cohort) == expected


def test_an_engine_that_restores_a_prompt_inexactly_loses_the_claim(monkeypatch):
    honest = fast_path.Chunk.copy_prompt
    monkeypatch.setattr(fast_path.Chunk, "copy_prompt", lambda *a: nudged(honest(*a), True))
    assert not TransformersBackend(tiny_model("llama")).is_batch_invariant


@pytest.mark.parametrize("works_for", [0, 3])
def test_running_out_of_memory_halves_the_passes_and_changes_nothing(monkeypatch, works_for):
    def cramped(self, rows):
        passes.append(len(rows.tokens))
        if len(passes) > works_for and len(rows.tokens) > room:
            raise torch.OutOfMemoryError
        return honest(self, rows)

    def rows_of(backend):
        ensemble = backend.load(prompts(*range(1, 30)), SHARED, 8)
        found = (backend.log_probabilities([(ensemble, p) for p in step], 1) for step in STEPS)
        return np.concatenate(list(found))

    expected, backend = (
        rows_of(TransformersBackend(tiny_model("llama"))),
        TransformersBackend(tiny_model("llama")),
    )
    honest, passes, room = layers.MergedLayers.__call__, [], 20
    monkeypatch.setattr(layers.MergedLayers, "__call__", cramped)
    assert np.array_equal(rows_of(backend), expected)
    assert backend._path.pass_tokens == 12
    room = 0
    with pytest.raises(BackendError, match="out of memory"):
        rows_of(backend)


def test_no_other_path_is_called_invariant():
    quantized = tiny_model("llama")
    quantized.config.quantization_config = {"quant_method": "torchao"}
    for model in (quantized, tiny_model("bloom"), tiny_model("llama").bfloat16()):
        assert not TransformersBackend(model).is_batch_invariant


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_nor_is_reduced_precision_whenever_it_was_switched_on(precision):
    backend = TransformersBackend(tiny_model("llama"))
    torch.set_float32_matmul_precision(precision)
    try:
        assert not backend.is_batch_invariant
        assert row_wise.is_reduced_precision(torch.device("cuda"))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert backend.is_batch_invariant


def test_an_embedding_does_not_depend_on_the_other_texts():
    embed = Embedder("sentence-transformers/all-MiniLM-L6-v2", "cpu")
    texts = [
        f"my card number {word} is lost" for word in ["one", "two", "three", "four", "five", "six"]
    ]
    assert embed(texts)[2].tobytes() == embed(texts[2:3]).tobytes()
