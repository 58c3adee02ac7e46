"""Takes clipped sums on servers. Each replica adds up its own teachers, and is read once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...errors import BackendError
from ...prompts.tokens import Tokens
from ..http.endpoint import Client, Failure, Refused, Replica, reading, with_retries
from ..http.polling import Batching, Teachers, poll_replica
from ..http.replicas import Replicas
from ..protocol import Request
from ..reductions import ClippedSum, ScoreSum
from .sums import TRIES, Sum, Total
from .wire import SUM_ROUTES

Probe = Callable[[Replica], object]


@dataclass(frozen=True, eq=False, repr=False)
class _Try:
    client: Client
    asked: Sum
    teachers: Teachers
    prefix: Tokens

    def open(self, replica: Replica) -> None:
        _call(self.client, replica, "open", self.asked.opening())

    def answers(self, replica: Replica, teachers: list[int]) -> list[None]:
        prompts = [self.teachers.prompts[teacher] for teacher in teachers]
        body = {"seats": teachers, "prompts": prompts, "prefix": list(self.prefix)}
        _call(self.client, replica, "add", {"key": self.asked.key, **body})
        return [None] * len(teachers)

    def take(self, replica: Replica, answered: list[int]) -> Total | None:
        parts = _call(self.client, replica, "take", {"key": self.asked.key})
        with reading(replica):
            return self.asked.total(parts, answered)


def probe_sums(client: Client, replica: Replica, public_prompt: list[int], size: int) -> None:
    """Check the server's sums: two equal teachers, one of them sent twice, must total ±2 clips."""
    is_lowered = np.arange(size) % 3 == 0
    asked = Sum.of(ClippedSum(1, np.where(is_lowered, 1e9, -1e9), 1, 1))
    attempt = _Try(client, asked, Teachers([public_prompt] * 2), ())
    attempt.open(replica)
    attempt.answers(replica, [0, 1, 1])
    total = attempt.take(replica, [0, 1])
    # A token that the model rules out is lowered too.
    if total is None or set(total) != {-2, 2} or (total[is_lowered] > 0).any():
        raise Refused(f"{replica.url} no longer takes sums; start it with `hotpate serve`")


def take_sums(
    client: Client,
    replicas: Replicas,
    requests: Sequence[Request[ClippedSum]],
    probe: Probe,
    batching: Batching,
) -> list[ScoreSum]:
    """Each request's sum. If a replica fails, all of its teachers are added again on the others."""

    def ask(replica: Replica, share: list[int]) -> list[Total | None]:
        teachers = defaultdict(list)
        for at, teacher in (seats[index] for index in share):
            teachers[at].append(teacher)
        found = _Share(client, replica, requests, probe, batching).totals(teachers)
        # A request's first seat on this replica carries the total of them all.
        return [found.pop(seats[index][0], None) for index in share]

    cohorts = [request.teachers.prompts for request in requests]
    seats = [(at, teacher) for at, cohort in enumerate(cohorts) for teacher in range(len(cohort))]
    answers = replicas.ask([cohorts[at][teacher] for at, teacher in seats], ask)
    totals = [np.zeros(len(request.reduction.baseline)) for request in requests]
    for (at, _), total in zip(seats, answers, strict=True):
        if total is not None:
            totals[at] += total
    return [
        ScoreSum(total, request.reduction.clip)
        for total, request in zip(totals, requests, strict=True)
    ]


@dataclass(frozen=True, repr=False)
class _Share:
    """What one replica adds up in one step. Its dictionaries are keyed by a request's index."""

    client: Client
    replica: Replica
    requests: Sequence[Request[ClippedSum]]
    probe: Probe
    batching: Batching

    def totals(self, teachers: dict[int, list[int]]) -> dict[int, Total]:
        totals: dict[int, Total] = {}
        for _ in range(TRIES):
            totals |= self._try({at: seats for at, seats in teachers.items() if at not in totals})
            if len(totals) == len(teachers):
                return totals
            with_retries(partial(self.probe, self.replica))  # it may have restarted
        raise BackendError(
            f"{self.replica.url} keeps losing sums; if it is a load balancer, "
            "give each server its own --url"
        )

    def _try(self, teachers: dict[int, list[int]]) -> dict[int, Total]:
        def take(at: int) -> Total | None:
            held = [teacher for teacher in teachers[at] if (tries[at], teacher) in answered]
            return with_retries(partial(tries[at].take, self.replica, held))

        tries = {
            at: _Try(self.client, Sum.of(request.reduction), request.teachers, request.prefix)
            for at, request in enumerate(self.requests)
            if at in teachers
        }
        seats = [(attempt, teacher) for at, attempt in tries.items() for teacher in teachers[at]]
        try:
            with ThreadPoolExecutor(self.batching.connections) as pool:
                openings = (partial(attempt.open, self.replica) for attempt in tries.values())
                list(pool.map(with_retries, openings))
                answered = poll_replica(self.replica, seats, self.probe, self.batching)
                totals = dict(zip(tries, pool.map(take, tries), strict=True))
        except BaseException:
            with suppress(Failure):
                keys = [attempt.asked.key for attempt in tries.values()]
                _call(self.client, self.replica, "drop", {"keys": keys})
            raise
        return {at: total for at, total in totals.items() if total is not None}


def _call(client: Client, replica: Replica, route: str, body: dict[str, Any]) -> Any:
    return client.call(replica, f"{SUM_ROUTES}/{route}", body)
