import copy
import csv
from functools import cache
from importlib.resources import files

import torch
from transformers import AutoConfig, AutoModelForCausalLM

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
_GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8}
_SPECIFIC = {
    "bloom": {},
    "gemma2": {**_GROUPED, "sliding_window": 6},
    "gemma3_text": {
        **_GROUPED,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "gpt2": {},
    "gpt_neox": {"intermediate_size": 48},
    "llama": _GROUPED,
    "mamba": {"state_size": 4},
    "mistral": {**_GROUPED, "sliding_window": 6},
    "mixtral": {**_GROUPED, "num_local_experts": 4},
    "olmo2": _GROUPED,
    "openai-gpt": {},
    "phi3": {**_GROUPED, "sliding_window": 6},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED,
}
ARCHITECTURES = sorted(_SPECIFIC)


def tiny_model(architecture, vocab_size=200):
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture, vocab_size=vocab_size, **_SMALL, **_SPECIFIC[architecture]
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():  # norms and biases start as ones and zeros, which would hide a mistake
        for vector in (each for each in model.parameters() if each.ndim == 1):
            vector += 0.2 * torch.randn_like(vector)
    return model


def shallow_model(name, vocab_size=None):
    """A real model's first two layers. They have all of its shapes, at a fraction of the work."""
    return copy.deepcopy(_first_layers(name, vocab_size))


@cache
def _first_layers(name, vocab_size):
    model = AutoModelForCausalLM.from_pretrained(name, num_hidden_layers=2, dtype=torch.float32)
    model.resize_token_embeddings(vocab_size)
    return model


@torch.inference_mode()
def plain_logits(model, prompts, prefix):
    """One uncached, unpadded forward pass for each prompt."""
    rows = [model(torch.tensor([[*prompt, *prefix]])).logits[0, -1] for prompt in prompts]
    return torch.stack(rows)


def clinic_messages(theme):
    with (files("hotpate") / "data/clinic_messages.csv").open(encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file) if row["theme"] == theme]
