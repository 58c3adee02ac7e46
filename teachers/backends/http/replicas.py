"""Spreads teachers over replicas, and moves them when one dies."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2s
from typing import TypeVar

from ...errors import BackendError
from ...prompts.tokens import Tokens
from .endpoint import Replica

T = TypeVar("T")


class Replicas:
    def __init__(self, replicas: Sequence[Replica]) -> None:
        self.all = list(replicas)
        self._live = list(range(len(replicas)))

    def ask(
        self, prompts: Sequence[Tokens], ask: Callable[[Replica, list[int]], list[T]]
    ) -> list[T]:
        """One answer for every prompt, or an error. `ask` gets a replica and its prompts' indices.

        A prompt always goes to the same replica while that lives, so its cache stays warm.
        """
        answers: dict[int, T] = {}
        while len(answers) < len(prompts):
            live, shares = list(self._live), defaultdict(list)
            for index, prompt in enumerate(prompts):
                if index not in answers:
                    shares[replica_of(hash(tuple(prompt)), live)].append(index)
            with ThreadPoolExecutor(len(shares)) as pool:
                asked = {at: pool.submit(ask, self.all[at], share) for at, share in shares.items()}
            for at, future in asked.items():
                try:
                    answers.update(zip(shares[at], future.result(), strict=True))
                except BackendError as error:
                    self._retire(at, error)
        return [answers[index] for index in range(len(prompts))]

    def _retire(self, at: int, error: BackendError) -> None:
        remaining = [index for index in self._live if index != at]
        if not remaining:
            raise error from None
        if at in self._live:
            warnings.warn(f"{error}; its teachers move to the other replicas", stacklevel=1)
        self._live = remaining


def replica_of(prompt_hash: int, replicas: list[int]) -> int:
    """Rendezvous hashing: when a replica goes, only its own teachers move."""
    return max(replicas, key=lambda replica: blake2s(f"{prompt_hash} {replica}".encode()).digest())
