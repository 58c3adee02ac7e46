"""Tunes Confident-GNMax, so that the cold baseline is as strong as we can make it.

    python scripts/benchmarks/tune_gnmax.py

Real teachers, one cohort for each theme of the demo's data, vote independently at each prefix of
held-out messages. Cohorts are taken to be large, so that counts are m times the mean distribution.
Each setting gets the same budget a token, x = ρ·m², and scales its noise to spend that on average.
Its fidelity is the teachers' mean probability of the emitted token, scaled to 0 for the public
vote, which a failure falls back to, and to 1 for the plurality without noise.
"""

import argparse
import csv
import itertools
import json
import math
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from transformers import AutoTokenizer

import hotpate

MIN_P = 0.05
Array = NDArray[np.float64]


def distributions(texts: list[str], prefixes: list[str], model: str) -> tuple[Array, Array]:
    """For each prefix, the teachers' mean distribution and the public one, both after min-p."""
    with tempfile.TemporaryDirectory() as folder:
        hotpate.curves(
            texts,
            describe="Messages to a clinic",
            model=model,
            teachers=len(texts),
            min_p=MIN_P,
            prefixes=prefixes,
            save_probs=(path := Path(folder) / "probs.npy"),
            # Only the distributions are wanted, so the curves are the smallest there can be.
            draws=20,
            thresholds=[1],
            epsilons=[1],
            length=1,
        )
        means = np.load(path, mmap_mode="r").mean(axis=0, dtype=float)
        public = np.array(json.loads(path.with_suffix(".notes.json").read_text())["public"])
    public[public < MIN_P * public.max(axis=1, keepdims=True)] = 0
    return means, public / public.sum(axis=1, keepdims=True)


def collect(model: str, teachers: int, held_out: int) -> tuple[Array, Array]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    lines = (files("hotpate") / "data/clinic_messages.csv").read_text("utf-8").splitlines()
    rows, found = list(csv.DictReader(lines)), []
    for theme in sorted({row["theme"] for row in rows}):
        texts = [row["text"] for row in rows if row["theme"] == theme]
        openings = [
            tokenizer.encode(f" {text}", add_special_tokens=False)[:12]
            for text in texts[-held_out:]
        ]
        stems = [tokens[:end] for tokens in openings for end in range(len(tokens))]
        prefixes = [str(tokenizer.decode(stem)).removeprefix(" ") for stem in stems]
        found.append(distributions(texts[:teachers], prefixes, model))
    means, priors = map(np.concatenate, zip(*found, strict=True))
    return means, priors


def fidelity(
    means: Array, priors: Array, x: float, test_noise: float, threshold: float
) -> tuple[float, float, float]:
    """With m / σ₂, and the share of answers that are pure noise."""
    classes = means.shape[1]
    top = -np.sort(-means, axis=1)[:, :20]
    floor = (means * priors).sum(axis=1)
    per_sigma = math.sqrt(x)
    for _ in range(30):  # the noise at which a token costs x on average, with no retries
        passes = ndtr(top[:, 0] * per_sigma / test_noise - threshold)
        per_sigma = math.sqrt(per_sigma * math.sqrt(2 * x / (test_noise**-2 + passes.mean())))
    rng = np.random.default_rng(0)
    noisy = top * per_sigma + rng.standard_normal((200, *top.shape))
    winner_is_real = ndtr(noisy.max(axis=-1)) ** classes
    answer = (top[np.arange(len(top)), noisy.argmax(axis=-1)] * winner_is_real).mean(axis=0)
    gain = (passes * (answer - floor)).mean() / (top[:, 0] - floor).mean()
    return gain, per_sigma, (passes * (1 - winner_is_real)).mean() / passes.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--teachers", type=int, default=48, help="for each theme")
    parser.add_argument("--held-out", type=int, default=3, help="messages for each theme")
    arguments = parser.parse_args()
    means, priors = collect(arguments.model, arguments.teachers, arguments.held_out)
    print("x    σ₁/σ₂  T/σ₁  m/σ₂  fidelity  noise answers")
    for x in (32, 128, 512):
        # First the best of all, then the best whose test rarely passes with no votes.
        for thresholds in ((0, 0.5, 1, 2, 3, 3.75), (3.75, 4.5)):
            grid = itertools.product((0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 8), thresholds)
            results = {setting: fidelity(means, priors, x, *setting) for setting in grid}
            best = max(results, key=lambda setting: results[setting][0])
            gain, per_sigma, stray = results[best]
            print(f"{x:<5}{best[0]:<7}{best[1]:<6}{per_sigma:<6.1f}{gain:<10.2f}{stray:.0%}")


if __name__ == "__main__":
    main()
