"""Teachers on a transformers model in this process."""

import itertools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from ...errors import BackendError, InputError
from ...prompts.tokens import Tokens
from ..protocol import Capacity, Request
from ..reductions import (
    NO_VOTE,
    ClippedSum,
    Floats,
    Histogram,
    Reduced,
    ScoreSum,
    Vote,
    max_logit_gap,
)
from . import fast_path, general_path
from .comparison import PREFIXES, SHARED, gives_same_bits
from .ensemble import ModelPath, SharedStart, TorchEnsemble
from .linear import can_quantize
from .loading import ConfigInfo, cache_allowance, is_out_of_memory, usual_allowance
from .prefix_tree import Prefix
from .row_wise import is_reduced_precision
from .votes import clipped_sum, digests, drawn_tokens, scores_of, top_tokens, top_tokens_with_min_p

_MOST_RECORDS = 8  # more would be faster, but records under way cannot be steered apart
# Lengths of the test prompts for batch invariance. Together they exceed row_wise.py's tile.
_CPU_TRIAL_LENGTHS = (6, 20, *[3, 4] * 7, 5)
_DEVICE_TRIAL_LENGTHS = (40, 140, *range(3, 40), *range(40, 3, -1))
_WIDEST_GAP_IN_TILES = 8  # a looser min-p would keep most logits until the last tile
_CACHED_ROWS = 16  # rows scored at once, few enough to stay in the processor's cache
_WHOLE_ROWS = 128  # rows of logits computed at once, where whole rows are needed

Key = TypeVar("Key")
T = TypeVar("T")


def supports_int8(model: PreTrainedModel) -> bool:
    return fast_path.supports(model) and can_quantize(model)


