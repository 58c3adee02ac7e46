"""For a GPU's owner: is the local engine batch-invariant there, and how near the card's limit?

    python scripts/checks/check_gpu.py

It downloads nothing: the model has SmolLM2-360M's shapes and random weights. The limit is the
longer of the model's matrix products alone, and of reading the teachers' caches once. It exits 1 if
a bit moved. `--device cpu --layers 2 --teachers 16` tries the script itself with no GPU.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
from invariance import check
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast
from walking import clinic_messages, walk

_SHAPES: dict[str, Any] = {
    "hidden_size": 960,
    "intermediate_size": 2560,
    "num_attention_heads": 15,
    "num_key_value_heads": 5,
    "vocab_size": 49152,
}
_STEPS = 8


def save_model(folder: str, layers: int) -> Any:
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator(clinic_messages(), vocab_size=4000, show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained).save_pretrained(folder)
    torch.manual_seed(0)
    config = LlamaConfig(**_SHAPES, num_hidden_layers=layers, bos_token_id=None, eos_token_id=None)
    (model := AutoModelForCausalLM.from_config(config)).save_pretrained(folder)
    return model


def _least_seconds(work: Callable[[], Any], device: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        torch.get_device_module(device).synchronize()
        return time.perf_counter() - began

    return min(once() for _ in range(4))


@torch.inference_mode()
def limit(model: Any, teachers: int, cached_tokens: int, device: str) -> float:
    weights = [m.weight.to(device) for m in model.modules() if isinstance(m, torch.nn.Linear)]
    rows = {w.shape[1]: torch.randn(teachers, w.shape[1], device=device) for w in weights}
    products = _least_seconds(lambda: [(rows[w.shape[1]] @ w.T).shape for w in weights], device)
    config = model.config
    cache = torch.ones(teachers, cached_tokens, 2, config.num_key_value_heads, 64, device=device)
    return max(products, config.num_hidden_layers * _least_seconds(cache.sum, device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--teachers", type=int, nargs="+", default=[256, 4096])
    arguments = parser.parse_args()
    if arguments.device.startswith("cuda") and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU; install a CUDA build of torch")
    engine = {"backend": "transformers", "device": arguments.device, "dtype": "float32"}
    with tempfile.TemporaryDirectory() as folder:
        model, messages = save_model(folder, arguments.layers), clinic_messages()
        is_invariant = check(folder, min(256, *arguments.teachers), draws=10, **engine)
        for teachers in arguments.teachers:
            texts = [f"{messages[n % len(messages)]} ({n})" for n in range(teachers)]
            step = statistics.median(walk(texts, folder, _STEPS, **engine).seconds[1:])
            cached_tokens = round(statistics.mean(len(text.split()) for text in texts)) + _STEPS
            least = limit(model, teachers, cached_tokens, arguments.device)
            print(
                f"{teachers:,} teachers: {1000 * step:.1f} ms a step, "
                f"{step / least:.2f} times the limit of {1000 * least:.1f} ms"
            )
    raise SystemExit(not is_invariant)


if __name__ == "__main__":
    main()
