"""How an engine is asked about a public prompt, in this process or in a server's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..reductions import Floats
from .driver import one_token
from .wire import PUBLIC_SALT


def public_prompt(tokens: Sequence[int]) -> dict[str, Any]:
    return {"prompt_token_ids": list(tokens), "cache_salt": PUBLIC_SALT}


def whole_row() -> Any:
    """Sampling parameters that ask for every token's log-probability."""
    return one_token(logprobs=-1, flat_logprobs=True)


def row_in(output: Any, size: int) -> Floats:
    # Every other way to read them makes a Python object for each token.
    (tokens,), (values,), _ = output.logprobs.rows()
    row = np.full(size, -np.inf, dtype=np.float32)
    row[tokens] = values
    return row
