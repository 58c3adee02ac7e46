"""How time and memory grow with the size of a job, and how quickly the commands start.

    python scripts/benchmarks/scale.py --data DIR [PART ...]

DIR is as for speed.py. Each measurement runs in a new process, and imports what it needs there, so
that no other measurement adds to its peak memory.
"""

import argparse
import csv
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

import hotpate

MODEL = "HuggingFaceTB/SmolLM2-135M"


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def teachers(data: Path, count: int) -> str:
    """One record, so that no token is shared, at the default --max-tokens."""
    from speed_engines import Job
    from speed_job import banking77_texts, job_options

    texts = np.random.default_rng(0).permutation(banking77_texts(data)[:2048])[:count].tolist()
    job = Job(job_options(texts, MODEL, 1))
    while not job.summary:
        job.step()
    steps = job.seconds[1:]
    median = np.median(steps)
    return (
        f"{count:,} teachers: {median:.2f} s a token, {1000 * median / count:.2f} ms a teacher, "
        f"{len(steps)} tokens, peak {job.summary['peak_gb']:.2f} GB"
    )


def array(data: Path) -> str:
    import torch

    probs = torch.rand(10_000, 50_000)
    probs /= probs.sum(dim=1, keepdim=True)
    aggregator = hotpate.Aggregator("argmax", epsilon=1, teachers=len(probs), classes=50_000)

    def ours() -> Any:
        return aggregator(hotpate.CoordinatedSampler().histogram(probs))

    def plain() -> Any:
        return (probs / torch.empty(50_000).exponential_()).argmax(dim=1)

    ours()
    memory = f"peak {_peak_gb():.2f} GB with the array's {probs.nbytes / 1e9:g}"
    pairs = [(_seconds(ours), _seconds(plain)) for _ in range(5)]
    our_seconds, plain_seconds = map(statistics.median, zip(*pairs, strict=True))
    return (
        f"10,000 × 50,000: {our_seconds:.2f} s against {plain_seconds:.2f} s, "
        f"{plain_seconds / our_seconds:.1f} times; {memory}"
    )


def rows(data: Path, count: int) -> str:
    """A job on a tiny model, stopped at its first cohort."""
    from speed_job import banking77_texts
    from tiny_model import tiny_options
    from watching import Opened, Stopper

    warnings.simplefilter("ignore")
    texts = banking77_texts(data)

    def seconds_for(size: int, folder: Path, epsilon: float) -> float:
        with (path := folder / f"{size}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerow(["text", "label", "user"])
            csv.writer(file).writerows(
                (texts[i % len(texts)], "abcd"[i // 2 % 4], i // 2) for i in range(size)
            )
        stopper, began = Stopper(), time.perf_counter()
        with suppress(Opened):
            hotpate.generate(
                path,
                epsilon=epsilon,
                label_column="label",
                labels=list("abcd"),
                user_column="user",
                no_ledger=True,
                topics="off",
                aggregator=stopper.aggregator(),
                out=path.with_suffix(""),
                **options,
            )
        return stopper.stopped_at - began

    with tempfile.TemporaryDirectory() as folder:
        options = tiny_options(Path(folder))
        seconds_for(800, Path(folder), epsilon=100)  # leaves the imports out of both figures
        before = _peak_gb()
        seconds = seconds_for(count, Path(folder), epsilon=1)
    return (
        f"{count:,} rows read, planned and partitioned: {seconds:.1f} s, "
        f"peak {_peak_gb() - before:.2f} GB over the {before:.2f} GB of a small job"
    )


def growth(data: Path) -> str:
    from growth import report

    return report()


def start(data: Path) -> str:
    found = []
    for words in (["--help"], ["plan", "--records=10000", "--epsilon=4"]):
        command = [sys.executable, "-m", "hotpate", *words]
        run = partial(subprocess.run, command, check=True, capture_output=True)
        found.append(f"{words[0]} {statistics.median(_seconds(run) for _ in range(5)):.2f} s")
    return ", ".join(found)


PARTS: dict[str, list[Callable[[Path], str]]] = {
    "start": [start],
    "array": [array],
    "rows": [partial(rows, count=count) for count in (100_000, 1_000_000)],
    "growth": [growth],
    "teachers": [partial(teachers, count=count) for count in (128, 512, 2048)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    arguments = parser.parse_args()
    for measure in (measure for part in arguments.parts for measure in PARTS[part]):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            print(process.submit(measure, arguments.data).result(), flush=True)


if __name__ == "__main__":
    main()
