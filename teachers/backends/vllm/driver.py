"""Starts a vLLM engine, runs requests on it under a time limit, and stops it."""

import asyncio
import gc
import itertools
import os
import threading
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from ...errors import BackendError
from .ranks import Ranks
from .setup import Launch, cannot_start

T = TypeVar("T")


class Stalled(BackendError):
    pass


class Driver:
    def __init__(self, model: str, launch: Launch, timeout: float) -> None:
        os.environ.update(launch.environment)
        import vllm
        from vllm.engine.protocol import StreamingInput
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        self.streaming_input = StreamingInput
        try:
            self._engine = AsyncLLM.from_engine_args(
                vllm.AsyncEngineArgs(model=model, **launch.arguments),
                # Otherwise a step holds only 128 sequences and 2,048 tokens, on any GPU.
                usage_context=UsageContext.LLM_CLASS,
            )
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise cannot_start(model, error) from error
        # A loop of its own, since the caller may be inside one, as in a notebook.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.config, self.timeout = self._engine.vllm_config, timeout
        self._ids = map(str, itertools.count())

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        limited = asyncio.wait_for(work, self.timeout)
        try:
            return asyncio.run_coroutine_threadsafe(limited, self._loop).result()
        except TimeoutError:
            raise Stalled(
                f"vLLM did not answer within {self.timeout:g} s; raise --timeout"
            ) from None
        except BackendError:
            raise
        except Exception as error:
            # The error's own words are left out, since they may describe a private prompt.
            raise BackendError(f"vLLM failed ({type(error).__name__}); see its log") from None

    async def once(self, prompt: dict[str, Any], parameters: Any, rank: int) -> Any:
        return [output async for output in self.generate(prompt, parameters, rank)][-1].outputs[0]

    def generate(self, prompt: Any, parameters: Any, rank: int) -> Any:
        pinned = rank if self.config.parallel_config.data_parallel_size > 1 else None
        return self._engine.generate(prompt, parameters, next(self._ids), data_parallel_rank=pinned)

    def ranks(self, numbers: Iterable[int] | None = None) -> Ranks:
        return Ranks(self._engine, numbers)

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
        del self._engine
        gc.collect()


def one_token(**extra: Any) -> Any:
    """Sampling parameters that leave the choice of that token to the logits processor."""
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    return SamplingParams(
        temperature=0,
        max_tokens=1,
        ignore_eos=True,
        detokenize=False,
        output_kind=RequestOutputKind.DELTA,
        **extra,
    )


async def together(work: list[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but a failure or a time-out leaves nothing running."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in work]
    return [task.result() for task in tasks]
