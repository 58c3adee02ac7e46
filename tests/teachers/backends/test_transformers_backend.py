import copy
from unittest import mock

import numpy as np
import pytest
import torch
from contract import Contract, asked, loaded, reference
from models import ARCHITECTURES, REAL_MODEL, clinic_messages, plain_logits, tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from hotpate.teachers.backends import shared_attention
from hotpate.teachers.backends.base import NO_VOTE
from hotpate.teachers.backends.transformers_backend import TransformersBackend, load_model
from hotpate.teachers.errors import InputError

# Growing, a retry, a new record, a shared opening, and a jump.
PREFIXES = [[], [5], [5, 9], [5, 9], [], [5], [5, 7], [8, 3, 4, 6], [8, 3]]


def random_prompts(shared, lengths=(1, 9, 4, 4, 13, 2, 9)):
    rng = np.random.default_rng(0)
    return [[*shared, *rng.integers(1, 200, length).tolist()] for length in lengths]


def assert_votes_match(ensemble, reference, prompts, prefixes=PREFIXES):
    rng = np.random.default_rng(1)
    for prefix in prefixes:
        logits = 1.4 * plain_logits(reference, prompts, prefix)
        bias = rng.gumbel(size=logits.shape[1])
        assert (
            ensemble.votes(prefix, 1.4, bias).tolist() == (logits.numpy() + bias).argmax(1).tolist()
        )
        np.testing.assert_allclose(
            ensemble.log_probabilities(prefix, 1.4), logits.log_softmax(-1), atol=2e-3
        )


class TestContract(Contract):
    @pytest.fixture
    def backend(self):
        return reference()

    def expected(self, steps, teachers=slice(None)):
        """The reference itself is held to the general path, which shares no code with its own."""
        with mock.patch.object(shared_attention, "ARCHITECTURES", ()):
            general = TransformersBackend(
                load_model(REAL_MODEL, torch.device("cpu"), "float32", False)
            )
        return asked(general, loaded(general, teachers), steps)


def test_every_fast_architecture_is_compared():
    assert set(ARCHITECTURES) > shared_attention.ARCHITECTURES


@pytest.mark.parametrize("shared", [[], [3, 1, 4, 1, 5, 9, 2, 6]], ids=["alone", "shared-start"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_votes_equal_a_plain_forward_pass(architecture, shared):
    prompts = random_prompts(shared)
    ensemble = TransformersBackend(tiny_model(architecture)).load(prompts, shared, 5)
    assert_votes_match(ensemble, tiny_model(architecture), prompts)


@pytest.mark.parametrize("name", [REAL_MODEL, "distilbert/distilgpt2"])
def test_votes_of_a_real_model_equal_a_plain_forward_pass(name):
    model = load_model(name, torch.device("cpu"), "float32", False)
    tokenizer = AutoTokenizer.from_pretrained(name)
    shared = tokenizer.encode("Messages to a clinic.\nOriginal:")
    texts = ["Hi", *clinic_messages("sleep")[:4]]
    prompts = [shared + tokenizer.encode(f" {text}\nParaphrase:") for text in texts]
    assert len(set(map(len, prompts))) > 2
    reference = copy.deepcopy(model)
    ensemble = TransformersBackend(model).load(prompts, shared, 4)
    opening = tokenizer.encode(" I cannot sleep")
    assert_votes_match(ensemble, reference, prompts, [[], opening[:1], opening, [], opening[1:]])


def test_the_comparison_notices_padding_that_is_attended_to(monkeypatch):
    honest = shared_attention._Pass.mask

    def causal_only(self, window):
        hidden = honest(self, window)
        return hidden & ~hidden[:, :, :, -1:]

    monkeypatch.setattr(shared_attention._Pass, "mask", causal_only)
    prompts = random_prompts([3])
    ensemble = TransformersBackend(tiny_model("llama")).load(prompts, [3], 5)
    with pytest.raises(AssertionError):
        assert_votes_match(ensemble, tiny_model("llama"), prompts)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_chunks_past_the_memory_limit_are_recomputed_with_the_same_votes(architecture):
    prompts = random_prompts([3, 1])
    backend = TransformersBackend(tiny_model(architecture), memory_limit=20_000)
    with pytest.warns(UserWarning, match="--memory-limit"):
        ensemble = backend.load(prompts, [3, 1], 5)
    assert_votes_match(ensemble, tiny_model(architecture), prompts)


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_no_token_goes_through_the_model_twice(architecture):
    model, fed, logit_rows = tiny_model(architecture), [], []
    model.get_input_embeddings().register_forward_hook(lambda _, x, y: fed.append(x[0].numel()))
    model.get_output_embeddings().register_forward_hook(
        lambda _, x, y: logit_rows.append(y.shape[1])
    )
    shared, bias = list(range(1, 41)), np.zeros(200)
    backend = TransformersBackend(model)
    ensemble = backend.load(random_prompts(shared, [6] * 10), shared, 5)
    ensemble.votes([], 1, bias)
    assert sum(fed) == 40 + 10 * 6
    for prefix, most in [([5], 10), ([5], 0), ([5, 6], 10), ([], 10), ([7], 10)]:
        fed.clear()
        ensemble.votes(prefix, 1, bias)
        assert sum(fed) <= most
    assert set(logit_rows) == {1}


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_a_teacher_with_broken_logits_casts_no_vote_and_harms_no_other(architecture, poison):
    model = tiny_model(architecture)
    model.get_input_embeddings().register_forward_hook(
        lambda _, tokens, embedded: embedded.masked_fill(tokens[0][..., None] == 199, poison)
    )
    backend, bias = TransformersBackend(model), np.zeros(200)
    healthy = [[3, 4, 5, 6], [3, 7], [3, 9, 9, 8]]
    expected = backend.load(healthy, [3], 2).votes([1], 1, bias).tolist()
    ensemble = backend.load([[3, 199, 5, 6], *healthy], [3], 2)
    assert ensemble.votes([1], 1, bias).tolist() == [NO_VOTE, *expected]
    drawn = ensemble.votes([1], 1, bias, np.random.default_rng(0))
    assert (drawn == NO_VOTE).tolist() == [True, False, False, False]


def test_an_empty_cohort_has_no_votes():
    ensemble = TransformersBackend(tiny_model("llama")).load([], [3], 2)
    assert ensemble.votes([], 1, np.zeros(200)).size == 0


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
