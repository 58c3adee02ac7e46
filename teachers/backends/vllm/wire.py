"""How a vote reaches the logits processor, in vLLM's extra sampling arguments.

A bias is as long as the vocabulary, too much to copy for every teacher. So the first request
carries it, and the others name it by a key. A processor that does not know a key votes for the
`miss` token, and whoever gets that vote asks again with the bias. If it was a true vote, it is
cast again with the same result. That would not hold for an independent draw, so those always carry
their bias.
"""

import base64
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..reductions import Floats, Vote

PROCESSOR = "hotpate.teachers.backends.vllm.processor:VoteProcessor"
WORKER_EXTENSION = "hotpate.teachers.backends.vllm.worker.SumsExtension"
MIDDLEWARE = "hotpate.teachers.backends.vllm.routes.SumRoutes"
SUM_ROUTES = "hotpate/sums"
KEY, SCALE, BIAS, MISS, DRAW, MIN_P = (
    f"hotpate_{name}" for name in ("key", "scale", "bias", "miss", "draw", "min_p")
)


@dataclass(frozen=True)
class VoteArguments:
    by_key: dict[str, Any]
    with_bias: dict[str, Any]
    miss: int | None

    @classmethod
    def of(cls, vote: Vote) -> Self:
        miss = secrets.randbelow(len(vote.bias))
        draw = int(vote.secret is not None)
        by_key = {KEY: secrets.token_hex(12), SCALE: float(vote.scale), MISS: miss, DRAW: draw}
        by_key[MIN_P] = float(vote.min_p)
        encoded = base64.b64encode(vote.bias.astype("<f4").tobytes()).decode()
        with_bias = {**by_key, BIAS: encoded}
        return cls(with_bias, with_bias, None) if draw else cls(by_key, with_bias, miss)


# Asks the processor to vote for token 1 if its engine meets invariance.py's conditions, else for 0.
# A processor that judges by a weaker rule knows another key, so it misses, and votes for 0.
INVARIANCE_PROBE = {KEY: "batch-invariant mode", SCALE: 1.0, MISS: 0, DRAW: 0}
# Asks in the same way whether it takes sums. Change this key if sums.py's protocol changes.
SUMS_PROBE = INVARIANCE_PROBE | {KEY: "sums by seat"}
# Asks it to vote for a checksum of the logits' bits, modulo the vocabulary's size.
DIGEST_PROBE = INVARIANCE_PROBE | {KEY: "digest of the bits"}


def decode_bias(arguments: Mapping[str, Any]) -> Floats:
    return np.frombuffer(base64.b64decode(arguments[BIAS], validate=True), dtype="<f4")
