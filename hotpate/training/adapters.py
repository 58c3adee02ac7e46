"""Gives a model the weights that are to be trained, by peft."""

import warnings
from collections.abc import Sequence
from typing import Any

import peft
import torch
from peft.import_utils import get_transformers_cache_name
from torch import nn

CACHE = get_transformers_cache_name()
VIRTUAL_TOKENS = 16
_RANK = 8


def with_adapter(model: Any, adapter: str, public_tokens: Sequence[int]) -> Any:
    """A prefix or a soft prompt starts out as the first of the `public_tokens`."""
    model.eval()  # dropout would only add to the noise
    if adapter == "full":
        return model.requires_grad_()
    if adapter == "lora":
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=_RANK, lora_alpha=2 * _RANK, target_modules="all-linear"
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # it then sets that itself
            return peft.get_peft_model(model, config).eval()
    tokens = torch.tensor(public_tokens[:VIRTUAL_TOKENS], device=model.device)
    kind = peft.PrefixTuningConfig if adapter == "prefix" else peft.PromptTuningConfig
    tuned: Any = peft.get_peft_model(
        model, kind(task_type="CAUSAL_LM", num_virtual_tokens=len(tokens))
    )
    with torch.no_grad():
        if adapter == "prefix":
            cache = model(tokens[None], use_cache=True)[CACHE]
            peft.initialize_kv_prefix_from_past_key_values(tuned, past_key_values=cache)
        else:
            trainable(tuned)[0].copy_(model.get_input_embeddings()(tokens))
    return tuned.eval()


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [weights for weights in model.parameters() if weights.requires_grad]


def without_virtual_tokens(model: Any) -> Any:
    return model.get_base_model() if isinstance(model, peft.PeftModel) else model
