"""Asks servers about public prompts, many in a request, through the routes in routes.py."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from ...prompts.tokens import Tokens
from ..http.endpoint import CONNECTIONS, Client, Replica, reading, with_retries
from ..http.replicas import Replicas
from ..reductions import Floats
from .wire import PUBLIC_ROUTES, decoded

T = TypeVar("T")

Text = dict[str, Any]  # a prompt, a prefix, and for a draw the processor's arguments


def text_of(prompt: Tokens, prefix: Tokens, **more: Any) -> Text:
    return {"prompt": list(prompt), "prefix": list(prefix), **more}


def spread(
    replicas: Replicas,
    texts: Sequence[Text],
    ask: Callable[[Replica, list[Text]], list[T]],
    texts_per_request: int,
) -> list[T]:
    """An answer for each of `texts`, from the replica that has its prompt cached."""

    def ask_share(replica: Replica, indices: list[int]) -> list[T]:
        share, size = [texts[at] for at in indices], texts_per_request
        calls = (partial(ask, replica, share[at : at + size]) for at in range(0, len(share), size))
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            return list(chain.from_iterable(pool.map(with_retries, calls)))

    return replicas.ask([text["prompt"] for text in texts], ask_share)


def ask_rows(client: Client, size: int, replica: Replica, texts: list[Text]) -> list[Floats]:
    reply = client.call(replica, f"{PUBLIC_ROUTES}/rows", {"texts": texts})
    with reading(replica):
        return [decoded(row, "<f4").reshape(size) for row, _ in zip(reply, texts, strict=True)]


def ask_draws(client: Client, size: int, replica: Replica, texts: list[Text]) -> list[int]:
    reply = client.call(replica, f"{PUBLIC_ROUTES}/draws", {"texts": texts})
    with reading(replica):
        tokens = list(map(int, reply))
        if len(tokens) != len(texts) or min(tokens) < 0 or max(tokens) >= size:
            raise ValueError
    return tokens
