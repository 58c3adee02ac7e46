import copy
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest
import torch
from backend_contract import SIZE, Contract, asked, loaded, tiny_reference, vote, votes_of
from models import ARCHITECTURES, REAL_MODEL, clinic_messages, plain_logits, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from hotpate.teachers.backends.local import fast_path
from hotpate.teachers.backends.local.backend import TransformersBackend
from hotpate.teachers.backends.local.loading import calibration_tokens, load_model
from hotpate.teachers.backends.protocol import Request
from hotpate.teachers.backends.reductions import NO_VOTE, ClippedSum, Vote
from hotpate.teachers.errors import InputError

# Growing, a retry, a new record, a shared opening, a jump, and then several records at once.
STEPS = [[prefix] for prefix in ([], [5], [5, 9], [5, 9], [], [5, 7], [8, 3, 4, 6], [8, 3])]
STEPS += [[[5], [5], [7, 1]], [[5, 2], [], [7, 1, 9]]]


def random_prompts(shared, lengths=(1, 9, 4, 4, 13, 2, 9)):
    rng = np.random.default_rng(0)
    return [[*shared, *rng.integers(1, 200, length).tolist()] for length in lengths]


def votes(backend, teachers, prefix, secret=None):
    return votes_of(backend, [vote(teachers, prefix, 1, np.zeros(200), secret)])[0].tolist()


def assert_votes_match(backend, reference, prompts, shared, steps=STEPS):
    rng, teachers = np.random.default_rng(1), backend.load(prompts, shared, 5)
    plain_after = cache(partial(plain_logits, reference, prompts))
    for prefixes in steps:
        logits = [1.4 * plain_after(tuple(prefix)) for prefix in prefixes]
        queries = [vote(teachers, p, 1.4, rng.gumbel(size=logits[0].shape[1])) for p in prefixes]
        rows = backend.log_probabilities([(teachers, prefix) for prefix in prefixes], 1.4)
        for query, plain, cast, row in zip(
            queries, logits, votes_of(backend, queries), rows, strict=True
        ):
            assert cast.tolist() == (plain.numpy() + query.reduction.bias).argmax(1).tolist()
            np.testing.assert_allclose(row, plain.log_softmax(-1), atol=2e-3)


@cache
def general():
    with mock.patch.object(fast_path, "ARCHITECTURES", ()):
        return TransformersBackend(tiny_model("llama", SIZE))


class TestContract(Contract):
    """The real model is compared with a plain forward pass below."""

    reference = staticmethod(tiny_reference)

    @pytest.fixture
    def backend(self):
        return tiny_reference()

    def expected(self, steps, teachers=slice(None)):
        """The reference itself is held to the general path, which shares no code with its own."""
        return asked(general(), loaded(general(), teachers), steps)


def test_every_fast_architecture_is_compared():
    assert set(ARCHITECTURES) > fast_path.ARCHITECTURES


