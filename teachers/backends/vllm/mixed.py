"""One call may ask for both votes and sums, which vLLM's backends take one after the other."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..protocol import Request
from ..reductions import ClippedSum, Histogram, Reduced, ScoreSum, Vote


def by_reduction(
    requests: Sequence[Request[Any]],
) -> tuple[list[Request[Vote]], list[Request[ClippedSum]]]:
    votes = [request for request in requests if isinstance(request.reduction, Vote)]
    return votes, [request for request in requests if not isinstance(request.reduction, Vote)]


def in_order(
    requests: Sequence[Request[Any]], histograms: Iterable[Histogram], sums: Iterable[ScoreSum]
) -> list[Reduced]:
    of_votes, of_sums = iter(histograms), iter(sums)
    return [
        next(of_votes) if isinstance(request.reduction, Vote) else next(of_sums)
        for request in requests
    ]
