"""Hot PATE's claims on synthetic ensembles of 10,000 teachers, at ε = 1 and δ = 1e-6.

python scripts/paper/diversity_claims.py
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.stats import chisquare

import hotpate

TEACHERS = 10_000


def aggregator(name: str, classes: int, **options: Any) -> hotpate.Aggregator:
    return hotpate.Aggregator(name, epsilon=1, teachers=TEACHERS, classes=classes, **options)


def spend(answer: Callable[[], Any], most: int = 100_000) -> tuple[list[int], int]:
    """The yields, and the number of attempts."""
    answers: list[int | None] = []
    with suppress(hotpate.BudgetExhausted):
        while len(answers) < most:
            answers.append(answer())
    return [token for token in answers if token is not None], len(answers)


def identical() -> None:
    uniform, hot, rng = (
        np.full((1, 1000), 0.001),
        hotpate.CoordinatedSampler(),
        np.random.default_rng(),
    )
    between, gnmax = aggregator("between", 1000), aggregator("gnmax", 1000)
    # Identical teachers cast one coordinated vote, and their independent votes are multinomial.
    yields, attempts = spend(lambda: between(TEACHERS * hot.histogram(uniform)))
    fit = chisquare(np.bincount(yields, minlength=1000)).pvalue
    print(f"identical, between: {len(yields):,} yields of {attempts:,}; uniform with p = {fit:.2f}")
    yields, attempts = spend(lambda: gnmax(rng.multinomial(TEACHERS, uniform[0])))
    print(f"identical, cold gnmax: {len(yields):,} yields of {attempts:,}")


def little_shared() -> None:
    """Each teacher has 5% on three shared tokens, and the rest on a token of its own."""
    shared = np.array([0.025, 0.015, 0.01])
    sparse, rng = aggregator("sparse", 3 + TEACHERS, layout="solo"), np.random.default_rng()

    def answer() -> Any:
        # The coordinated vote, without a teachers × tokens array that is nearly all zeros.
        weights = np.exp(rng.gumbel(size=3 + TEACHERS))
        best = shared * weights[:3]
        private_wins = 0.95 * weights[3:] > best.max()
        return sparse.from_votes(np.where(private_wins, 3 + np.arange(TEACHERS), best.argmax()))

    yields, attempts = spend(answer)
    counts, hits = np.bincount(yields, minlength=4), sparse.receipt["mechanism"]["hits"]
    print(
        f"5% shared, sparse: {len(yields)} yields of {attempts:,} for {hits} hits; "
        f"shared tokens {counts[:3].tolist()}, private tokens {counts[3:].sum()}"
    )


def five_groups(name: str, **options: Any) -> None:
    probs, hot = np.kron(np.eye(5), np.full(10, 0.1)), hotpate.CoordinatedSampler()
    private = aggregator(name, 50, layout="solo", **options)
    yields, _ = spend(lambda: private.from_votes(hot.votes(probs).repeat(TEACHERS // 5)))
    by_group = np.bincount(np.array(yields) // 10, minlength=5).tolist()
    print(f"five groups, {name} {options or ''}: {len(yields):,} yields, by group {by_group}")


if __name__ == "__main__":
    identical()
    little_shared()
    five_groups("weighted")
    five_groups("sparse")
    five_groups("sparse", individual_charging=True)
