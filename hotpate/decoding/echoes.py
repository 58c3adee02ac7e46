"""Stops a record from repeating itself or its prompt. It reads only public text, so it is free."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

import numpy as np

from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.template import one_line
from hotpate.teachers.prompts.tokens import Tokens, Vocabulary

_LOOP = 4  # a run of this many tokens that forms a phrase may not be repeated
_LONG_LOOP, _LONG_LOOP_PENALTY = 8, 5.0  # any run this long is penalised if repeated
_LEAST_WORDS, _LEAST_QUOTED, _SAME = 4, 6, 0.7


def without_loops(mask: Floats, prefix: Tokens, vocabulary: Vocabulary) -> Floats:
    """`mask` with repeating tokens barred or penalised, or unchanged if no token would be left."""
    barred, repeated = looping_tokens(prefix, vocabulary), _repeats(prefix, _LONG_LOOP)
    if not (barred or repeated):
        return mask
    result = np.copy(mask)
    result[[run[-1] for run in repeated]] -= _LONG_LOOP_PENALTY
    result[barred] = -np.inf
    return result if result.max() > -np.inf else mask


def _repeats(prefix: Tokens, length: int) -> list[Tokens]:
    """The runs of `length` tokens that one more token would repeat."""
    lasts = (at for at in range(length - 1, len(prefix)) if prefix[at - 1] == prefix[-1])
    runs = (prefix[at + 1 - length : at + 1] for at in lasts)
    return [run for run in runs if run[:-1] == prefix[1 - length :]]


def looping_tokens(prefix: Tokens, vocabulary: Vocabulary) -> list[int]:
    """The tokens that would repeat a phrase. Numbers and long single words may recur."""

    def ends_a_phrase(run: Tokens) -> bool:
        before, words = (vocabulary.decode(tokens).split() for tokens in (run[:-1], run))
        return len(words) > len(before) > 1 and "".join(words).isalpha()

    return [run[-1] for run in _repeats(prefix, _LOOP) if ends_a_phrase(run)]


def without_cue(text: str, lines: Iterable[str]) -> str:
    """`text` without a first word that repeats the prompt's cue, such as "Text:"."""
    first, _, rest = text.partition(" ")
    return rest.lstrip() if first.endswith(":") and first in lines else text


def is_echo(text: str, lines: Iterable[str], describe: str | None = None) -> bool:
    """Whether `text` is nearly one of a prompt's `lines`, or quotes most of one.

    A real record may use the words of `describe`. So it counts as an echo of the line that holds
    the description only if all of its words are in that line.
    """
    words = _words(text)
    if len(words) < _LEAST_WORDS:
        return len(words) > 1 and words in map(_words, lines)
    if describe:
        lines = (
            line for line in lines if one_line(describe) not in line or {*words} <= {*_words(line)}
        )
    return any(_echoes(words, _words(line)) for line in lines)


def _echoes(words: list[str], line: list[str]) -> bool:
    matcher = SequenceMatcher(None, words, line, autojunk=False)
    if matcher.ratio() >= _SAME:
        return True
    is_short = len(words) <= 3 * len(line)  # a long record has more to it than the quotation
    return is_short and matcher.find_longest_match().size >= max(_LEAST_QUOTED, _SAME * len(line))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
