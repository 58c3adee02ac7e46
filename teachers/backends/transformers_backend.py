"""Teachers on a transformers model in this process."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from ..errors import InputError
from . import own_cache, shared_attention
from .base import Floats, Query, Tokens, Votes
from .torch_ensemble import SharedStart, TorchEnsemble

_CPU_MEMORY_LIMIT = 4 * 2**30
_UNSTATED_CONTEXT = 2048


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"torch finds no device {name}; use --device cpu or a CUDA build of torch")
    return device


def load_model(name: str, device: torch.device, dtype: str, trust_remote_code: bool) -> Any:
    """By hub name or folder."""
    try:
        model: Any = AutoModelForCausalLM.from_pretrained(
            name, dtype=getattr(torch, dtype), trust_remote_code=trust_remote_code
        )
        return model.to(device)
    except (OSError, ValueError, ImportError, torch.OutOfMemoryError) as error:
        cause = str(error).strip().partition("\n")[0]
        remedy = (
            "pass --trust-remote-code if you trust its authors"
            if "trust_remote_code" in str(error)
            else "give --model the hub name or folder of a causal language model"
        )
        raise InputError(f"cannot load the model {name} ({cause}); {remedy}") from error


def _context_length(config: Any) -> int:
    # Past its original length, "longrope" rescales a whole batch for its longest row, which
    # would let one teacher change the votes of others.
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        return int(rope["original_max_position_embeddings"])
    return int(getattr(config, "max_position_embeddings", None) or _UNSTATED_CONTEXT)


class TransformersBackend:
    """Takes over `model`. `memory_limit` bounds the bytes of a cohort's caches and logits."""

    rows_at_once = 1  # one record at a time

    def __init__(self, model: PreTrainedModel, memory_limit: int | None = None) -> None:
        self._model = model.eval()
        self.dtype: str | None = str(model.dtype).removeprefix("torch.")
        self.is_steady = model.dtype == torch.float32
        config = model.config.get_text_config()
        self.vocabulary_size: int = config.vocab_size
        self.context_length = _context_length(config)
        ends = model.generation_config.eos_token_id
        self.end_tokens = frozenset([ends] if isinstance(ends, int) else ends or [])
        if memory_limit is None and model.device.type == "cuda":
            memory_limit = int(0.8 * torch.cuda.mem_get_info(model.device)[0])
        self._memory_limit = memory_limit or _CPU_MEMORY_LIMIT
        self._path = shared_attention if shared_attention.supports(model) else own_cache
        if self._path is shared_attention:
            shared_attention.install(model)
        # One start for the teachers and one for the public prompt.
        self._start = lru_cache(maxsize=2)(self._compute_start)

    @torch.inference_mode()
    def _compute_start(self, shared: tuple[int, ...]) -> SharedStart:
        start: SharedStart = self._path.SharedStart(self._model, shared)
        return start

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> TorchEnsemble:
        ensemble = TorchEnsemble(
            self._start(tuple(shared)),
            [prompt[len(shared) :] for prompt in prompts],
            max_tokens,
            self.vocabulary_size,
            self._memory_limit,
        )
        if not ensemble.fits_in_memory:
            warnings.warn(
                "some teachers' caches do not fit and are recomputed for every token, which is "
                "much slower; raise --memory-limit or lower --teachers",
                stacklevel=2,
            )
        return ensemble

    def votes(self, queries: Sequence[Query]) -> list[Votes]:
        return [
            query.teachers.votes(query.prefix, query.scale, query.bias, query.secret)
            for query in queries
        ]

    def log_probabilities(
        self, queries: Sequence[tuple[TorchEnsemble, Tokens]], scale: float
    ) -> list[Floats]:
        return [teachers.log_probabilities(prefix, scale) for teachers, prefix in queries]

    def close(self) -> None:
        self._start.cache_clear()
