"""Makes a small model from some of a large one's layers, and teaches it on public text."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import load_tokenizer
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.teachers.backends.local.loading import ConfigInfo, choose_device, load_model
from hotpate.training.examples import fit, logits_of
from hotpate.training.transfer import divergence

_TOKENS, _TEXTS_A_STEP, _LEARNING_RATE, _TEMPERATURE = 128, 4, 2e-4, 2.0


def with_fewer_layers(large: Any, count: int) -> Any:
    """Evenly spaced ones, from the first to the last."""
    config, total = copy.deepcopy(large.config), large.config.num_hidden_layers
    if count >= total:
        raise SettingsError(f"the model has {total} layers; --layers must be fewer")
    kept = np.linspace(0, total - 1, count).round().astype(int).tolist()
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[layer] for layer in kept]
    config.num_hidden_layers = count
    small = AutoModelForCausalLM.from_config(config).to(large.device)
    small.generation_config = large.generation_config
    lists = (
        (name, module)
        for name, module in large.named_modules()
        if isinstance(module, nn.ModuleList)
    )
    name, layers = next((name, each) for name, each in lists if len(each) == total)
    small.load_state_dict(large.state_dict(), strict=False)
    small.get_submodule(name).load_state_dict(nn.ModuleList(layers[n] for n in kept).state_dict())
    return small.eval()


def distil(
    engine: EngineOptions, text: str, out: Path, layers: int | None, steps: int, progress: Progress
) -> None:
    assert engine.model is not None
    large = load_model(
        engine.model, choose_device(engine.device), "float32", engine.trust_remote_code
    )
    tokenizer = load_tokenizer(engine, engine.model)
    tokens = tokenizer.encode(text, verbose=False)
    width = min(_TOKENS, ConfigInfo(large.config, large.generation_config).context_length)
    if len(tokens) < width:
        raise SettingsError(f"--public-text must hold {width} tokens or more")
    small = with_fewer_layers(large.eval(), layers or max(1, large.config.num_hidden_layers // 2))

    def loss(first: int) -> Tensor:
        rows = [tokens[first : first + width]]
        with torch.no_grad():
            wanted = logits_of(large, rows, 1)
        return divergence(wanted / _TEMPERATURE, logits_of(small, rows, 1) / _TEMPERATURE)

    firsts = np.random.default_rng(0).integers(len(tokens) - width + 1, size=(steps, _TEXTS_A_STEP))
    with progress.bar(steps, "Distilling"):
        fit(small, loss, firsts.tolist(), _LEARNING_RATE, progress.advance)
    small.save_pretrained(out)
    tokenizer.save_pretrained(out)
