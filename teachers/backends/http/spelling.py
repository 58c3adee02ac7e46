"""Converts between the declared tokenizer's tokens and the text that a host takes and returns."""

import codecs
import re
from typing import Any

from ...prompts.tokens import Tokens
from .dialect import Prompt

BROKEN = "\ufffd".encode()  # what a host shows for part of a character
_SLOT = "\ue000"
_CONTROL = re.compile(rb"(<\|\w+\|>)?")  # llama.cpp shows none of these, and OpenAI its own
# Byte-level tokenizers write a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + at): byte for at, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class Spelling:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._bytes = _bytes_by_token(tokenizer)
        self._tokens = {piece: at for at, piece in enumerate(self._bytes) if BROKEN not in piece}
        self._tokens.pop(b"", None)
        self._longest = max(map(len, self._tokens))
        # Where the tokenizer adds a first token, so does the host. Elsewhere it is the prompt's.
        adds_start = tokenizer.encode("a")[0] == tokenizer.bos_token_id
        self._start = [tokenizer.bos_token_id] if adds_start else []
        self._frame = self._chat_frame() if tokenizer.chat_template else None

    def token(self, spelled: bytes) -> int | None:
        if spelled not in self._tokens and _CONTROL.fullmatch(spelled):
            end: int | None = self._tokenizer.eos_token_id
            return end
        return self._tokens.get(spelled)

    def first_token(self, text: bytes) -> int | None:
        """The longest token that `text` starts with."""
        whole = text.partition(BROKEN)[0][: self._longest]
        starts = (whole[:end] for end in range(len(whole), 0, -1))
        return next((self._tokens[start] for start in starts if start in self._tokens), None)

    def prompt(self, tokens: Tokens) -> tuple[Prompt, bytes]:
        """The prompt as text, and the bytes of its last character if that is incomplete."""
        text, pending = self._text(tokens)
        if self._frame and text.startswith(self._frame[0]):
            request, found, begun = text.removeprefix(self._frame[0]).rpartition(self._frame[1])
            if found:
                return Prompt(text, (request, begun)), pending
        return Prompt(text), pending

    def _text(self, tokens: Tokens) -> tuple[str, bytes]:
        if list(tokens[:1]) == self._start:
            tokens = tokens[1:]
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(b"".join(self._bytes[token] for token in tokens))
        if not self._tokenizer.decode(tokens[:1]).startswith(" "):  # the tokenizer put it there
            text = text.removeprefix(" ")
        return text, decoder.getstate()[0]

    def _chat_frame(self) -> tuple[str, str] | None:
        """What the prompt builder puts before and after a request."""
        rendered = self._tokenizer.apply_chat_template(
            [{"role": "user", "content": _SLOT}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        before, _, after = rendered.partition(_SLOT)
        opening = self._tokenizer.encode(before.removesuffix(" "), add_special_tokens=False)
        return (self._text(opening)[0], after) if after else None


def _bytes_by_token(tokenizer: Any) -> list[bytes]:
    """Tokens are decoded after a word, since some tokenizers drop a text's first space."""
    lead = tokenizer.encode("a", add_special_tokens=False)
    pairs = [[*lead, token] for token in range(len(tokenizer))]
    texts = tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)
    skip = len(tokenizer.decode(lead))
    return [
        _raw(tokenizer.convert_ids_to_tokens(token)) if "\ufffd" in text else text[skip:].encode()
        for token, text in enumerate(texts)
    ]


def _raw(piece: str) -> bytes:
    """The bytes of a token that holds part of a character."""
    if byte := re.fullmatch(r"<0x([0-9A-F]{2})>", piece):
        return bytes.fromhex(byte[1])
    return bytes(map(_BYTE_OF.__getitem__, piece)) if {*piece} <= _BYTE_OF.keys() else BROKEN
