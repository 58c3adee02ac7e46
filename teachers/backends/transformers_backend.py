"""Teachers on a transformers model in this process."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from . import own_cache, shared_attention
from .base import NO_VOTE, Capacity, Floats, Query, Tokens, Votes, reach
from .loading import ConfigFacts
from .torch_ensemble import ModelPath, TorchEnsemble
from .torch_votes import drawn_tokens, scores_of, top_plausible_tokens, top_tokens

_CPU_MEMORY_LIMIT = 4 * 2**30
_MOST_RECORDS = 8  # each attends over the columns of all, so more would waste time
_WIDEST_REACH_IN_TILES = 8  # past it, most logits would be kept until the last tile
_WHOLE_ROWS = 128  # of logits at once, where a vote or a distribution needs them


def _path_for(model: PreTrainedModel) -> ModelPath:
    if shared_attention.supports(model):
        return shared_attention.FastPath(model)
    return own_cache.GeneralPath(model)


class TransformersBackend(ConfigFacts):
    """Takes over `model`. `memory_limit` bounds the bytes of a cohort's caches."""

    @torch.inference_mode()
    def __init__(
        self, model: PreTrainedModel, memory_limit: int | None = None, max_tokens: int = 64
    ) -> None:
        self._device = model.eval().device
        self.dtype: str | None = str(model.dtype).removeprefix("torch.")
        self.is_steady = model.dtype == torch.float32
        super().__init__(model.config, model.generation_config)
        self._path = _path_for(model)
        if memory_limit is None and self._device.type == "cuda":
            memory_limit = int(0.8 * torch.cuda.mem_get_info(self._device)[0])
        self._memory_limit = memory_limit or _CPU_MEMORY_LIMIT
        self._start = lru_cache(maxsize=1)(self._path.start)
        rows = 1
        if self._path.shares_records:
            fitting = 0.75 * self._memory_limit / self._start(()).teacher_bytes(max_tokens)
            rows = min(int(fitting), self._path.pass_tokens * 4 // 3)
        self.capacity = Capacity(rows, _MOST_RECORDS, cohorts=1)

    @torch.inference_mode()
    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> TorchEnsemble:
        own_tokens = [prompt[len(shared) :] for prompt in prompts]
        return TorchEnsemble(self._path, self._start(tuple(shared)), own_tokens, self._memory_limit)

    @torch.inference_mode()
    def votes(self, queries: Sequence[Query]) -> list[Votes]:
        votes = [np.empty(query.teachers.size, dtype=np.int64) for query in queries]
        for ensemble, indices in _grouped(query.teachers for query in queries):
            asked = [queries[index] for index in indices]
            biases = self._on_device(np.array([query.bias for query in asked]))
            for teachers, states in ensemble.states([tuple(query.prefix) for query in asked]):
                chosen = self._chosen(asked, states, biases)
                for index, row in zip(indices, chosen.cpu().numpy(), strict=True):
                    votes[index][teachers] = row
        return votes

    def _chosen(self, asked: Sequence[Query], states: Tensor, biases: Tensor) -> Tensor:
        if all(query.secret is None for query in asked):
            tiles = self._path.logits(states.flatten(0, 1))
            scales = self._on_device([query.scale for query in asked])
            reaches = [reach(query.min_p) for query in asked]
            if not any(query.min_p for query in asked):
                return top_tokens(tiles, scales, biases)
            if max(reaches) <= _WIDEST_REACH_IN_TILES:
                return top_plausible_tokens(tiles, scales, biases, self._on_device(reaches))
        return torch.stack(list(map(self._from_whole_rows, asked, states, biases)))

    def _from_whole_rows(self, query: Query, states: Tensor, bias: Tensor) -> Tensor:
        chosen = []
        for logits in self._whole_logits(states):
            for rows in logits.split(16):  # keeps the temporary scores in the processor's cache
                scores = scores_of(rows, query.scale, bias, query.min_p)
                if query.secret is None:
                    top, token = scores.max(dim=1)
                    chosen.append(torch.where(top.isfinite(), token, NO_VOTE))
                else:
                    uniforms = torch.from_numpy(query.secret.random(len(rows))).to(self._device)
                    chosen.append(drawn_tokens(scores, uniforms))
        return torch.cat(chosen)

    @torch.inference_mode()
    def log_probabilities(
        self, queries: Sequence[tuple[TorchEnsemble, Tokens]], scale: float
    ) -> list[Floats]:
        size = self.vocabulary_size
        results: list[Floats] = [np.empty((each.size, size), np.float32) for each, _ in queries]
        for ensemble, indices in _grouped(ensemble for ensemble, _ in queries):
            for teachers, states in ensemble.states([tuple(queries[i][1]) for i in indices]):
                places = ((index, teacher) for index in indices for teacher in teachers)
                for logits in self._whole_logits(states.flatten(0, 1)):
                    rows = (scale * logits.float()).log_softmax(-1).cpu().numpy()
                    for row, (index, teacher) in zip(rows, places, strict=False):
                        results[index][teacher] = row
        return results

    def _whole_logits(self, states: Tensor) -> Iterator[Tensor]:
        return (torch.cat([*self._path.logits(rows)], dim=1) for rows in states.split(_WHOLE_ROWS))

    def _on_device(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._device)

    def close(self) -> None:
        self._start.cache_clear()


def _grouped(ensembles: Iterable[TorchEnsemble]) -> Iterable[tuple[TorchEnsemble, list[int]]]:
    indices = defaultdict(list)
    for index, ensemble in enumerate(ensembles):
        indices[ensemble].append(index)
    return indices.items()
