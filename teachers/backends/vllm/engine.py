"""Teachers on a vLLM engine that this process owns."""

import secrets
from collections.abc import Callable, Coroutine, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from ...errors import BackendError
from ...prompts.tokens import Tokens
from ..http.replicas import replica_of
from ..local.comparison import LENGTHS_FOR_BLOCKS, PREFIXES, gives_same_bits
from ..protocol import Capacity, Draw, Request
from ..reductions import (
    NO_VOTE,
    ClippedSum,
    Floats,
    Histogram,
    Reduced,
    Reduction,
    Vote,
    Votes,
    log_softmax,
)
from .driver import Driver, Stalled, one_token, together
from .engine_sums import EngineSums
from .mixed import by_reduction, in_order
from .public import public_prompt, row_in, whole_row
from .runner import Cohort, Runner
from .wire import DIGEST_PROBE, INVARIANCE_PROBE, SUMS_PROBE, VoteArguments, draw_arguments

T = TypeVar("T")


class VllmBackend:
    can_draw = True

    def __init__(self, driver: Driver) -> None:
        self._driver, config = driver, driver.config
        self.vocabulary_size: int = config.model_config.get_vocab_size()
        self.context_length: int = config.model_config.max_model_len - 1
        self.dtype: str | None = str(config.model_config.dtype).removeprefix("torch.")
        ends = config.model_config.try_get_generation_config().get("eos_token_id")
        self.end_tokens = frozenset([ends] if isinstance(ends, int) else ends or [])
        self._ranks = list(range(config.parallel_config.data_parallel_size))
        self._runner = Runner(self._driver)
        self._sums = EngineSums(self._driver, self._runner)
        self.capacity = Capacity(self._runner.slots * len(self._ranks))
        try:
            self.reductions: tuple[type[Reduction], ...] = (
                (Vote, ClippedSum) if self._every_rank_says_yes(SUMS_PROBE) else (Vote,)
            )
        except BaseException:
            self.close()
            raise

    @cached_property
    def is_batch_invariant(self) -> bool:
        if not self._every_rank_says_yes(INVARIANCE_PROBE):
            return False
        return all(map(self._gives_same_bits, self._ranks))

    def _gives_same_bits(self, rank: int) -> bool:
        """Compare every way in which `rank` can run a teacher.

        A teacher always has the same rank. But other teachers decide whether its request stays
        alive, and whether its prompt stays cached.
        """
        runs = [
            partial(self._digests, rank, is_live=True, is_cached=True),
            partial(self._digests, rank, is_live=False, is_cached=True),
            partial(self._digests, rank, is_live=False, is_cached=False),
        ]
        return gives_same_bits(runs, self, LENGTHS_FOR_BLOCKS)

    def _digests(
        self, rank: int, prompts: list[list[int]], *, is_live: bool, is_cached: bool
    ) -> list[list[int | None]]:
        def uncached() -> Cohort:
            return Cohort(prompts, [rank] * len(prompts), len(PREFIXES), secrets.token_hex(8))

        async def steps() -> list[list[int | None]]:
            cohort, found = uncached(), []
            planned = min(len(prompts), runner.slots) * len(self._ranks)
            parameters = [one_token(extra_args=DIGEST_PROBE)] * len(prompts)
            for prefix in PREFIXES:
                cohort = cohort if is_cached else uncached()
                draft, longest = (cohort if is_live else None), max(map(len, prompts))
                request = Request[Any](cohort, prefix, None, draft, planned, longest)
                await runner.keep_alive([request])
                if is_live and not runner.live:
                    runner.slots = 0  # a path that was not compared must not be used
                tokens = await runner.tokens(request, parameters)
                found.append([None if token == NO_VOTE else token for token in tokens])
            await runner.keep_alive([])
            return found

        runner = self._runner
        return self._run(steps)

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> Cohort:
        ranks = [replica_of(hash(tuple(prompt)), self._ranks) for prompt in prompts]
        return Cohort([list(prompt) for prompt in prompts], ranks, max_tokens)

    def reduce(self, requests: Sequence[Request[Any]]) -> list[Reduced]:
        return self._run(partial(self._reduced, requests))

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `work`. If live requests stall the engine, run it again without them."""
        try:
            return self._driver.run(work())
        except Stalled:
            if not self._runner.live:
                raise
        self._runner.slots = 0  # from now on nothing stays alive
        self._driver.run(self._runner.keep_alive([]))
        return self._driver.run(work())

    def log_probabilities(
        self, queries: Sequence[tuple[Cohort, Tokens]], scale: float
    ) -> list[Floats]:
        async def distribution(prompt: list[int], rank: int) -> Floats:
            output = await self._driver.once(public_prompt(prompt), whole_row(), rank)
            return row_in(output, self.vocabulary_size)

        async def all_rows(cohort: Cohort, prefix: Tokens) -> Floats:
            placed = zip(cohort.prompts, cohort.ranks, strict=True)
            rows = await together(
                [distribution([*prompt, *prefix], rank) for prompt, rank in placed]
            )
            return log_softmax(np.array(rows).reshape(-1, self.vocabulary_size), scale)

        return self._driver.run(together([all_rows(*query) for query in queries]))

    def draw(self, draws: Sequence[Draw]) -> list[int]:
        async def token(request: Request[Any], draw: Draw) -> int:
            parameters = one_token(extra_args=draw_arguments(draw))
            (found,) = await self._runner.tokens(request, [parameters])
            return await self._runner.alone(request, 0, parameters) if found == NO_VOTE else found

        async def tokens() -> list[int]:
            await self._runner.keep_alive(requests)
            return await together(list(map(token, requests, draws)))

        requests = list(map(_as_request, draws))
        if NO_VOTE in (drawn := self._run(tokens)):
            raise BackendError("vLLM failed on a public prompt; see its log")
        return drawn

    def close(self) -> None:
        self._runner.live.clear()  # they would keep the engine from being collected
        self._driver.close()

    def _every_rank_says_yes(self, probe: dict[str, Any]) -> bool:
        probes = [self._runner.probe(rank, probe) for rank in self._ranks]
        return set(self._driver.run(together(probes))) == {1}

    async def _reduced(self, requests: Sequence[Request[Any]]) -> list[Reduced]:
        await self._runner.keep_alive(requests)
        votes, sums = by_reduction(requests)
        return in_order(requests, await self._histograms(votes), await self._sums.take(sums))

    async def _histograms(self, requests: Sequence[Request[Vote]]) -> list[Histogram]:
        asked = [(request, VoteArguments.of(request.reduction)) for request in requests]
        all_votes = await together([self._votes(*pair) for pair in asked])
        for (request, arguments), votes in zip(asked, all_votes, strict=True):
            for teacher in np.flatnonzero(votes == NO_VOTE).tolist():
                parameters = one_token(extra_args=arguments.with_bias)
                votes[teacher] = await self._runner.alone(request, teacher, parameters)
        return [Histogram.of(votes, self.vocabulary_size) for votes in all_votes]

    async def _votes(self, request: Request[Vote], arguments: VoteArguments) -> Votes:
        cohort, runner = request.teachers, self._runner
        by_key, with_bias = (
            one_token(extra_args=extra) for extra in (arguments.by_key, arguments.with_bias)
        )
        carriers = {cohort.ranks.index(rank) for rank in set(cohort.ranks)}
        teachers = range(len(cohort.prompts))
        parameters = [with_bias if teacher in carriers else by_key for teacher in teachers]
        votes = await runner.tokens(request, parameters)
        missed = [t for t in teachers if votes[t] == arguments.miss and t not in carriers]
        result = np.array(votes, dtype=np.int64)
        result[missed] = await together([runner.resubmitted(request, t, with_bias) for t in missed])
        return result


def _as_request(draw: Draw) -> Request[Any]:
    (prompt,) = draw.prompt.prompts
    return Request[Any](draw.prompt.as_public, draw.prefix, None, draw.draft, 1, len(prompt))
