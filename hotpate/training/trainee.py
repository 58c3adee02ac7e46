"""A model that is ready to be trained. One that cannot be is refused here, before any spend."""

from dataclasses import dataclass
from typing import Any

import torch
from opacus.validators import ModuleValidator

from hotpate.config.engine import EngineOptions
from hotpate.config.settings import Settings
from hotpate.decoding.backend_choice import DEFAULT_MODELS, load_tokenizer
from hotpate.decoding.formats import format_of
from hotpate.decoding.model import LanguageModel, prompt_builders, templates_by_label
from hotpate.errors import SettingsError
from hotpate.mechanisms.dp_sgd import DpSgd
from hotpate.mechanisms.subsampling import Schedule
from hotpate.teachers.backends.local.loading import calibration_tokens, choose_device, load_model
from hotpate.teachers.prompts.tokens import Vocabulary
from hotpate.training.adapters import trainable, with_adapter
from hotpate.training.backend import TunedBackend
from hotpate.training.examples import Example
from hotpate.training.gradients import ROWS_ON_A_GPU, keeps_units_apart, unit_gradients
from hotpate.training.products import has_quick_bfloat16, pack_frozen_layers


@dataclass(frozen=True)
class Trainee:
    model: Any  # peft's, or if all of it is trained, transformers'
    writer: LanguageModel  # that samples from it
    rows: int  # units in one pass
    public_tokens: list[int]  # on which its gradients are compared


def load_trainee(settings: Settings, engine: EngineOptions, adapter: str) -> Trainee:
    device = choose_device(engine.device)
    if device.type == "mps":
        raise SettingsError("training sums in float64, which mps lacks; use --device cpu")
    name = engine.model or DEFAULT_MODELS[device.type]
    dtype = engine.dtype or ("bfloat16" if has_quick_bfloat16(device) else "float32")
    dtype = "float32" if adapter == "full" else dtype  # small steps would vanish in fewer bits
    stored = dtype if device.type == "cuda" else "float32"
    base, tokenizer = (
        load_model(name, device, stored, engine.trust_remote_code),
        load_tokenizer(engine, name),
    )
    public = calibration_tokens(tokenizer, base.config)
    try:
        model = with_adapter(base, adapter, public)
        pack_frozen_layers(model, getattr(torch, dtype))
        _try(TunedBackend(model, dtype, public, 1), public[:8])
    except (
        AttributeError,
        KeyError,
        NotImplementedError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        cause = str(error).strip().partition("\n")[0]
        raise SettingsError(
            f"peft and opacus cannot train {name} with the adapter {adapter} ({cause}); "
            "choose another --model or --adapter"
        ) from error
    may_batch = device.type == "cuda" and adapter != "full"
    rows = ROWS_ON_A_GPU if may_batch and keeps_units_apart(model, public, ROWS_ON_A_GPU) else 1
    backend = TunedBackend(model, dtype, public, rows)
    prompts = prompt_builders(settings, templates_by_label(settings), tokenizer, backend)
    vocabulary = Vocabulary(tokenizer, backend)
    format = format_of(settings.shape, vocabulary, settings.size.max_tokens)
    writer = LanguageModel(name, "transformers", backend, vocabulary, format, prompts)
    return Trainee(model, writer, rows, public)


def _try(backend: TunedBackend, tokens: list[int]) -> None:
    """Learning and writing, on public text. No weight changes."""
    model = backend.model
    if problems := ModuleValidator.validate(model.train()):
        raise ValueError(problems[0])
    gradients = unit_gradients(model.eval(), [Example(tokens, 1)], 1)
    DpSgd(trainable(model), Schedule(1, 1, 1, ()), 1).add_up(gradients)
    for parameter in trainable(model):
        vars(parameter).clear()
    backend.log_probabilities([(tuple(tokens), ()), (tuple(tokens[:2]), ())], 1)
    backend.close()
