"""A comparison as JSON, as a table in words, and as a page."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from hotpate.release.summary import describe_promise
from hotpate.terminal import printable
from hotpate.tools.evaluation.comparison import Comparison
from hotpate.tools.fields import commonest
from hotpate.tools.pages import image, new_figure, render

_NAMES = {
    "synthetic": ("synthetic", "#e69f00"),
    "expanded": ("with expanded", "#cc79a7"),
    "real": ("real text", "#0072b2"),
    "public": ("public prompt", "#999999"),
}
_ENOUGH_RECORDS = 100  # for a share to be within 10 points
_SAMPLES = 12
_MOST_DOTS = 1500


class _Measure(NamedTuple):
    title: str
    format: str
    meaning: str


_MEASURES = {
    "records": _Measure("Records", ",.0f", ""),
    "accuracy": _Measure(
        "Accuracy", ".0%", "on held-out real text, of a classifier trained on these embeddings"
    ),
    "word_accuracy": _Measure("Accuracy, words", ".0%", "the same on TF-IDF, with no outside help"),
    "on_topic": _Measure(
        "On topic", ".0%", "given their own label by a classifier trained on the held-out text"
    ),
    "closeness": _Measure("Closeness", ".2f", "a record's cosine to its nearest real text"),
    "coverage": _Measure("Coverage", ".2f", "a real text's cosine to its nearest record"),
    "frechet": _Measure(
        "Fréchet distance", ".2f", "between the embeddings and real ones; lower is closer"
    ),
    "mauve": _Measure("MAUVE", ".2f", "1 if the embeddings fall into clusters as real ones do"),
    "distinct": _Measure("Distinct", ".0%", "records, whatever their case and spacing"),
    "distinct_word_pairs": _Measure("Distinct word pairs", ".0%", "falls as a set grows"),
    "spread": _Measure("Spread", ".2f", "one less the mean cosine between two records"),
    "mean_words": _Measure("Words, mean", ".1f", ""),
    "words_p90": _Measure("Words, longest tenth", ".0f", "the 90th percentile"),
    "exact_copies": _Measure(
        "Exact copies", ".1%", "of a private record; held-out real text shows the chance level"
    ),
    "near_copies": _Measure(
        "Near copies", ".1%", "character trigrams with a cosine of 0.9 or more"
    ),
}


def as_json(comparison: Comparison, warning: str | None) -> dict[str, Any]:
    figures = comparison.figures
    real, synthetic = figures["real"]["accuracy"], figures["synthetic"]["accuracy"]
    return {
        "uses_private_data": warning is not None,
        "warning": warning,
        "epsilon": comparison.receipt.epsilon,
        "delta": comparison.receipt.delta,
        "too_few": _too_few(comparison),
        **comparison.shape,
        "embedder": comparison.embedder,
        "held_out_records": len(comparison.test),
        "accuracy_gap": None if real is None or synthetic is None else real - synthetic,
        **figures,
    }


def _too_few(comparison: Comparison) -> str | None:
    sizes = {"synthetic": len(comparison.corpora["synthetic"]), "held-out": len(comparison.test)}
    kind = min(sizes, key=sizes.__getitem__)
    if sizes[kind] >= _ENOUGH_RECORDS:
        return None
    return (
        f"Too few to judge: with {sizes[kind]} {kind} records, "
        f"a share may be {min(50, 98 / sizes[kind] ** 0.5):.0f} points off by chance."
    )


def _remarks(comparison: Comparison) -> list[str]:
    lines = [f"The records are {describe_promise(comparison.receipt)}.", _too_few(comparison)]
    if comparison.shape:
        lines.append(f"Valid for their shape: {comparison.shape['valid']:.0%}.")
    return [line for line in lines if line]


def _fields(comparison: Comparison) -> list[tuple[str, str, str, str]]:
    return [
        (name, f"{f['total_variation']:.2f}", commonest(f["synthetic"]), commonest(f["real"]))
        for name, f in comparison.shape.get("fields", {}).items()
    ]


def _cell(value: float | None, measure: _Measure) -> str:
    return "" if value is None else format(value, measure.format)


def _rows(comparison: Comparison) -> list[tuple[_Measure, list[str]]]:
    columns = comparison.figures.values()
    return [
        (measure, [_cell(column[key], measure) for column in columns])
        for key, measure in _MEASURES.items()
        if comparison.figures["synthetic"].get(key) is not None
    ]


def as_words(comparison: Comparison, warning: str | None) -> str:
    table = [("", [_NAMES[name][0] for name in comparison.figures])]
    table += [(measure.title, cells) for measure, cells in _rows(comparison)]
    lines = [f"{title:<21}" + "".join(f"{cell:>15}" for cell in cells) for title, cells in table]
    for name, distance, synthetic, real in _fields(comparison):
        lines += [f"{name}: {distance} apart in total variation", f"  synthetic  {synthetic}"]
        lines.append(f"  real text  {real}")
    words = "\n".join([*filter(None, [warning]), *_remarks(comparison), *lines])
    return printable(words)


def _bars(figure: Figure, comparison: Comparison) -> None:
    keys = ["accuracy", "word_accuracy", "on_topic", "closeness", "coverage", "distinct"]
    keys = [key for key in keys if comparison.figures["synthetic"][key] is not None]
    axes, width = figure.subplots(), 0.8 / len(comparison.figures)
    for index, (name, figures) in enumerate(comparison.figures.items()):
        places = np.arange(len(keys)) + (index + 0.5) * width - 0.4
        title, colour = _NAMES[name]
        axes.bar(places, [figures[key] or 0 for key in keys], width, color=colour, label=title)
    axes.set_xticks(range(len(keys)), [_MEASURES[key].title for key in keys])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center", frameon=False)


def _meaning_and_length(figure: Figure, comparison: Comparison) -> None:
    places, lengths = figure.subplots(1, 2)
    real = comparison.test[:_MOST_DOTS]
    centre = real.vectors.mean(axis=0)
    plane = np.linalg.svd(real.vectors - centre)[2][:2].T
    longest = np.quantile(list(map(len, real.words)), 0.99)
    for name, corpus in (comparison.corpora | {"real": real}).items():
        title, colour = _NAMES[name]
        dots = (corpus.vectors[:_MOST_DOTS] - centre) @ plane
        order = 3 if name == "synthetic" else 2
        places.scatter(
            *dots.T, s=7 * order - 4, color=colour, alpha=0.6, linewidths=0, zorder=order
        )
        lengths.ecdf(list(map(len, corpus.words)), color=colour, label=title)
    places.set(title="Meaning", xticks=[], yticks=[])
    lengths.set(title="Length", xlabel="words, or fewer", xlim=(0, 1.2 * longest + 1))
    lengths.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right center", frameon=False)


def as_page(comparison: Comparison, warning: str | None) -> bytes:
    plots = []
    for draw, height in ((_bars, 3.2), (_meaning_and_length, 4)):
        draw(figure := new_figure(10, height, warning), comparison)
        plots.append(image(figure, "svg", warning))
    samples, released = {}, len(comparison.corpora["synthetic"])
    for name, corpus in comparison.corpora.items():
        shown = corpus[released:] if name == "expanded" else corpus
        some = shown[np.random.default_rng(0).permutation(len(shown))[:_SAMPLES]]
        title = name if name == "expanded" else _NAMES[name][0]
        samples[title] = sorted(zip(some.labels.tolist(), some.texts, strict=True))
    return render(
        "evaluation.html",
        warning=warning,
        columns=[_NAMES[name][0] for name in comparison.figures],
        rows=_rows(comparison),
        held_out=len(comparison.test),
        plots=plots,
        remarks=_remarks(comparison),
        fields=_fields(comparison),
        samples=samples,
    )
