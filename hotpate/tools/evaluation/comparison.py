"""A run's records beside real text and beside what its public prompt writes alone."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from hotpate.accounting.ledger_file import PathLike
from hotpate.config.settings import Settings
from hotpate.decoding.progress import Progress
from hotpate.errors import SettingsError
from hotpate.release.receipt import Receipt
from hotpate.release.released import Records, Released, read_released, settings_like
from hotpate.run.conforming import Conformer
from hotpate.run.reading import read
from hotpate.student.sampling import public_texts
from hotpate.teachers.data.records import Data, Record
from hotpate.teachers.errors import InputError
from hotpate.tools.evaluation import scorer
from hotpate.tools.evaluation.scorer import Corpus
from hotpate.tools.fields import compared

_MOST_REAL = 10_000  # texts to embed from a file
_MOST_PUBLIC = 500  # texts for the public prompt to write

Labelled = list[tuple[str, str | None]]


@dataclass(frozen=True)
class Comparison:
    corpora: dict[str, Corpus]
    test: Corpus
    figures: dict[str, dict[str, float | None]]  # for each corpus
    embedder: str
    receipt: Receipt
    shape: dict[str, Any]  # validity and fields, for a shape other than a line


def compare(
    directory: PathLike, real: Data, private: Data | None, quiet: bool, **given: Any
) -> Comparison:
    released = read_released(directory)
    if not released.records:
        raise SettingsError(f"{directory} holds no records; there is nothing to evaluate")
    shaping = ("temperature", "guidance", "min_p", "novelty")
    settings = settings_like(released.receipt, given, *shaping)
    # The baseline with no data gets the run's own default template.
    if released.receipt.student:
        settings = settings.but(seeds=0)
    elif released.receipt.aggregator == "blend":
        settings = settings.but(aggregator="blend")
    if released.receipt.generation.template == "custom" and not settings.prompt.template:
        raise SettingsError("the run had a template of its own; pass it with --template")
    if settings.data.label_column and not settings.data.labels:
        raise SettingsError("the run has no labels; leave out --label-column")
    synthetic = released.labelled(released.records)
    held_out = _as_words(real_texts := _read(real, settings, released, "--real"), settings)
    private_records = None
    if private is not None:
        private_records = _as_words(_read(private, settings, released, "--private"), settings)

    embedder = settings.engine.embedder
    if embedder == released.receipt.generation.embedder and "embedder" not in given:
        embedder = scorer.SECOND_EMBEDDER
    rng, embed = np.random.default_rng(0), scorer.Embedder(embedder, settings.engine.device)
    test, pool = (
        Corpus.of([records[i] for i in rng.permutation(len(records))[:_MOST_REAL]], embed)
        for records in (held_out, private_records or [])
    )
    if private_records is None:  # real text to train on comes from one half of the file
        order = np.argsort(test.labels, kind="stable")
        test, pool = test[order[::2]], test[order[1::2]]
    corpora = {"synthetic": Corpus.of(_as_words(synthetic, settings), embed)}
    if missing := set(corpora["synthetic"].labels) - {""} - (set(pool.labels) & set(test.labels)):
        raise SettingsError(f"too few real records have the label {str(min(missing))!r}; add some")
    if released.expanded:
        both = synthetic + released.labelled(released.expanded)
        corpora["expanded"] = Corpus.of(_as_words(both, settings), embed)
    samples = scorer.real_samples(pool, corpora["synthetic"].labels, rng)
    corpora["real"] = samples[0]
    corpora["public"] = Corpus.of(_public_records(released, settings, quiet), embed)

    figures = {}
    for name, corpus in corpora.items():
        scored = samples if name == "real" else [corpus]
        scores = [scorer.score(sample, test) for sample in scored]
        figures[name] = {"records": len(corpus), **_means(scores)}
        if private_records is not None:
            # Real text that was held out shows how often a text is repeated by chance.
            texts = [record["text"] for record in private_records]
            figures[name] |= _means([scorer.copies(test if name == "real" else corpus, texts)])
    return Comparison(
        corpora, test, figures, embedder, released.receipt, _shape_figures(released, real_texts)
    )


def _means(samples: list[scorer.Scores]) -> dict[str, float | None]:
    """One number for each measure: its mean over the samples to which it applies."""
    means = {}
    for name in samples[0]:
        values = [np.mean(value) for scores in samples if (value := scores[name]) is not None]
        means[name] = float(np.mean(values)) if values else None
    return means


def _read(data: Data, settings: Settings, released: Released, flag: str) -> Labelled:
    """Reads the columns that the user names, or else the run's, or else `text` and `label`."""
    run_options, given = released.receipt.generation, settings.data

    def read_columns(text: str | None, label: str | None) -> list[Record]:
        label = (given.label_column or label or "label") if given.labels else None
        named = settings.but(text_column=given.text_column or text, label_column=label)
        return read(data, named).records

    try:
        records = read_columns(run_options.text_column, run_options.label_column)
    except InputError:
        records = read_columns(None, None)
    if len(records) < 2:
        raise SettingsError(f"{flag} holds too few records of the run's kind; check the file")
    return [(record.text, record.label) for record in records]


def _public_records(released: Released, settings: Settings, quiet: bool) -> Records:
    counts = Counter(label for _, label in released.labelled(released.records))
    scale, progress = min(1, _MOST_PUBLIC / counts.total()), Progress(quiet)
    scaled = {label: max(1, round(scale * count)) for label, count in counts.items()}
    written = public_texts(settings, scaled, progress)
    if not written:
        raise SettingsError("the public prompt finished no record; raise --max-tokens")
    return _as_words(written, settings)


def _as_words(texts: Labelled, settings: Settings) -> Records:
    return [{"text": settings.shape.words_of(text), "label": label} for text, label in texts]


def _shape_figures(released: Released, real: Labelled) -> dict[str, Any]:
    shape = released.layout.shape
    if shape.is_line:
        return {}
    texts, conformed = [text for text, _ in released.labelled(released.records)], Conformer(shape)
    return {
        "valid": sum(conformed(text) is not None for text in texts) / len(texts),
        "fields": compared(texts, [text for text, _ in real], shape),
    }
