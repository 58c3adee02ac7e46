"""A model so small that a job's time is almost all hotpate's."""

import string
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast
from transformers.utils.logging import disable_progress_bar


def tiny_options(folder: Path) -> dict[str, Any]:
    """Saves the model and a short template, and returns the options of `generate` that use them.

    It has no line break and no end token, so every record takes `max_tokens` tokens.
    """
    disable_progress_bar()
    # A record at the cap is dropped unless a sentence has ended, as it does at any of these.
    stops = [f"{letter}。" for letter in string.ascii_lowercase]
    pieces = [" ", *string.ascii_letters, *string.digits, *stops]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    characters = Tokenizer(models.BPE(vocabulary, merges=[]))
    characters.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=characters).save_pretrained(folder / "model")
    config = AutoConfig.for_model(
        "llama",
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    (template := folder / "template.txt").write_text("Old {record} New\n--- public ---\nOld New\n")
    return {"model": str(folder / "model"), "template": str(template), "quiet": True}