@pytest.mark.parametrize("shared", [[], [3, 1, 4, 1, 5, 9, 2, 6]], ids=["alone", "shared-start"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_votes_equal_a_plain_forward_pass(architecture, shared):
    backend = TransformersBackend(tiny_model(architecture))
    assert_votes_match(backend, tiny_model(architecture), random_prompts(shared), shared)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma3_text"])
def test_the_attention_that_a_gpu_uses_gives_the_same_votes(architecture, as_on_a_gpu):
    backend, shared = TransformersBackend(tiny_model(architecture)), [3, 1, 4]
    assert_votes_match(backend, tiny_model(architecture), random_prompts(shared), shared)


def wide_model(window=None):
    """Its heads and its groups of heads fill the kernels' vectors and blocks unevenly."""
    config = tiny_model("mistral").config
    config.update({"head_dim": 80, "num_attention_heads": 6, "hidden_size": 72})
    config.update({"sliding_window": window, "initializer_range": 0.1})
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("window", [None, 90])
def test_heads_and_texts_that_are_longer_than_a_vector(window):
    shared = list(range(1, 132))
    prompts = random_prompts(shared, (1, 60, 61, 100, *[3] * 9))
    assert_votes_match(TransformersBackend(wide_model(window)), wide_model(window), prompts, shared)


@pytest.mark.parametrize("window", [None, 90])
def test_int8_stays_close_on_such_heads_and_texts(window):
    prompts = random_prompts(shared := list(range(1, 132)), (1, 60, 61, 100))
    backend = TransformersBackend(wide_model(window), calibration=shared)
    (found,) = backend.log_probabilities([(backend.load(prompts, shared, 2), [5, 9])], 1)
    exact = plain_logits(wide_model(window), prompts, (5, 9)).log_softmax(-1).numpy()
    assert 0 < np.abs(found - exact).mean() < 0.04


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_many_records_over_many_chunks_and_passes(architecture):
    backend, rng = TransformersBackend(tiny_model(architecture)), np.random.default_rng(2)
    backend._path.chunk_rows, backend._path.pass_tokens = 2, 5
    records, steps = [[], [], []], []
    for _ in range(24):
        records = [[] if rng.random() < 0.1 else [*r, int(rng.integers(1, 4))] for r in records]
        steps.append(records)
    prompts = random_prompts([3], (1, 30, 4))
    assert_votes_match(backend, tiny_model(architecture), prompts, [3], steps)


@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
@pytest.mark.slow
def test_votes_of_a_real_model_equal_a_plain_forward_pass(name):
    model = load_model(name, torch.device("cpu"), "float32", False)
    tokenizer = AutoTokenizer.from_pretrained(name)
    shared = tokenizer.encode("Messages to a clinic.\nOriginal:")
    texts = ["Hi", *clinic_messages("sleep")[:4]]
    prompts = [shared + tokenizer.encode(f" {text}\nParaphrase:") for text in texts]
    assert len(set(map(len, prompts))) > 2
    reference = copy.deepcopy(model)
    opening = tokenizer.encode(" I cannot sleep")
    steps = [[[]], [opening[:1]], [opening, [], opening[1:]]]
    assert_votes_match(TransformersBackend(model), reference, prompts, shared, steps)


@pytest.mark.parametrize("mistaken", ["teacher", "record"])
def test_the_comparison_notices_what_should_not_be_attended_to(monkeypatch, mistaken):
    def careless(self, nodes):
        for segment in honest(self, nodes):
            is_earlier = np.arange(segment.cells.shape[1]) < segment.lengths[:, None] - 1
            if mistaken == "teacher":
                segment.cells[is_earlier[:, 0], 0] = 0
            else:
                in_tree = segment.cells >= len(self._tokens) + 2 * self.size
                segment.cells[is_earlier & in_tree] -= self.size
            yield segment

    honest = fast_path.Chunk.node_rows
    monkeypatch.setattr(fast_path.Chunk, "node_rows", careless)
    backend = TransformersBackend(tiny_model("llama"))
    with pytest.raises(AssertionError):
        assert_votes_match(backend, tiny_model("llama"), random_prompts([3]), [3])


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_chunks_past_the_memory_limit_are_recomputed_with_the_same_votes(architecture):
    prompts = random_prompts([3, 1])
    backend = TransformersBackend(tiny_model(architecture), memory_limit=20_000)
    with pytest.warns(UserWarning, match="--memory-limit"):
        assert_votes_match(backend, tiny_model(architecture), prompts, [3, 1])


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_no_token_goes_through_the_model_twice(architecture):
    model, fed, shared = tiny_model(architecture), [], list(range(1, 41))
    backend = TransformersBackend(model)
    model.get_input_embeddings().register_forward_hook(lambda _, x, y: fed.append(x[0].numel()))
    ensemble = backend.load(random_prompts(shared, [6] * 10), shared, 5)
    votes(backend, ensemble, [])
    assert sum(fed) == 40 + 10 * 6
    steps = [([5], 10), ([5], 0), ([5, 6], 10), ([], 0), ([7], 10)]
    if architecture == "llama":  # the fast path also remembers an earlier record's opening
        steps += [([5], 0), ([5, 6], 0)]
    for prefix, expected in steps:
        fed.clear()
        votes(backend, ensemble, prefix)
        assert sum(fed) == expected


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt2", "int8"])
def test_a_teacher_with_broken_logits_casts_no_vote_and_harms_no_other(kind, poison):
    model = tiny_model("llama" if kind == "int8" else kind)
    model.get_input_embeddings().register_forward_hook(
        lambda _, tokens, embedded: embedded.masked_fill(tokens[0][..., None] == 199, poison)
    )
    backend = TransformersBackend(model, calibration=[1, 2, 3] if kind == "int8" else None)
    healthy = [[3, 4, 5, 6], [3, 7], [3, 9, 9, 8]]
    expected = votes(backend, backend.load(healthy, [3], 2), [1])
    ensemble = backend.load([[3, 199, 5, 6], *healthy], [3], 2)
    assert votes(backend, ensemble, [1]) == [NO_VOTE, *expected]
    drawn = votes(backend, ensemble, [1], np.random.default_rng(0))
    assert [token == NO_VOTE for token in drawn] == [True, False, False, False]
    clipped = ClippedSum(1, np.zeros(200), 1, 5)
    sums = backend.reduce(
        [Request(e, [1], clipped) for e in (ensemble, backend.load(healthy, [3], 2))]
    )
    np.testing.assert_allclose(sums[0].total, sums[1].total, atol=1e-3)


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text", "bloom"])
def test_each_of_many_ensembles_gets_the_result_that_it_gets_alone(architecture):
    def requests():
        ensembles = [backend.load(random_prompts(start, n), start, 9) for start, n in cohorts]
        return [
            Request(ensemble, range(5, 5 + 2 * index), reduction)
            for index, ensemble in enumerate(ensembles)
            for reduction in (Vote(1, bias), ClippedSum(1, bias - 5, 1, 2))
        ]

    backend, bias = TransformersBackend(tiny_model(architecture)), np.linspace(0, 0.1, 200)
    cohorts = [([3, 1], [4, 2]), ([3, 1], []), ([], [1, 7, 3]), ([9], [5]), ([3, 1], [6] * 4)]
    together = backend.reduce(requests())
    for found, request in zip(together, requests(), strict=True):
        np.testing.assert_equal(vars(found), vars(backend.reduce([request])[0]))
    assert [len(histogram.votes) for histogram in together[::2]] == [2, 0, 3, 1, 4]
    assert [summed.total.any() for summed in together[1::2]] == [True, False, True, True, True]
    assert backend.reduce([]) == backend.log_probabilities([], 1) == []


@pytest.mark.parametrize("call", ["reduce", "log_probabilities"])
def test_a_step_of_many_ensembles_and_starts_is_one_pass_and_one_output_product(call):
    def step(prefix):
        if call == "reduce":
            return backend.reduce([vote(e, prefix, 1, np.zeros(200)) for e in ensembles])
        return backend.log_probabilities([(e, prefix) for e in ensembles], 1)

    backend = TransformersBackend(tiny_model("llama"))
    ensembles = [backend.load(random_prompts([n], [4] * n), [n], 5) for n in (1, 0, 3, 2)]
    step([])
    path = backend._path
    path._layers, path.logits = mock.Mock(wraps=path._layers), mock.Mock(wraps=path.logits)
    step([5])
    assert [len(called.args[0].tokens) for called in path._layers.call_args_list] == [6]
    assert [len(called.args[0]) for called in path.logits.call_args_list] == [6]


def test_an_empty_cohort_has_no_votes():
    backend = TransformersBackend(tiny_model("llama"))
    assert votes(backend, backend.load([], [3], 2), []) == []


def test_code_that_comes_with_a_model_runs_only_when_asked_for(tmp_path):
    (tmp_path / "config.json").write_text(
        '{"model_type": "homemade", "auto_map": '
        '{"AutoConfig": "homemade.Config", "AutoModelForCausalLM": "homemade.Model"}}'
    )
    (tmp_path / "homemade.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="--trust-remote-code"):
        load_model(str(tmp_path), torch.device("cpu"), "float32", False)
    assert not (tmp_path / "ran").exists()


def test_the_context_stops_where_a_long_teacher_would_rescale_the_others():
    config = tiny_model("phi3").config
    config.original_max_position_embeddings = 64
    config.rope_parameters = {
        **config.rope_parameters,
        "rope_type": "longrope",
        "short_factor": [1.0] * 4,
        "long_factor": [2.0] * 4,
    }
    assert TransformersBackend(AutoModelForCausalLM.from_config(config)).context_length == 64


@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
@pytest.mark.slow
def test_int8_stays_close_to_float32(name):
    model, tokenizer = (
        load_model(name, torch.device("cpu"), "float32", False),
        AutoTokenizer.from_pretrained(name),
    )
    text = tokenizer.encode(" ".join(clinic_messages("sleep")[:4]))[:48]
    with torch.inference_mode():
        exact = model(torch.tensor([text])).logits[0].log_softmax(-1).numpy()
    backend = TransformersBackend(model, calibration=calibration_tokens(tokenizer, model.config))
    ensemble = backend.load([text[:1]], [], len(text))
    found = backend.log_probabilities([(ensemble, text[1:end]) for end in range(1, 49)], 1)
    divergences = (np.exp(exact) * (exact - np.concatenate(found))).sum(axis=1)
    # A text's first token has huge activations, and only a prompt of one token predicts from it.
    assert 0 < divergences[1:].mean() < 0.03


def test_int8_is_refused_off_the_fast_path():
    with pytest.raises(InputError, match="--dtype float32"):
        TransformersBackend(tiny_model("bloom"), calibration=[1, 2])
