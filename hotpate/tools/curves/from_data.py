"""The distributions of teachers that read a data file, prompted as `generate` prompts them."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from hotpate.config.settings import Settings
from hotpate.decoding.model import LanguageModel, load_language_model, templates_by_label
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.run.reading import read_units
from hotpate.teachers.backends.reductions import Floats, log_softmax, max_logit_gap, passes_min_p
from hotpate.teachers.data.records import Data
from hotpate.teachers.prompts.partition import equal_teachers_of
from hotpate.teachers.prompts.tokens import Tokens
from hotpate.tools.curves.ensemble import Ensemble

DEFAULT_TEACHERS = 256
_DRAWN_PREFIXES = 6
_TEACHERS_AT_ONCE = 128


def from_data(
    data: Data, settings: Settings, prefixes: Sequence[str] | None, seed: int, progress: Progress
) -> Ensemble:
    """`prefixes` default to the beginnings of one record, sampled from the teachers' mean."""
    settings.check_for_generation()
    if len(settings.data.labels or [None]) > 1:
        raise SettingsError("curves measures one cohort; give --labels one label")
    rng, templates = np.random.default_rng(seed), templates_by_label(settings)
    key = rng.bytes(32)
    ((label, units),) = read_units(data, settings, key=key).items()
    pool = settings.size.pool_size if settings.aggregation.layout == "pooled" else 1
    count = settings.size.teachers or max(1, min(DEFAULT_TEACHERS, len(units) // pool))
    if count * pool > len(units):
        raise SettingsError(
            f"the data has too few {settings.privacy.unit_name}s for these teachers; "
            "lower --teachers"
        )

    with closing(load_language_model(settings, templates)) as model:
        builder = model.prompts[label]
        prompts = list(map(builder.prompt, equal_teachers_of(units, key, count, pool)))
        stems = [builder.opening(prefix) for prefix in prefixes or [""]]
        if max(map(len, stems)) >= settings.size.max_tokens:
            raise SettingsError("a prefix is longer than a record may be; raise --max-tokens")
        public = model.backend.load([builder.public], builder.shared, settings.size.max_tokens)
        most = len(stems) if prefixes else min(_DRAWN_PREFIXES, settings.size.max_tokens)
        probs = np.empty((count, most, model.vocabulary.size), dtype=np.float32)
        with progress.bar(count, "teachers"):
            for first in range(0, count, _TEACHERS_AT_ONCE):
                some = slice(first, first + _TEACHERS_AT_ONCE)
                teachers = model.backend.load(
                    prompts[some], builder.shared, settings.size.max_tokens
                )
                for index, stem in enumerate(stems):  # the first batch appends to `stems`
                    probs[some, index] = voted_on(model, settings, teachers, public, stem)
                    if not first and index + 1 == len(stems) < most:
                        token = _next_token(probs[some, index], rng)
                        stems += [] if model.format.has_ended([token]) else [[*stem, token]]
                progress.advance(len(prompts[some]))
        uncut = settings.but(min_p=0)  # a prior must leave every token a chance
        priors = np.concatenate([voted_on(model, uncut, public, public, s) for s in stems])
        pieces = model.vocabulary.pieces  # `parse` would drop a stem's unfinished sentence
        texts = prefixes or ["".join(pieces[token] for token in stem).strip() for stem in stems]
        return Ensemble(
            lambda: probs[:, : len(stems)],
            texts,
            priors,
            pieces,
            settings.aggregation.layout,
            population=len(units) // pool if len(units) // pool > count else None,
        )


def voted_on(
    model: LanguageModel, settings: Settings, teachers: Any, public: Any, prefix: Tokens
) -> Floats:
    """The distributions that the teachers' votes follow, after temperature, guidance and min-p."""
    private, (prior,) = (
        model.backend.log_probabilities([(prompts, prefix)], 1 / settings.sampling.temperature)[0]
        for prompts in (teachers, public)
    )
    bias = (1 - settings.sampling.guidance) * prior + model.format.mask(prefix)
    scores = settings.sampling.guidance * private + bias.astype(np.float32)
    scores[
        ~passes_min_p(
            private, bias, max_logit_gap(settings.sampling.min_p) / settings.sampling.temperature
        )
    ] = -np.inf
    return np.exp(log_softmax(scores, 1))


def _next_token(probs: Floats, rng: np.random.Generator) -> int:
    mean = probs.mean(axis=0, dtype=np.float64)
    return int(rng.choice(len(mean), p=mean / mean.sum()))
