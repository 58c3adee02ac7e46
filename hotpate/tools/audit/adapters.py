"""Losses under a released adapter, which is loaded with peft as an outsider would load it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import PeftModel

from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import load_tokenizer
from hotpate.release.receipt import Receipt
from hotpate.teachers.backends.local.loading import choose_device, load_model
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.template import one_line
from hotpate.teachers.prompts.tokens import Joiner
from hotpate.training.examples import Example, losses
from hotpate.training.products import has_quick_bfloat16, pack_frozen_layers

_ROWS = 8


class Losses(NamedTuple):
    totals: Floats  # for each text
    tokens: Floats

    def perplexity(self, some: slice) -> float:
        return float(np.exp(self.totals[some].sum() / self.tokens[some].sum()))


@torch.no_grad()
def losses_of(texts: Sequence[str], receipt: Receipt, name: str, adapter: Path | None) -> Losses:
    """Each text's loss when it follows the run's prompt, under the model `name` and `adapter`."""
    made, device = receipt.generation, choose_device("auto")
    assert made.prompts
    is_whole = adapter is not None and (adapter / "config.json").exists()
    model: Any = load_model(str(adapter) if is_whole else name, device, "float32", False)
    if adapter and not is_whole:
        model = PeftModel.from_pretrained(model, adapter)
    dtype = torch.bfloat16 if has_quick_bfloat16(device) else torch.float32
    pack_frozen_layers(model.requires_grad_(False), dtype)
    tokenizer = load_tokenizer(EngineOptions(), name)
    prompt, join = tokenizer.encode(made.prompts[0]), Joiner(tokenizer)
    bodies = [join(f" {one_line(text)}")[: made.max_tokens] for text in texts]
    order, totals = np.argsort(list(map(len, bodies))), np.zeros(len(texts))
    for some in np.split(order, range(_ROWS, len(order), _ROWS)):
        totals[some] = losses(
            model, [Example(prompt + bodies[n], len(prompt)) for n in some]
        ).tolist()
    return Losses(totals, np.array(list(map(len, bodies)), dtype=float))
