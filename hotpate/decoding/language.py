"""Whether the model suits the data's language, judged by the public description alone."""

from functools import cache
from typing import Any

from hotpate.teachers.prompts.tokens import Vocabulary

_SURELY_NOT = 0.003  # a probability of English; one or two English words get about 0.01
_MULTILINGUAL_VOCABULARY = 100_000
_LEAST_BYTES_A_TOKEN = 2.5


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def is_english(describe: str | None) -> bool:
    """Whether the description is in English, or is too short to tell."""
    return not describe or bool(dict(_identifier().rank(describe))["en"] > _SURELY_NOT)


def language_warning(describe: str | None, model: str, vocabulary: Vocabulary) -> str | None:
    """A warning if the model seems not to know the description's language, by its tokenizer."""
    if not describe or is_english(describe):
        return None
    tokens = vocabulary.tokenizer.encode(describe, add_special_tokens=False)
    has_words = len(describe.encode()) >= _LEAST_BYTES_A_TOKEN * len(tokens)
    if has_words and vocabulary.known >= _MULTILINGUAL_VOCABULARY:
        return None
    return (
        f"the description is not in English, and {model} knows few words of its language, so "
        "expect poor text; try --model Qwen/Qwen2.5-1.5B, with --embedder "
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
