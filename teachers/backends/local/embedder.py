"""Texts as unit vectors, from a sentence-embedding model."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from ...errors import InputError
from ..reductions import Floats
from .loading import choose_device, explained, with_all_weights

_MOST_TOKENS = 256
_MOST_CHARACTERS = 32 * _MOST_TOKENS
_LEAST_WORD_BYTES = 4  # shorter ones are mostly grammar
_WORDS_AT_ONCE = 256
_UNUSED_WEIGHTS = ("pooler.",)  # many checkpoints lack them
_PUBLIC_TEXTS = ("the", "The ferry leaves at seven. " * _MOST_TOKENS)  # as short and long as any


class Embedder:
    def __init__(self, name: str, device: str = "auto") -> None:
        self.name = name
        with explained(name, "--embedder"):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            model = with_all_weights(
                AutoModel, name, "--embedder", _UNUSED_WEIGHTS, dtype=torch.float32
            )
            self._model = model.to(choose_device(device)).eval()
        # One record must not stop a run. RoBERTa's positions start at 2.
        positions = getattr(model.config, "max_position_embeddings", None) or _MOST_TOKENS + 2
        self._most_tokens = min(_MOST_TOKENS, positions - 2)
        if fault := self._fault():
            raise InputError(
                f"the model {name} cannot embed a text ({fault}); give --embedder a "
                "sentence-embedding model, such as sentence-transformers/all-MiniLM-L6-v2"
            )

    def _fault(self) -> str | None:
        """Why the model fails on public text, if it does. This is checked before any charge."""
        try:
            vectors = self(_PUBLIC_TEXTS)
        except Exception as error:
            return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        if not np.isfinite(vectors).all():
            return "its vectors are not finite"
        return None if vectors.any() else "its vectors are zero"

    @torch.inference_mode()
    def __call__(self, texts: Sequence[str]) -> Floats:
        """Each text's normalised mean token state. Texts run singly: a batch affects rounding."""
        vectors = np.zeros((len(texts), self._model.config.hidden_size), dtype=np.float32)
        for vector, text in zip(vectors, texts, strict=True):
            tokens = self._tokenizer.encode(
                text[:_MOST_CHARACTERS],
                truncation=True,
                max_length=self._most_tokens,
                split_special_tokens=True,
            )
            if tokens := [token for token in tokens if token < self._model.config.vocab_size]:
                states = self._model(torch.tensor([tokens], device=self._model.device))[0]
                vector[:] = torch.nn.functional.normalize(states.mean(dim=1))[0].cpu()
        return vectors

    @torch.inference_mode()
    def common_words(self, count: int) -> Floats:
        """Embed the vocabulary's first `count` words. They are public, so they are batched."""
        if not (words := list(islice(self._whole_words(), count))):
            raise InputError(f"{self.name} knows no whole words; choose another --embedder")
        batches = torch.tensor(words, device=self._model.device).split(_WORDS_AT_ONCE)
        means = torch.cat([self._model(batch)[0].mean(dim=1) for batch in batches])
        return torch.nn.functional.normalize(means).cpu().numpy()

    def _whole_words(self) -> Iterator[list[int]]:
        length = len(self._tokenizer.encode("")) + 1
        for token in range(min(len(self._tokenizer), self._model.config.vocab_size)):
            word = str(self._tokenizer.decode([token])).strip()
            if word.isalpha() and len(word.encode()) >= _LEAST_WORD_BYTES:
                tokens = self._tokenizer.encode(word)
                if len(tokens) == length and token in tokens:
                    yield tokens
