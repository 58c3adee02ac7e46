"""Asks teachers over HTTP, so that a failure caused by one teacher loses only its vote.

Where a run stops must not depend on one record. So a host counts as down only if the public `probe`
fails. One teacher must not cost another its vote either, by sharing its request or by adding load.
So a teacher loses its vote only if it fails when asked alone, and the probe succeeds before and
after.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from ...prompts.tokens import Tokens
from .endpoint import CONNECTIONS, Busy, Failure, Refused, Replica, with_retries
from .replicas import Replicas

T = TypeVar("T")

_PARTS = 32  # a failed request is split in this many; halving would wait out more time-outs


@dataclass(frozen=True, eq=False, repr=False)
class Teachers:
    prompts: list[list[int]]
    # Teachers that were refused. That is quick and may depend on the prefix, so each is asked again
    # alone.
    refused: set[int] = field(default_factory=set)
    # Teachers that failed otherwise. That can take minutes to confirm, so they are not asked again.
    silent: set[int] = field(default_factory=set)


class Batching(NamedTuple):
    """How one replica is asked. A request holds the teachers of one question."""

    prompts_per_request: int
    connections: int = CONNECTIONS


class Askable(Protocol[T]):
    @property
    def teachers(self) -> Teachers: ...

    def answers(self, replica: Replica, teachers: list[int]) -> list[T]:
        """An answer for each of `teachers`. After a Failure it is safe to ask again."""


@dataclass(frozen=True, eq=False, repr=False)
class Question(Generic[T]):
    teachers: Teachers
    prefix: Tokens
    ask: Callable[[Replica, list[list[int]]], list[T]]  # an answer for each prompt, or a Failure

    def answers(self, replica: Replica, teachers: list[int]) -> list[T]:
        return self.ask(replica, [[*self.teachers.prompts[at], *self.prefix] for at in teachers])


Seat = tuple[Askable[T], int]  # one teacher, asked one question


def poll(
    replicas: Replicas,
    questions: Sequence[Question[T]],
    probe: Callable[[Replica], object],
    batching: Batching,
) -> list[list[T | None]]:
    """Each question's answers by teacher, None for one that failed. Raises if all hosts fail."""

    def ask(replica: Replica, share: list[int]) -> list[T | None]:
        found = poll_replica(replica, [seats[at] for at in share], probe, batching)
        return [found.get(seats[at]) for at in share]

    seats = [
        (question, at) for question in questions for at in range(len(question.teachers.prompts))
    ]
    prompts = [question.teachers.prompts[teacher] for question, teacher in seats]
    answers = iter(replicas.ask(prompts, ask))
    return [[next(answers) for _ in question.teachers.prompts] for question in questions]


def poll_replica(
    replica: Replica,
    seats: Sequence[Seat[T]],
    probe: Callable[[Replica], object],
    batching: Batching,
) -> dict[Seat[T], T]:
    """The answers of the teachers that did not fail. Raises if the replica itself is down."""
    return _Share[T](replica, probe).answers(list(seats), batching)


class _Share(Generic[T]):
    """What one replica is asked in one step."""

    def __init__(self, replica: Replica, probe: Callable[[Replica], object]) -> None:
        self._replica, self._probe = replica, probe
        self._answers: dict[Seat[T], T] = {}
        self._is_down = False

    def answers(self, seats: list[Seat[T]], batching: Batching) -> dict[Seat[T], T]:
        groups, suspects = _requests(seats, batching.prompts_per_request), []
        while groups:
            with ThreadPoolExecutor(batching.connections) as pool:
                passed = list(pool.map(self._passes, groups))
            failed = [group for group, ok in zip(groups, passed, strict=True) if not ok]
            suspects += [group[0] for group in failed if len(group) == 1]
            groups = [
                part
                for group in failed
                if len(group) > 1
                for part in _cut(group, -(-len(group) // _PARTS))
            ]
        if suspects:
            self._check_host()
        for seat in suspects:
            self._ask_alone(seat)
        return self._answers

    def _passes(self, group: list[Seat[T]]) -> bool:
        if self._is_down:  # another thread is raising the error
            return False
        try:
            with_retries(lambda: self._ask(group), Busy)
        except Failure:
            self._check_host()  # now, or a dead host would cost a time-out for every teacher
            return False
        return True

    def _ask_alone(self, seat: Seat[T]) -> None:
        teachers, teacher, tried = seat[0].teachers, seat[1], 0
        while teacher not in teachers.silent:
            try:
                return self._ask([seat])
            except Failure as failure:
                self._check_host()
                if (tried := tried + 1) >= failure.teacher_tries:
                    marked = teachers.refused if isinstance(failure, Refused) else teachers.silent
                    return marked.add(teacher)
                failure.pause(tried)

    def _ask(self, group: list[Seat[T]]) -> None:
        answers = group[0][0].answers(self._replica, [teacher for _, teacher in group])
        self._answers.update(zip(group, answers, strict=True))

    def _check_host(self) -> None:
        try:
            with_retries(lambda: self._probe(self._replica))
        except Failure:
            self._is_down = True
            raise


def _requests(seats: list[Seat[T]], size: int) -> list[list[Seat[T]]]:
    together, apart = defaultdict(list), []
    for seat in seats:
        question, teacher = seat
        if teacher in question.teachers.silent:
            continue
        if teacher in question.teachers.refused:
            apart.append([seat])
        else:
            together[question].append(seat)
    return [part for group in together.values() for part in _cut(group, size)] + apart


def _cut(group: list[Seat[T]], size: int) -> list[list[Seat[T]]]:
    return [group[first : first + size] for first in range(0, len(group), size)]
