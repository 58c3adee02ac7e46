"""Teachers on a vLLM engine that this process owns.

Where a record's teachers all fit in the engine, their requests stay alive and are fed the released
token. Otherwise each step resubmits the prompts over the prefix cache. vLLM stalls without an error
if live requests do not fit, so they are kept to a share of it, and every step has a time limit.
"""

import asyncio
import gc
import itertools
import os
import threading
from collections.abc import AsyncIterator, Coroutine, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ..errors import BackendError, InputError
from . import vllm_setup
from .base import Capacity, Floats, Query, Tokens, Votes, tempered
from .vllm_wire import Order, is_steady, replica_of

T = TypeVar("T")

_LIVE_SHARE = 0.75  # of the engine's request slots and of its cache; the rest serves retries


@dataclass(frozen=True, eq=False, repr=False)
class _Cohort:
    prompts: list[list[int]]
    ranks: list[int]
    cache_tokens: int  # what they hold at a record's end, if nothing is shared but the start


@dataclass(repr=False)
class _Lane:
    """The live requests of one record in the making."""

    cohort: _Cohort
    prefix: list[int] | None = None
    inputs: list["asyncio.Queue[Any]"] = field(default_factory=list)
    outputs: list[Any] = field(default_factory=list)


class VllmBackend:
    def __init__(self, model: str, arguments: dict[str, Any], timeout: float) -> None:
        os.environ.update(vllm_setup.environment())
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        import vllm
        from vllm.engine.protocol import StreamingInput
        from vllm.v1.engine.async_llm import AsyncLLM

        self._vllm, self._streaming_input = vllm, StreamingInput
        try:
            self._engine = AsyncLLM.from_engine_args(vllm.AsyncEngineArgs(model=model, **arguments))
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"vLLM cannot start {model} ({cause}); check --model and --engine-args"
            ) from error
        # A loop of its own, since the caller may be inside one, as in a notebook.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

        config = self._engine.vllm_config
        self.vocabulary_size: int = config.model_config.get_vocab_size()
        self.context_length: int = config.model_config.max_model_len - 1
        self.dtype: str | None = str(config.model_config.dtype).removeprefix("torch.")
        self.is_steady = is_steady(config)
        ends = config.model_config.try_get_generation_config().get("eos_token_id")
        self.end_tokens = frozenset([ends] if isinstance(ends, int) else ends or [])
        self._ranks = list(range(config.parallel_config.data_parallel_size))
        self._block_size = config.cache_config.block_size
        self._slots = int(_LIVE_SHARE * config.scheduler_config.max_num_seqs)
        self._cache_tokens = _LIVE_SHARE * (config.cache_config.kv_cache_size_tokens or 0)
        self.capacity = Capacity(self._slots * len(self._ranks))
        self._timeout = timeout
        self._lanes: dict[Hashable, _Lane] = {}
        self._ids = map(str, itertools.count())

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> _Cohort:
        ranks = [replica_of(hash(tuple(prompt)), self._ranks) for prompt in prompts]
        own = sum(
            len(prompt) - len(shared) + max_tokens + 2 * self._block_size for prompt in prompts
        )
        # Requests that start together may each compute the shared start before it is cached.
        return _Cohort(
            [list(prompt) for prompt in prompts], ranks, own + len(prompts) * len(shared)
        )

    def votes(self, queries: Sequence[Query]) -> list[Votes]:
        try:
            return self._run(self._all_votes(queries))
        except _Stalled:
            if not self._lanes:
                raise
        self._slots = 0  # from now on nothing stays alive
        self._run(self._close_lanes(list(self._lanes)))
        return self._run(self._all_votes(queries))

    def log_probabilities(
        self, queries: Sequence[tuple[_Cohort, Tokens]], scale: float
    ) -> list[Floats]:
        async def distribution(prompt: list[int]) -> Floats:
            parameters = self._parameters(logprobs=-1, flat_logprobs=True)
            # The salt keeps out cached blocks that were computed in a batch of teachers.
            found = (await self._once(prompt, parameters, 0, cache_salt="public")).logprobs
            row = np.full(self.vocabulary_size, -np.inf, dtype=np.float32)
            row[found.token_ids[:]] = found.logprobs[:]
            return row

        async def all_rows(cohort: _Cohort, prefix: Tokens) -> Floats:
            rows = await _all([distribution([*prompt, *prefix]) for prompt in cohort.prompts])
            return tempered(np.array(rows).reshape(-1, self.vocabulary_size), scale)

        return self._run(_all([all_rows(*query) for query in queries]))

    def close(self) -> None:
        async def shut_down() -> None:
            self._engine.shutdown()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        # Its finalizer fails noisily if it runs as the interpreter exits.
        del self._engine, self._lanes
        gc.collect()

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        limited = asyncio.wait_for(work, self._timeout)
        try:
            return asyncio.run_coroutine_threadsafe(limited, self._loop).result()
        except TimeoutError:
            raise _Stalled(
                f"vLLM did not answer within {self._timeout:g} s; raise --timeout"
            ) from None
        except Exception as error:
            # The error's own words are left out, since they may describe a private prompt.
            raise BackendError(f"vLLM failed ({type(error).__name__}); see its log") from None

    async def _all_votes(self, queries: Sequence[Query]) -> list[Votes]:
        by_lane = {query.lane: query for query in queries}
        await self._close_lanes(
            [
                name
                for name, lane in self._lanes.items()
                if name not in by_lane or not _continues(by_lane[name], lane)
            ]
        )
        for name, query in by_lane.items():
            if name is not None and name not in self._lanes and self._fits(query.teachers):
                self._lanes[name] = _Lane(query.teachers)
        return await _all([self._votes(query) for query in queries])

    def _fits(self, cohort: _Cohort) -> bool:
        live = [cohort, *(lane.cohort for lane in self._lanes.values())]
        busiest = np.bincount([rank for each in live for rank in each.ranks], minlength=1).max()
        share = busiest / max(1, sum(len(each.ranks) for each in live))
        tokens = share * sum(each.cache_tokens for each in live)
        return bool(busiest <= self._slots and tokens <= self._cache_tokens)

    async def _votes(self, query: Query) -> Votes:
        cohort, order, lane = query.teachers, Order.of(query), self._lanes.get(query.lane)
        by_key, with_bias = (
            self._parameters(extra_args=a) for a in (order.by_key, order.with_bias)
        )
        carriers = {cohort.ranks.index(rank) for rank in set(cohort.ranks)}
        teachers = range(len(cohort.prompts))
        parameters = [with_bias if teacher in carriers else by_key for teacher in teachers]

        async def resubmitted(teacher: int, parameters: Any) -> int:
            prompt = [*cohort.prompts[teacher], *query.prefix]
            return int((await self._once(prompt, parameters, cohort.ranks[teacher])).token_ids[0])

        # A live request cannot vote twice at one prefix, so a retry is resubmitted.
        if lane is not None and lane.prefix != list(query.prefix):
            votes = await self._advance(lane, list(query.prefix), parameters)
        else:
            votes = await _all([resubmitted(teacher, parameters[teacher]) for teacher in teachers])
        missed = [t for t in teachers if votes[t] == order.miss and t not in carriers]
        result = np.array(votes, dtype=np.int64)
        result[missed] = await _all([resubmitted(teacher, with_bias) for teacher in missed])
        return result

    async def _advance(self, lane: _Lane, prefix: list[int], parameters: list[Any]) -> list[int]:
        if lane.prefix is None:
            fresh = [[*prompt, *prefix] for prompt in lane.cohort.prompts]
            for rank in lane.cohort.ranks:
                lane.inputs.append(asyncio.Queue())
                stream = _drain(lane.inputs[-1])
                lane.outputs.append(self._generate(stream, self._parameters(), rank))
        else:
            fresh = [prefix[len(lane.prefix) :]] * len(parameters)
        lane.prefix = prefix
        for queue, tokens, each in zip(lane.inputs, fresh, parameters, strict=True):
            queue.put_nowait(self._streaming_input({"prompt_token_ids": list(tokens)}, each))

        async def vote(outputs: AsyncIterator[Any]) -> int:
            return int((await anext(outputs)).outputs[0].token_ids[-1])

        return await _all([vote(outputs) for outputs in lane.outputs])

    async def _close_lanes(self, names: list[Hashable]) -> None:
        lanes = [self._lanes.pop(name) for name in names]
        await _all([outputs.aclose() for lane in lanes for outputs in lane.outputs])

    async def _once(self, tokens: list[int], parameters: Any, rank: int, **prompt: Any) -> Any:
        request = {"prompt_token_ids": tokens, **prompt}
        return [output async for output in self._generate(request, parameters, rank)][-1].outputs[0]

    def _generate(self, prompt: Any, parameters: Any, rank: int) -> Any:
        pinned = rank if len(self._ranks) > 1 else None
        return self._engine.generate(prompt, parameters, next(self._ids), data_parallel_rank=pinned)

    def _parameters(self, **extra: Any) -> Any:
        return self._vllm.SamplingParams(
            temperature=0,
            max_tokens=1,
            ignore_eos=True,
            detokenize=False,
            output_kind=self._vllm.sampling_params.RequestOutputKind.DELTA,
            **extra,
        )


class _Stalled(BackendError):
    pass


def _continues(query: Query, lane: _Lane) -> bool:
    fed = lane.prefix or []
    return query.teachers is lane.cohort and list(query.prefix[: len(fed)]) == fed


async def _drain(queue: "asyncio.Queue[Any]") -> AsyncIterator[Any]:
    while True:
        yield await queue.get()


async def _all(work: list[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but a failure or a time-out leaves nothing running."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in work]
    return [task.result() for task in tasks]
