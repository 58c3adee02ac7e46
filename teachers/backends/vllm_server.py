"""Teachers on `vllm serve`, with exact votes through hotpate's logits processor."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..errors import InputError
from .base import Capacity, Floats, Query, Tokens, Votes, tempered
from .endpoint import CONNECTIONS, MALFORMED, Client, Refused, Replica
from .replicas import Replicas
from .vllm_wire import STEADINESS, Order

_PROMPTS_PER_REQUEST = 1024  # vLLM's limit
_ROWS_PER_REPLICA = 256
_PROBE_TEXT = "The ferry leaves at seven."

Prompts = list[list[int]]


class ServerBackend:
    dtype: str | None = None

    def __init__(
        self, client: Client, replicas: Sequence[Replica], model: dict[str, Any], tokenizer: Any
    ) -> None:
        """`model` is an entry of the server's list of models."""
        self._client, self._replicas, self._model = client, Replicas(replicas), model["id"]
        self.end_tokens = frozenset({tokenizer.eos_token_id} - {None})
        self.capacity = Capacity(_ROWS_PER_REPLICA * len(replicas))
        probe = tokenizer.encode(_PROBE_TEXT)
        first, *others = (self._probe(replica, probe) for replica in replicas)
        for other in others:
            if len(other) != len(first) or np.abs(np.exp(other) - np.exp(first)).sum() > 0.1:
                raise InputError("the replicas do not run the same model; start them alike")
        self.vocabulary_size = len(first)
        self.is_steady = all(self._sample(each, [probe], STEADINESS) == [1] for each in replicas)
        self.context_length = int(model["max_model_len"]) - 1

    def _probe(self, replica: Replica, prompt: list[int]) -> Floats:
        """A server without the processor ignores its arguments and answers 200, so force votes."""
        try:
            size = len(distribution := self._distribution(replica, prompt))
            forced = [size // 3, size // 2]
            biases = (np.where(np.arange(size) == token, 0, -np.inf) for token in forced)
            orders = (Order.of(Query(None, [], 1.0, bias)) for bias in biases)
            if [self._sample(replica, [prompt], each.with_bias)[0] for each in orders] == forced:
                return distribution
        except (Refused, *MALFORMED):
            pass
        raise InputError(
            f"{replica.url} does not run hotpate's logits processor with full log-probabilities; "
            "start it with `hotpate serve`, or use --access top-k"
        )

    def load(self, prompts: Sequence[Tokens], shared: Tokens, max_tokens: int) -> Prompts:
        return [list(prompt) for prompt in prompts]

    def votes(self, queries: Sequence[Query]) -> list[Votes]:
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(self._votes, queries))

    def _votes(self, query: Query) -> Votes:
        order = Order.of(query)

        def ask(replica: Replica, teachers: list[int]) -> list[int]:
            prompts = [[*query.teachers[teacher], *query.prefix] for teacher in teachers]
            votes = self._sample(replica, prompts[:1], order.with_bias)
            votes += self._sample(replica, prompts[1:], order.by_key)
            missed = [at for at in range(1, len(votes)) if votes[at] == order.miss]
            again = self._sample(replica, [prompts[at] for at in missed], order.with_bias)
            for at, vote in zip(missed, again, strict=True):
                votes[at] = vote
            return votes

        return np.array(self._replicas.ask(query.teachers, ask), dtype=np.int64)

    def log_probabilities(
        self, queries: Sequence[tuple[Prompts, Tokens]], scale: float
    ) -> list[Floats]:
        def all_rows(query: tuple[Prompts, Tokens]) -> Floats:
            prompts, prefix = query

            def ask(replica: Replica, indices: list[int]) -> list[Floats]:
                return [self._distribution(replica, [*prompts[at], *prefix]) for at in indices]

            rows = np.array(self._replicas.ask(prompts, ask))
            return tempered(rows.reshape(-1, self.vocabulary_size), scale)

        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(pool.map(all_rows, queries))

    def close(self) -> None:
        self._client.close()

    def _complete(self, replica: Replica, prompts: Prompts, **options: Any) -> list[Any]:
        body = {"model": self._model, "prompt": prompts, "max_tokens": 1, "temperature": 0}
        choices = self._client.call(replica, "completions", body | options)["choices"]
        by_index = {choice["index"]: choice for choice in choices}
        return [by_index[index] for index in range(len(prompts))]

    def _sample(self, replica: Replica, prompts: Prompts, arguments: dict[str, Any]) -> list[int]:
        options = {"vllm_xargs": arguments, "return_token_ids": True, "ignore_eos": True}
        return [
            int(choice["token_ids"][0])
            for first in range(0, len(prompts), _PROMPTS_PER_REQUEST)
            for choice in self._complete(
                replica, prompts[first : first + _PROMPTS_PER_REQUEST], **options
            )
        ]

    def _distribution(self, replica: Replica, prompt: list[int]) -> Floats:
        # The salt keeps out cached blocks that were computed in a batch of teachers.
        (choice,) = self._complete(
            replica, [prompt], logprobs=-1, return_tokens_as_token_ids=True, cache_salt="public"
        )
        found = choice["logprobs"]["top_logprobs"][0]
        return np.array([found[f"token_id:{token}"] for token in range(len(found))], np.float32)
