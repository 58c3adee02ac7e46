"""The engines that speed.py times: hotpate's and llama.cpp."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

_HERE = Path(__file__).parent
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


class Job:
    """One call of `generate`, in a separate process that waits between its steps."""

    def __init__(self, options: dict[str, Any]) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, str(_HERE / "speed_worker.py")]
        self._process = subprocess.Popen(command, text=True, **pipes)
        self._tell(json.dumps(options))  # it loads the weights, which are in no figure
        self.seconds: list[float] = []
        self.summary: dict[str, float] = {}  # empty until the job has ended

    def _tell(self, line: str) -> Any:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(line, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def step(self) -> None:
        if isinstance(answer := self._tell(""), dict):
            self.summary = answer
            self._process.communicate()
        else:
            self.seconds.append(answer)

    def figures(self) -> dict[str, float]:
        """The first step reads the prompts, and gives one token."""
        prefill, *steps = self.seconds
        step = sum(steps) / max(1, self.summary["tokens"] - 1)
        return {**self.summary, "prefill": prefill, "job": sum(self.seconds), "step": step}


def llama_cpp_seconds(
    model: Any, rows: int, prompt: int, tokens: int, folder: Path
) -> dict[str, float]:
    """For a step of `rows` sequences, and for a token of a prompt, in Q8_0.

    Each is by the better of its two kinds of cache. Its sequences share one whole prompt, and it
    takes no votes. Both are in its favour.
    """
    program = shutil.which("llama-batched-bench")
    if program is None or model.config.model_type != "llama":
        return {}
    _save_gguf(model, path := folder / "model.gguf")
    shape = {"-npp": prompt, "-ntg": tokens, "-npl": rows, "-t": torch.get_num_threads()}
    command = [program, "-m", str(path), "-pps", "--output-format", "jsonl"]
    command += [str(word) for pair in shape.items() for word in pair]
    separate = ["-c", str(rows * 256 * -(-(prompt + tokens) // 256))]
    unified = ["-c", str(prompt + rows * (tokens + 1) + 256), "-kvu"]
    results = []
    for cache in (separate, unified):
        printed = subprocess.run(command + cache, capture_output=True, text=True, check=True)
        (result,) = (line for line in printed.stdout.splitlines() if line.startswith("{"))
        results.append(json.loads(result))
    return {
        "llama_cpp_step": min(result["t_tg"] for result in results) / tokens,
        "llama_cpp_prompt_token": min(result["t_pp"] for result in results) / prompt,
    }


def _save_gguf(model: Any, path: Path) -> None:
    """For timing alone: it has no tokenizer, and its heads are not in llama.cpp's order."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    for name, weight in model.state_dict().items():
        for ours, theirs in _GGUF_NAMES.items():
            name = name.replace(ours, theirs)
        kind = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(weight.cpu().numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
