"""Plain text, of one line or of many."""

import re

import numpy as np

from hotpate.decoding.formats.protocol import PUSH, Format, between_tags
from hotpate.decoding.formats.sentences import ends_at_a_sentence, is_stop, whole_sentences
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.template import one_line
from hotpate.teachers.prompts.tokens import Tokens, Vocabulary

_RECENT = 8  # tokens searched for an end mark; every such mark fits in this many
_HOLD = 4.0  # the penalty on ending early; mild, so that a list can still break its lines
_END_TAG = re.compile(r"\n</|</text")


class Line(Format):
    """One line of text, which ends at a line break or a special token, and is never empty."""

    def __init__(self, vocabulary: Vocabulary, ends_at_sentence: bool = False) -> None:
        super().__init__(vocabulary)
        self._ends_at_sentence = ends_at_sentence
        self._breaks = self._special | self._pieces_that(lambda p: "\n" in p or "\r" in p)
        self._stops = self._pieces_that(is_stop)
        self._first_mask = np.where(self._breaks, -np.inf, self._known)

    @staticmethod
    def render(text: str) -> str:
        return one_line(text)

    def mask(self, prefix: Tokens) -> Floats:
        return self._known if prefix else self._first_mask

    def has_ended(self, tokens: Tokens) -> bool:
        return bool(tokens) and bool(self._breaks[tokens[-1]])

    def parse(self, tokens: Tokens) -> str:
        text = self._body(self._decoded(tokens).replace("\r", "\n")).strip()
        is_cut = self._ends_at_sentence and not self.has_ended(tokens)
        return whole_sentences(text) if is_cut else text

    def _body(self, text: str) -> str:
        return text.partition("\n")[0]

    def closing(self, prefix: Tokens, urgency: float) -> Floats | float:
        if not self._ends_at_sentence:
            return 0.0
        if ends_at_a_sentence(self._decoded(prefix[-_RECENT:])):
            return PUSH * self._breaks
        return PUSH * urgency * self._stops / 2

    def continuing(self, prefix: Tokens) -> Floats | float:
        return -PUSH * self._breaks


class Multiline(Line):
    """Text between tags. It ends at the closing one, or at a special token."""

    template = between_tags("text")

    def __init__(self, vocabulary: Vocabulary, ends_at_sentence: bool = False) -> None:
        super().__init__(vocabulary, ends_at_sentence)
        self._tags = self._special | self._pieces_that(lambda piece: "<" in piece)
        self._first_mask[self._tags] = -np.inf

    @staticmethod
    def render(text: str) -> str:
        lines = "\n".join(line.rstrip() for line in text.splitlines())
        return _END_TAG.sub(lambda tag: tag[0].replace("</", "< /"), lines)

    def has_ended(self, tokens: Tokens) -> bool:
        is_special = bool(tokens) and bool(self._special[tokens[-1]])
        return is_special or bool(_END_TAG.search(self._decoded(tokens[-_RECENT:])))

    def _body(self, text: str) -> str:
        return _END_TAG.split(text)[0]

    def closing(self, prefix: Tokens, urgency: float) -> Floats | float:
        if self._ends_at_sentence and self._decoded(prefix[-1:]).endswith("\n"):
            return PUSH * self._tags
        return super().closing(prefix, urgency)

    def continuing(self, prefix: Tokens) -> Floats | float:
        """Discourage line breaks too: a model that breaks a line and may not end writes markup."""
        return -_HOLD * (self._breaks + self._tags / 2)
