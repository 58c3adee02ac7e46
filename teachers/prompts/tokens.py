"""Tokens, and what must be known of a model to make prompts of them."""

from collections.abc import Sequence
from typing import Any, Protocol

Tokens = Sequence[int]


class ModelInfo(Protocol):
    vocabulary_size: int
    context_length: int
    end_tokens: frozenset[int]


class Vocabulary:
    """The tokens that a model can write. It is public, and fixed before any vote."""

    def __init__(self, tokenizer: Any, model: ModelInfo) -> None:
        self.tokenizer = tokenizer
        self.size = model.vocabulary_size
        # A model's output layer is often padded beyond its tokenizer.
        self.known = min(self.size, len(tokenizer))
        pieces = tokenizer.batch_decode([[token] for token in range(self.known)])
        self.pieces: list[str] = pieces + [""] * (self.size - self.known)
        added = [token for token, piece in tokenizer.added_tokens_decoder.items() if piece.special]
        special = {*tokenizer.all_special_ids, *added, *model.end_tokens}
        self.special = [token for token in special if token < self.size]

    def decode(self, tokens: Tokens) -> str:
        text: str = self.tokenizer.decode(tokens, skip_special_tokens=True)
        return text


class Joiner:
    """Encodes text that continues other text, without adding a leading space.

    A SentencePiece tokenizer adds a space before all that it encodes, but not after a line break.
    So for such a tokenizer the text is encoded after a line break, which is then removed.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._adds_space = " " in tokenizer.decode(2 * self._encode("a", False))

    def __call__(self, text: str, is_plain: bool = True) -> list[int]:
        """Encode `text`. With `is_plain`, special tokens in it are encoded as ordinary text."""
        if not (self._adds_space and text):
            return self._encode(text, is_plain)
        lead, whole = self._encode("\n", is_plain), self._encode("\n" + text, is_plain)
        return whole[len(lead) :] if whole[: len(lead)] == lead else self._encode(text, is_plain)

    def _encode(self, text: str, is_plain: bool) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(
            text,
            add_special_tokens=False,
            split_special_tokens=is_plain,
            verbose=False,  # its warning would give a private text's length
        )
        return tokens


def common_start(first: Tokens, second: Tokens) -> int:
    """The number of leading tokens that two sequences share."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
