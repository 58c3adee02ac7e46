"""Each teacher's exact votes along a fixed continuation, through `hotpate.generate`."""

import csv
import math
import time
import warnings
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from transformers import AutoTokenizer

import hotpate
from hotpate.mechanisms import Account, Answer, ClippedSum, Mechanism, Noise, Session, Sizing, Step

Votes = NDArray[np.int64]  # [attempts, teachers]


@dataclass
class Walk(Session):
    """Records the teachers' votes, and releases the tokens of `continuation` whatever they are.

    It answers with a failure until a prefix has `draws` rows, since a retry has fresh randomness.
    """

    continuation: list[int]
    draws: int
    sums: bool  # of the teachers' scores, in place of their votes
    rows: list[Any] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # that the backend took for each row
    asked_at: float = 0.0
    receipt: dict[str, Any] = field(default_factory=dict)

    @property
    def votes(self) -> Votes:
        return np.array(self.rows)

    def request(self, step: Step) -> Any:
        self.asked_at = time.perf_counter()
        assert step.log_public is not None
        return ClippedSum(1, step.log_public, 1, 100) if self.sums else super().request(step)

    def release(self, result: Any, step: Step) -> Answer:
        self.seconds.append(time.perf_counter() - self.asked_at)
        self.rows.append(result.total if self.sums else result.votes)
        done, draw = divmod(len(self.rows), self.draws)
        if draw:
            return Answer(None, False)
        return Answer(self.continuation[done - 1], False)


def walk(
    texts: list[str],
    model: str,
    steps: int,
    draws: int = 1,
    sums: bool = False,
    **options: Any,
) -> Walk:
    """Every walk has the same shared randomness, and puts any two texts in the same order."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokens = tokenizer.encode(" I would like to ask" * steps, add_special_tokens=False)
    session = Walk(tokens[:steps], draws, sums)

    class Recorder(Mechanism):
        is_private = False

        @classmethod
        def calibrate(cls, sizing: Sizing) -> Self:
            return cls(sizing.layout, sizing.teachers)

        @property
        def tokens(self) -> float:
            return math.inf

        def open(self, account: Account, noise: Noise) -> Session:
            return session

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        session.receipt = hotpate.generate(
            texts,
            epsilon=math.inf,
            describe="Messages to a clinic",
            model=model,
            aggregator=Recorder,
            records=len(texts),
            teachers=len(texts),
            num_records=1,
            max_tokens=steps,
            retries=draws - 1,
            novelty=0,
            seed=0,
            insecure_noise_seed=0,
            quiet=True,
            **options,
        ).receipt
    return session


def moved(before: Votes, with_one_more: Votes) -> int:
    """How many votes differ. The added teacher's place is hidden, so the best fit is taken."""
    if_ahead = (before != with_one_more[:, :-1]).sum(axis=0)
    if_behind = (before != with_one_more[:, 1:]).sum(axis=0)
    places = range(with_one_more.shape[1])
    return int(min(if_ahead[:place].sum() + if_behind[place:].sum() for place in places))


def clinic_messages() -> list[str]:
    lines = (files("hotpate") / "data/clinic_messages.csv").read_text("utf-8").splitlines()
    return [row["text"] for row in csv.DictReader(lines)]
