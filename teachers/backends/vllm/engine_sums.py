"""Takes clipped sums on an engine in this process."""

from collections.abc import Sequence
from typing import Any

from ...errors import BackendError
from ..protocol import Request
from ..reductions import NO_VOTE, ClippedSum, ScoreSum
from .driver import Driver, one_token, together
from .runner import Runner
from .sums import TRIES, Seat, Sum, Total


class EngineSums:
    def __init__(self, driver: Driver, runner: Runner) -> None:
        self._driver, self._runner = driver, runner
        self._unread: list[str] = []  # keys that a step which failed or stalled left open

    async def take(self, requests: Sequence[Request[ClippedSum]]) -> list[ScoreSum]:
        totals: dict[int, Total] = {}
        for _ in range(TRIES):
            left = [at for at in range(len(requests)) if at not in totals]
            found = zip(left, await self._try([requests[at] for at in left]), strict=True)
            totals |= {at: total for at, total in found if total is not None}
            if len(totals) == len(requests):
                return [
                    ScoreSum(totals[at], request.reduction.clip)
                    for at, request in enumerate(requests)
                ]
        raise BackendError("vLLM keeps losing sums; check --engine-args, or use another aggregator")

    async def _try(self, requests: Sequence[Request[ClippedSum]]) -> list[Total | None]:
        if self._unread:
            await self._driver.ranks().drop(self._unread)
        tries = [(request, Sum.of(request.reduction)) for request in requests]
        self._unread = [asked.key for _, asked in tries]
        ranks = [self._driver.ranks(set(request.teachers.ranks)) for request in requests]
        await together([on.open(asked) for on, (_, asked) in zip(ranks, tries, strict=True)])

        all_tokens = await together([self._added(*pair) for pair in tries])
        answered = []
        for (request, asked), tokens in zip(tries, all_tokens, strict=True):
            for teacher in [at for at, token in enumerate(tokens) if token == NO_VOTE]:
                parameters = _parameters(request, asked, teacher)
                tokens[teacher] = await self._runner.alone(request, teacher, parameters)
            answered.append([at for at, token in enumerate(tokens) if token != NO_VOTE])

        parts = await together([on.take(key) for on, key in zip(ranks, self._unread, strict=True)])
        self._unread = []
        return [asked.total(parts[at], answered[at]) for at, (_, asked) in enumerate(tries)]

    async def _added(self, request: Request[ClippedSum], asked: Sum) -> list[int]:
        teachers = range(len(request.teachers.prompts))
        return await self._runner.tokens(
            request, [_parameters(request, asked, teacher) for teacher in teachers]
        )


def _parameters(request: Request[ClippedSum], asked: Sum, teacher: int) -> Any:
    length = len(request.teachers.prompts[teacher]) + len(request.prefix)
    return one_token(extra_args=Seat(asked.key, teacher, length).arguments())
