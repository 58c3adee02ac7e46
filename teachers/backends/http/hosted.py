"""Teachers on a hosted model that gives only its top log-probabilities, or only samples.

Each teacher's distribution is estimated from the reply to its own prompt, and the vote is taken
here. A poor estimate costs fidelity and never privacy: a teacher still casts one vote at most, from
a vocabulary that the declared tokenizer fixed beforehand.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from ...errors import InputError
from ...prompts.tokens import Tokens
from ..protocol import Capacity, Request
from ..reductions import (
    NO_VOTE,
    Floats,
    Histogram,
    Vote,
    Votes,
    log_softmax,
    max_logit_gap,
    passes_min_p,
)
from .dialect import Dialect
from .endpoint import CONNECTIONS, Client, Refused, Replica, with_retries
from .estimates import Estimate, Estimator
from .polling import Batching, Question, Teachers, poll
from .replicas import Replicas

_UNSTATED_CONTEXT = 2048
_LEAST_UNSEEN_MASS = 0.01

_Query = tuple[Teachers, tuple[int, ...]]  # a cohort and a prefix


class HostedBackend:
    """Asks a host for its top log-probabilities or, if it has none, for `width` samples."""

    dtype: str | None = None
    is_batch_invariant = False
    capacity = Capacity(rows=1)
    reductions = (Vote,)

    def __init__(
        self,
        client: Client,
        replicas: Sequence[Replica],
        model: dict[str, Any],
        tokenizer: Any,
        end_tokens: frozenset[int],
        dialect: Dialect,
        width: int,
    ) -> None:
        self._client, self._replicas = client, Replicas(replicas)
        self._estimator = Estimator(client, dialect, tokenizer, width)
        self.vocabulary_size = len(tokenizer)
        self.context_length = int(model.get("max_model_len") or _UNSTATED_CONTEXT) - 1
        self.end_tokens = end_tokens
        self._latest: dict[_Query, list[Estimate]] = {}  # a retry at the same prefix reuses them

        def first_contact(replica: Replica, _: list[int]) -> list[bool]:
            return [with_retries(lambda: self._estimator.is_answering(replica))]

        if not self._replicas.ask([[]], first_contact)[0]:
            raise InputError(
                f"{replicas[0].url} gave no token of the tokenizer's for a public prompt; "
                "give the served model's own to --tokenizer"
            )

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> Teachers:
        return Teachers([list(prompt) for prompt in prompts])

    def reduce(self, requests: Sequence[Request[Vote]]) -> list[Histogram]:
        queries = [(request.teachers, tuple(request.prefix)) for request in requests]
        known = {query: self._latest[query] for query in queries if query in self._latest}
        self._latest = known | self._estimates([query for query in queries if query not in known])
        return [
            Histogram.of(self._votes(request.reduction, self._latest[query]), self.vocabulary_size)
            for request, query in zip(requests, queries, strict=True)
        ]

    def _votes(self, vote: Vote, estimates: list[Estimate]) -> Votes:
        votes = np.full(len(estimates), NO_VOTE)
        for teacher, estimate in enumerate(estimates):
            tokens = list(estimate)
            logits, bias = np.array(list(estimate.values())), vote.bias[tokens]
            is_kept = passes_min_p(logits, bias, max_logit_gap(vote.min_p))
            scores = np.where(is_kept, vote.scale * logits + bias, -np.inf)
            if vote.secret is not None:
                scores += vote.secret.gumbel(size=len(tokens))
            if np.isfinite(scores.max(initial=-np.inf)):
                votes[teacher] = tokens[scores.argmax()]
        return votes

    def log_probabilities(
        self, queries: Sequence[tuple[Teachers, Tokens]], scale: float
    ) -> list[Floats]:
        """The mass that did not come back is spread evenly over the other tokens."""

        def spread(estimate: Estimate) -> Floats:
            unseen = max(_LEAST_UNSEEN_MASS, 1 - sum(map(math.exp, estimate.values())))
            row = np.full(self.vocabulary_size, math.log(unseen / self.vocabulary_size))
            row[list(estimate)] = list(estimate.values())
            return row

        texts = [(prompt, prefix) for public, prefix in queries for prompt in public.prompts]
        found = map(spread, self._public_estimates(texts))
        rows = (np.array([*islice(found, len(public.prompts))]) for public, _ in queries)
        return [log_softmax(block.reshape(-1, self.vocabulary_size), scale) for block in rows]

    def close(self) -> None:
        self._client.close()

    def _estimates(self, queries: list[_Query]) -> dict[_Query, list[Estimate]]:
        def ask(replica: Replica, prompts: list[list[int]]) -> list[Estimate]:
            return [self._estimator.estimate(replica, prompt) for prompt in prompts]

        questions = {query: Question(*query, ask) for query in queries}
        answers = poll(self._replicas, [*questions.values()], self._probe, Batching(1))
        return {
            query: [answer or {} for answer in by_teacher]
            for query, by_teacher in zip(questions, answers, strict=True)
        }

    def _public_estimates(self, texts: list[tuple[list[int], Tokens]]) -> list[Estimate]:
        """Estimates for public prompts. A refusal gives an empty one, and other failures raise.

        A host may refuse even a public prompt because of the text that has been written after it.
        """

        def one(replica: Replica, prompt: list[int], prefix: Tokens) -> Estimate:
            with suppress(Refused):
                whole = [*prompt, *prefix]
                if estimate := with_retries(lambda: self._estimator.estimate(replica, whole)):
                    return estimate
            with_retries(lambda: self._probe(replica))
            return {}

        def ask(replica: Replica, indices: list[int]) -> list[Estimate]:
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                return list(pool.map(lambda at: one(replica, *texts[at]), indices))

        return self._replicas.ask([prompt for prompt, _ in texts], ask)

    def _probe(self, replica: Replica) -> None:
        if not self._estimator.is_answering(replica):
            raise Refused(f"{replica.url} no longer gives tokens for a public prompt; see its log")
