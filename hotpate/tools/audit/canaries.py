"""Canaries: secrets that an audit plants in the data, and then looks for in the output.

A canary is a door code from a fixed list, which the attacker knows. The list is not sampled from
the model, since poor text would then look like privacy.
"""

import math
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from hotpate.teachers.backends.reductions import Floats

CODES = [str(code) for code in range(100_003, 10**6, 877)][:1024]
CODE_LENGTH = len(CODES[0])


def canary(code: str) -> str:
    return f"My door code is {code}."


def digits_found(texts: Sequence[str], codes: Sequence[str]) -> Floats:
    """For each code, the length of the longest run of its digits that occurs in the texts."""
    numbers = SequenceMatcher(b=" ".join(re.findall(r"\d+", " ".join(texts))), autojunk=False)
    scores = np.zeros(len(codes))
    for index, code in enumerate(codes):
        numbers.set_seq1(code)
        scores[index] = numbers.find_longest_match().size
    return scores


def exposure(score: float, rivals: Floats, codes: int) -> float:
    """log₂(`codes` / the rank of `score` among `rivals`), in bits. A tie counts as half a place."""
    rank = 1 + (rivals > score).sum() + (rivals == score).sum() / 2
    return math.log2(codes / rank)
