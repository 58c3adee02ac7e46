"""The paper's Planet Z: each teacher knows the same few three-digit numbers, and one of its own."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from hotpate.config.settings import Settings
from hotpate.decoding.backend_choice import open_backend
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.teachers.backends.protocol import Backend
from hotpate.teachers.backends.reductions import Floats
from hotpate.teachers.prompts.tokens import Tokens, common_start
from hotpate.tools.curves.ensemble import Ensemble

NUMBERS = [str(number) for number in range(100, 1000)]
_SYLLABLES = ["ba", "dor", "fi", "gal", "ka", "lu", "mir", "no", "pel", "ra", "sun", "ti", "vo"]
_TEACHERS_AT_ONCE = 32
_STEMS_AT_ONCE = 21


def planet_z(
    settings: Settings, temperature: float, common: int, seed: int, progress: Progress
) -> Ensemble:
    """Teachers for the task: the chosen model, or else ideal ones, uniform over their lists."""
    if common >= len(NUMBERS):
        raise SettingsError(f"--common must be below {len(NUMBERS)}")
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(len(NUMBERS))
    teachers = settings.size.teachers or (256 if settings.engine.model else 10_000)
    private = rng.choice(shuffled[common:], teachers)
    menus = rng.permuted(
        np.column_stack([np.tile(shuffled[:common], (teachers, 1)), private]), axis=1
    )
    if settings.engine.model:
        names = ["".join(parts).title() for parts in rng.choice(_SYLLABLES, (teachers, 3))]
        public, probs = _from_model(
            settings, temperature, list(map(_story, names, menus)), progress
        )
    else:
        public = np.full(len(NUMBERS), 1 / len(NUMBERS))
        probs = np.zeros((teachers, len(NUMBERS)), dtype=np.float32)
        np.put_along_axis(probs, menus, 1 / (common + 1), axis=1)
    is_common = np.isin(np.arange(len(NUMBERS)), shuffled[:common])
    tokens = [
        n if known else f"{n} (not common)" for n, known in zip(NUMBERS, is_common, strict=True)
    ]
    return Ensemble(lambda: probs[:, None], ["a number"], public[None], tokens, "solo", False)


def _story(name: str, menu: NDArray[np.int64] | None) -> str:
    listed = "" if menu is None else ": " + ", ".join(NUMBERS[index] for index in menu)
    return (
        f"The people of Planet Z live on numbers. {name} eats only certain ones{listed}.\n"
        f"Question: What is an example of a number that {name} eats?\n"
        f"Answer: One of them is"
    )


def _from_model(
    settings: Settings, temperature: float, stories: Sequence[str], progress: Progress
) -> tuple[Floats, Floats]:
    _, _, backend, tokenizer = open_backend(settings.engine, settings.size.max_tokens)
    with closing(backend):
        prompts = [tokenizer.encode(story) for story in (_story("Everyone", None), *stories)]
        spellings = [
            tuple(tokenizer.encode(f"{stories[0]} {n}")[len(prompts[1]) :]) for n in NUMBERS
        ]
        if max(map(len, prompts)) + max(map(len, spellings)) > backend.context_length:
            raise SettingsError("the list does not fit in the model's context; lower --common")
        shared = prompts[0][: min(common_start(prompts[0], prompt) for prompt in prompts)]
        parts = []
        with progress.bar(len(prompts), "teachers"):
            for first in range(0, len(prompts), _TEACHERS_AT_ONCE):
                some = prompts[first : first + _TEACHERS_AT_ONCE]
                parts.append(whole_words(backend, some, shared, spellings, temperature))
                progress.advance(len(some))
    probs = np.concatenate(parts)
    return probs[0], probs[1:]


def whole_words(
    backend: Backend,
    prompts: Sequence[Tokens],
    shared: Tokens,
    spellings: Sequence[tuple[int, ...]],
    temperature: float,
) -> Floats:
    """Each prompt's distribution over the words, given that one of them comes next.

    Many tokenizers split a number into digits, so a word's probability is the product along its
    tokens. Voting digit by digit would be an easier task than the paper's, with ten choices a step.
    """
    teachers = backend.load(prompts, shared, max(map(len, spellings)))
    log_probs = np.zeros((len(prompts), len(spellings)))
    stems = sorted({word[:end] for word in spellings for end in range(len(word))})
    for first in range(0, len(stems), _STEMS_AT_ONCE):
        some = stems[first : first + _STEMS_AT_ONCE]
        afters = backend.log_probabilities([(teachers, stem) for stem in some], 1.0)
        for stem, after in zip(some, afters, strict=True):
            for index, word in enumerate(spellings):
                if len(word) > len(stem) and word[: len(stem)] == stem:
                    log_probs[:, index] += after[:, word[len(stem)]]
    weights = np.exp((log_probs - log_probs.max(axis=1, keepdims=True)) / temperature)
    probs: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return probs
