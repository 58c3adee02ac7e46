"""Gradients, sampling and the other parts, each against a plain way to the same result."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models import plain_logits, tiny_model

from hotpate.teachers.errors import BackendError
from hotpate.training import transfer
from hotpate.training.adapters import trainable, with_adapter
from hotpate.training.backend import TunedBackend
from hotpate.training.distillation import with_fewer_layers
from hotpate.training.examples import Example
from hotpate.training.gradients import keeps_units_apart, unit_gradients
from hotpate.training.products import pack_frozen_layers
from hotpate.training.trainee import Trainee
from hotpate.training.workers import deal, workers

PUBLIC = list(range(1, 40))
EXAMPLES = [Example(PUBLIC[n : 2 * n + 3], 2) for n in (1, 2, 3, 9, 10)]


def tuned(architecture, adapter):
    model = with_adapter(tiny_model(architecture), adapter, PUBLIC)
    for each in trainable(model):
        each.data += 0.1 * torch.randn_like(each)
    return model


def gradients(model, rows):
    found = unit_gradients(model, EXAMPLES, rows)
    return torch.cat([torch.cat([part.flatten(1) for part in each], dim=1) for each in found])


@pytest.mark.parametrize("adapter", ["lora", "prefix"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_batches_and_packed_weights_give_each_unit_its_own_gradient(architecture, adapter):
    model = tuned(architecture, adapter)
    plain = gradients(model, 1)
    torch.testing.assert_close(gradients(model, 2), plain, atol=2e-3, rtol=1e-3)
    pack_frozen_layers(model, torch.float32)
    torch.testing.assert_close(gradients(model, 1), plain, atol=2e-3, rtol=1e-3)


def test_a_model_that_mixes_its_rows_is_not_batched():
    """peft looks a soft prompt up once for a batch, so opacus would give one unit all gradients."""
    assert not keeps_units_apart(tuned("llama", "prompt"), PUBLIC, 4)
    model = tuned("llama", "lora")
    layer = model.get_base_model().model.layers[0]
    layer.mlp.register_forward_hook(lambda _, __, rows: rows + rows.mean(dim=0))
    assert not keeps_units_apart(model, PUBLIC, 4)


@pytest.mark.parametrize(
    ("adapter", "rows"), [("lora", 1), ("lora", 4), ("prefix", 1), ("prompt", 1), ("full", 1)]
)
def test_training_earns_its_claim_and_leaves_no_trace(adapter, rows):
    model = with_adapter(tiny_model("llama"), adapter, PUBLIC)
    pack_frozen_layers(model, torch.float32)
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    assert TunedBackend(model, "float32", PUBLIC, rows).is_batch_invariant
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in model.parameters())
    assert not any(layer.training for layer in model.modules())


@pytest.mark.parametrize("rows", [1, 4])
def test_a_model_that_remembers_its_last_pass_is_not_invariant(rows):
    def remembering(layer, inputs, output):
        lengths.append(output.shape[1])
        return output * (1 + 1e-6 * (min(lengths) < lengths[-1]))

    model, lengths = tuned("llama", "lora"), []
    model.get_base_model().model.layers[0].mlp.register_forward_hook(remembering)
    assert not TunedBackend(model, "float32", PUBLIC, rows).is_batch_invariant


def test_a_new_lora_s_zeros_do_not_hide_a_fault():
    model = with_adapter(tiny_model("llama"), "lora", PUBLIC)
    layer = model.get_base_model().model.layers[0].mlp.up_proj.lora_B["default"]
    layer.register_forward_hook(lambda _, __, rows: rows + 0.01 * rows.detach().mean(dim=0))
    assert not TunedBackend(model, "float32", PUBLIC, 4).is_batch_invariant


@pytest.mark.parametrize("count", [1, 2, 3])
def test_one_more_unit_moves_no_other_to_another_process(count):
    units = [Example([1, 2, number], 1) for number in range(300)]
    shares = deal(units, count)
    assert sorted(unit.tokens for share in shares for unit in share) == [u.tokens for u in units]
    assert list(map(len, shares)) == pytest.approx([300 / count] * count, rel=0.25)
    assert deal(units[1:], count) == [[u for u in share if u != units[0]] for share in shares]


@pytest.mark.slow
def test_a_further_process_must_show_the_same_on_its_device():
    model = tuned("llama", "lora")
    backend = TunedBackend(model, "float32", PUBLIC, 1)
    assert backend.is_batch_invariant
    model.get_base_model().model.layers[0].mlp.act_fn = torch.nn.Dropout().train()
    trainee = Trainee(model, SimpleNamespace(backend=backend), 1, PUBLIC)
    with pytest.raises(BackendError, match="not batch-invariant"), workers(2, trainee, None, None):
        pass


@pytest.mark.parametrize("adapter", ["lora", "prefix", "prompt", "full"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_sampling_keeps_its_place_as_records_end_and_tokens_are_forced(architecture, adapter):
    backend = TunedBackend(model := tuned(architecture, adapter), "float32", PUBLIC, 1)
    a, b = (5, 6, 7), (8, 9)
    for queries in (
        [(a, []), (a, []), (b, [])],
        [(a, [1]), (a, [2, 3, 4]), (b, [5])],
        [(a, [2, 3, 4, 5]), (b, [5, 6, 7])],
        [(b, [])],
    ):
        wanted = [plain_logits(model, [prompt], own).log_softmax(-1) for prompt, own in queries]
        np.testing.assert_allclose(backend.log_probabilities(queries, 1), wanted, atol=1e-3)


def test_carrying_a_prompt_to_the_same_model_finds_its_effect(monkeypatch):
    small, large = tuned("llama", "prompt"), with_adapter(tiny_model("llama"), "prompt", PUBLIC)
    before = transfer.transfer_loss(small, large, EXAMPLES[-1], 200).item()
    monkeypatch.setattr(transfer, "STEPS", 15)
    transfer.carry(small, large, EXAMPLES[-1:], 200, lambda _: None)
    assert transfer.transfer_loss(small, large, EXAMPLES[-1], 200).item() < before / 2
    assert transfer.transfer_loss(small, small, EXAMPLES[-1], 200).item() == pytest.approx(
        0, abs=1e-4
    )


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma3_text"])
def test_a_small_model_starts_from_the_large_one_s_layers(architecture):
    large = tiny_model(architecture)
    small = with_fewer_layers(large, 1)
    assert len(small.state_dict()) < len(weights := large.state_dict())
    assert all(torch.equal(each, weights[name]) for name, each in small.state_dict().items())
