"""A backend that looks its logits up, so that a test of the loop takes milliseconds.

It passes the same contract as the real ones.
"""

from types import SimpleNamespace

import numpy as np

from hotpate.decoding.formats import Line
from hotpate.decoding.model import LanguageModel
from hotpate.teachers.backends.protocol import Capacity
from hotpate.teachers.backends.reductions import (
    ClippedSum,
    Histogram,
    ScoreSum,
    Vote,
    log_softmax,
    max_logit_gap,
    passes_min_p,
)

WORDS = ["\n", "a", "b", "c", "d", "{", "}"]


class TableBackend:
    """`table(prompt, prefix)` gives a teacher's logits. `calls` keeps every call's requests."""

    dtype, is_batch_invariant, reductions = "float64", True, (Vote, ClippedSum)
    context_length, end_tokens = 10**6, frozenset({0})

    def __init__(self, table, vocabulary_size, capacity=Capacity(rows=100)):  # noqa: B008
        self._table, self.vocabulary_size, self.capacity = table, vocabulary_size, capacity
        self.calls = []

    def load(self, prompts, shared, max_tokens):
        return list(prompts)

    def log_probabilities(self, queries, scale):
        rows = ([self._table(prompt, prefix) for prompt in prompts] for prompts, prefix in queries)
        return [log_softmax(np.reshape(block, (-1, self.vocabulary_size)), scale) for block in rows]

    def reduce(self, requests):
        self.calls.append(requests)
        return [
            self._reduced(request.teachers, request.prefix, request.reduction)
            for request in requests
        ]

    def _reduced(self, teachers, prefix, asked):
        if isinstance(asked, ClippedSum):
            (rows,) = self.log_probabilities([(teachers, prefix)], asked.scale)
            scores = np.nan_to_num(asked.weight * (rows - asked.baseline))
            return ScoreSum(scores.clip(-asked.clip, asked.clip).sum(axis=0), asked.clip)
        (rows,) = self.log_probabilities([(teachers, prefix)], 1)
        scores = asked.scale * rows + asked.bias
        if asked.secret is not None:
            scores += asked.secret.gumbel(size=scores.shape)
        scores[~passes_min_p(rows, asked.bias, max_logit_gap(asked.min_p))] = -np.inf
        return Histogram.of(scores.argmax(axis=1), self.vocabulary_size)

    def close(self):
        pass


def wishes(prompt, prefix):
    """A prompt is the text that its teacher wants to write. At a "?" any letter will do."""
    wish = f"{prompt}\n"[min(len(prefix), len(prompt))]
    return [0 if word == wish or (wish == "?" and word.isalpha()) else -30 for word in WORDS]


def table_model(format=Line, **options):
    vocabulary = SimpleNamespace(size=len(WORDS), known=len(WORDS), pieces=WORDS, special=[0])
    vocabulary.decode = lambda tokens: "".join(WORDS[token] for token in tokens)
    backend = TableBackend(wishes, len(WORDS), **options)
    return LanguageModel("table", "table", backend, vocabulary, format(vocabulary), prompts={})