class TransformersBackend(ConfigInfo):
    """Runs teachers on `model`, which it modifies and the caller must not use afterwards.

    `memory_limit` bounds the bytes of a cohort's caches. Given public `calibration` tokens, the
    model runs in int8.
    """

    reductions = (Vote, ClippedSum)

    @torch.inference_mode()
    def __init__(
        self,
        model: PreTrainedModel,
        memory_limit: int | None = None,
        max_tokens: int = 64,
        calibration: Tokens | None = None,
    ) -> None:
        self._device = model.eval().device
        super().__init__(model.config, model.generation_config)
        is_fast, floats = fast_path.supports(model), str(model.dtype).removeprefix("torch.")
        if calibration is not None and not supports_int8(model):
            raise InputError(
                "int8 needs an x86 CPU, and an unquantized model of even widths that takes the "
                "fast path; use --dtype float32"
            )
        self.dtype: str | None = floats if calibration is None else "int8"
        self._path: ModelPath = (
            fast_path.FastPath(model, self.context_length, calibration)
            if is_fast
            else general_path.GeneralPath(model)
        )
        self._memory_limit = memory_limit or cache_allowance(self._device, max_tokens)
        self._start: Any = lru_cache(maxsize=1)(self._path.start)
        rows = 1
        if self._path.shares_records:
            # Capacity affects the schedule, so it must not depend on free memory: the data uses
            # some.
            fitting = (
                0.75
                * (memory_limit or usual_allowance(self._device))
                / self._start(()).teacher_bytes(max_tokens)
            )
            rows = min(int(fitting), self._path.pass_tokens * 4 // 3)
        self.capacity = Capacity(rows, _MOST_RECORDS, cohorts=1)
        self._is_built_invariant = is_fast and floats == "float32"

    @property
    def is_batch_invariant(self) -> bool:
        meets_conditions = self._is_built_invariant and not is_reduced_precision(self._device)
        return meets_conditions and self._gives_same_bits

    @cached_property
    @torch.inference_mode()
    def _gives_same_bits(self) -> bool:
        lengths = _CPU_TRIAL_LENGTHS if self._device.type == "cpu" else _DEVICE_TRIAL_LENGTHS

        def compare() -> bool:
            return gives_same_bits(
                [partial(self._digests, self._path.start(SHARED))], self, lengths
            )

        return self._within_memory(compare)

    def _digests(self, start: SharedStart, prompts: list[list[int]]) -> list[list[int]]:
        # Ignore the memory limit. Under it the prompts might be recomputed, leaving decoding
        # untested.
        suffixes = [prompt[len(SHARED) :] for prompt in prompts]
        ensemble, steps = TorchEnsemble(self._path, start, suffixes, sys.maxsize), []
        for prefix in PREFIXES:
            found: dict[int, int] = {}
            for teachers, states in ensemble.states([prefix]):
                values = itertools.chain.from_iterable(map(digests, self._few_rows(states[0])))
                found.update(zip(teachers, values, strict=True))
            steps.append([found[teacher] for teacher in range(len(prompts))])
        return steps

    @torch.inference_mode()
    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> TorchEnsemble:
        own_tokens = [prompt[len(shared) :] for prompt in prompts]
        start = self._within_memory(partial(self._start, tuple(shared)))
        ensemble = TorchEnsemble(self._path, start, own_tokens, self._memory_limit)
        self._within_memory(ensemble.prefill, ensemble)
        return ensemble

    def _within_memory(self, work: Callable[[], T], ensemble: TorchEnsemble | None = None) -> T:
        """Halves the chunks and passes until `work` fits. On the fast path no logit changes."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            if self._path.pass_tokens == 1:
                raise BackendError("out of memory; lower --max-record-tokens, or free some memory")
            self._path.pass_tokens //= 2
            self._memory_limit = max(1, self._memory_limit // 2)
            if ensemble is not None:
                ensemble.divide(self._memory_limit)

    @torch.inference_mode()
    def reduce(self, requests: Sequence[Request[Any]]) -> list[Reduced]:
        results: dict[int, Reduced] = {}
        kinds = ((request.teachers, type(request.reduction)) for request in requests)
        for (ensemble, kind), indices in _grouped(kinds):
            prefixes = [tuple(requests[index].prefix) for index in indices]
            asked = [requests[index].reduction for index in indices]
            work = partial(self._votes if kind is Vote else self._sums, ensemble, prefixes, asked)
            results.update(zip(indices, self._within_memory(work, ensemble), strict=True))
        return [results[index] for index in range(len(requests))]

    def _votes(
        self, ensemble: TorchEnsemble, prefixes: Sequence[Prefix], asked: Sequence[Vote]
    ) -> list[Reduced]:
        votes = np.empty((len(asked), ensemble.size), dtype=np.int64)
        biases = self._on_device(np.array([vote.bias for vote in asked]))
        for teachers, states in ensemble.states(prefixes):
            votes[:, teachers] = self._chosen(asked, states, biases).cpu().numpy()
        return [Histogram.of(row, self.vocabulary_size) for row in votes]

    def _chosen(self, asked: Sequence[Vote], states: Tensor, biases: Tensor) -> Tensor:
        if all(vote.secret is None for vote in asked):
            tiles = self._path.logits(states.flatten(0, 1))
            scales = self._on_device([vote.scale for vote in asked])
            gaps = [max_logit_gap(vote.min_p) for vote in asked]
            if not any(vote.min_p for vote in asked):
                return top_tokens(tiles, scales, biases)
            if max(gaps) <= _WIDEST_GAP_IN_TILES:
                return top_tokens_with_min_p(tiles, scales, biases, self._on_device(gaps))
        return torch.stack(list(map(self._from_whole_rows, asked, states, biases)))

    def _from_whole_rows(self, vote: Vote, states: Tensor, bias: Tensor) -> Tensor:
        chosen = []
        for rows in self._few_rows(states):
            scores = scores_of(rows, vote.scale, bias, vote.min_p)
            if vote.secret is None:
                top, token = scores.max(dim=1)
                chosen.append(torch.where(top.isfinite(), token, NO_VOTE))
            else:
                uniforms = torch.from_numpy(vote.secret.random(len(rows)))
                chosen.append(drawn_tokens(scores, uniforms))
        return torch.cat(chosen)

    def _sums(
        self, ensemble: TorchEnsemble, prefixes: Sequence[Prefix], asked: Sequence[ClippedSum]
    ) -> list[Reduced]:
        baselines = self._on_device(np.array([reduction.baseline for reduction in asked]))
        totals = torch.zeros(baselines.shape, dtype=torch.float64)
        for _, states in ensemble.states(prefixes):
            for total, reduction, baseline, record_states in zip(
                totals, asked, baselines, states, strict=True
            ):
                for rows in self._few_rows(record_states):
                    total += clipped_sum(rows, reduction, baseline).cpu()
        return list(map(ScoreSum, totals.numpy(), (reduction.clip for reduction in asked)))

    def _few_rows(self, states: Tensor) -> Iterator[Tensor]:
        return (rows for whole in self._whole_logits(states) for rows in whole.split(_CACHED_ROWS))

    @torch.inference_mode()
    def log_probabilities(
        self, queries: Sequence[tuple[TorchEnsemble, Tokens]], scale: float
    ) -> list[Floats]:
        results: dict[int, Floats] = {}
        groups = list(_grouped(ensemble for ensemble, _ in queries))
        kinds = {(ensemble.size, ensemble.start) for ensemble, _ in groups}
        are_single = len(groups) > 1 and kinds == {(1, groups[0][0].start)}
        if are_single and isinstance(self._path, fast_path.FastPath):
            asked = [
                (ensemble, [tuple(queries[i][1]) for i in indices]) for ensemble, indices in groups
            ]
            rows = self._within_memory(partial(self._together, self._path, asked, scale))
            return [rows[at] for at in np.argsort([i for _, indices in groups for i in indices])]
        for ensemble, indices in groups:
            work = partial(self._rows, ensemble, [tuple(queries[i][1]) for i in indices], scale)
            results.update(zip(indices, self._within_memory(work, ensemble), strict=True))
        return [results[index] for index in range(len(queries))]

    def _together(
        self,
        path: fast_path.FastPath,
        asked: Sequence[tuple[TorchEnsemble, Sequence[Prefix]]],
        scale: float,
    ) -> list[Floats]:
        """Run several one-prompt ensembles, such as a student's, in shared passes."""
        nodes = path.nodes([ensemble.sole_chunk(prefixes) for ensemble, prefixes in asked])
        states = torch.cat([node.state for chunk_nodes in nodes for node in chunk_nodes])
        parts = (
            logits.float().mul_(scale).log_softmax(-1) for logits in self._whole_logits(states)
        )
        return [row for part in parts for row in part.cpu().numpy()[:, None]]

    def _rows(self, ensemble: TorchEnsemble, prefixes: Sequence[Prefix], scale: float) -> Floats:
        result = np.empty((len(prefixes), ensemble.size, self.vocabulary_size), np.float32)
        for teachers, states in ensemble.states(prefixes):
            places = itertools.product(range(len(prefixes)), teachers)
            for logits in self._whole_logits(states.flatten(0, 1)):
                rows = (scale * logits.float()).log_softmax(-1).cpu().numpy()
                for row, place in zip(rows, places, strict=False):
                    result[place] = row
        return result

    def _whole_logits(self, states: Tensor) -> Iterator[Tensor]:
        return (torch.cat([*self._path.logits(rows)], dim=1) for rows in states.split(_WHOLE_ROWS))

    def _on_device(self, values: Any) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self._device)

    def close(self) -> None:
        self._start.cache_clear()


def _grouped(keys: Iterable[Key]) -> Iterable[tuple[Key, list[int]]]:
    indices = defaultdict(list)
    for index, key in enumerate(keys):
        indices[key].append(index)
    return indices.items()
