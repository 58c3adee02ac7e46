"""hotpate's defaults beside its other settings, no data, real records and two peers.

    python scripts/benchmarks/compare.py --data DIR [--debian DIR] [--only 'dbpedia-4-*'] [--json]

DIR holds the folders dbpedia, e2e, mts_notes and banking77; debian_descriptions.py makes the other.
A part is named DATASET-EPSILON-WRITER, and has a folder in --out. Finished parts are kept, and
unfinished ones resumed. The peers need `make .venv-peers/.ready`. Only finetune_named is told the
labels' names. The report covers the parts that are there. It uses real data freely, and is not
private.
"""

import argparse
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from compare_data import Dataset, datasets
from compare_judge import EMBEDDER, Judge
from quality import is_done
from quality_judge import Embedder

import hotpate

MODEL, DELTA = "HuggingFaceTB/SmolLM2-135M", 1e-6
WRITERS: dict[str, dict[str, Any]] = {
    "default": {},
    "hot": {"aggregator": "guided"},
    "hot_no_topics": {"aggregator": "guided", "topics": "off"},
    "blend": {"aggregator": "blend"},
    "blend_no_topics": {"aggregator": "blend", "topics": "off"},
    "cold": {"aggregator": "gnmax", "topics": "off"},
}
TRAINED, TRAINED_ON = ("finetune", "prompt"), ("dbpedia", "e2e")
TRAINING_READS = 1500  # records; the default takes ten times that
PEERS = ("invink", "dpsda")
_HERE = Path(__file__).resolve().parent


def write(data: Dataset, rows: Any, out: Path, **options: Any) -> None:
    """Leaves synthetic.jsonl in `out`, or refused.txt with the reason."""
    if data.is_labelled:
        options = {"label_column": "label", "labels": data.labels, "hide_labels": True} | options
    sizes: dict[str, Any] = {"num_records": data.num_records, "max_tokens": data.max_tokens}
    options = {"method": "teachers", "at_cap": "cut", "unit": "row"} | options  # as the peers do
    began = time.process_time()
    try:
        hotpate.generate(
            rows, describe=data.describe, model=MODEL, out=out, resume=True, **sizes, **options
        )
        (out / "seconds").write_text(f"{time.process_time() - began:.0f}")
    except ValueError as refusal:
        if "this run's budget" not in str(refusal) and "cannot write" not in str(refusal):
            raise
        out.mkdir(parents=True, exist_ok=True)
        (out / "refused.txt").write_text(str(refusal))


def write_by_peer(peer: str, data: Dataset, epsilon: float, out: Path) -> None:
    names = ("labels", "describe", "num_records", "max_tokens")
    job = {name: getattr(data, name) for name in names}
    job |= {"records": data.private, "model": MODEL, "epsilon": epsilon, "delta": DELTA}
    out.mkdir(parents=True, exist_ok=True)
    (path := out / "job").write_text(json.dumps(job))
    python, script = _HERE.parents[1] / ".venv-peers/bin/python", _HERE / f"peers/{peer}_peer.py"
    if subprocess.run(
        [python, script, path, out / "synthetic.jsonl"], stdout=sys.stderr
    ).returncode:
        print(f"{out.name} failed, and is left out", file=sys.stderr)
    path.unlink()


def parts(name: str, data: Dataset, folder: Path, dtype: str) -> dict[str, Callable[[Path], None]]:
    # With no records, the list's public prompt writes alone, whatever ε is.
    by_hand: dict[str, Any] = {"records": 1000 * max(1, len(data.labels)), "teachers": 1000}
    found: dict[str, Callable[[Path], None]] = {
        f"{name}-0-no_data": partial(write, data, [], epsilon=100, aggregator="blend", **by_hand)
    }
    for epsilon in data.epsilons:
        # At ε = 1 a record takes over three times the teachers, and as much more time.
        few = max(len(data.labels), data.num_records // 4, 12)
        for writer in (*WRITERS, *(PEERS if data.is_labelled else ())):
            count = few if epsilon == 1 else data.fewer.get(writer, data.num_records)
            own = replace(data, num_records=count)
            found[f"{name}-{epsilon}-{writer}"] = (
                partial(write_by_peer, writer, own, epsilon)
                if writer in PEERS
                else partial(
                    write, own, own.private, epsilon=epsilon, dtype=dtype, **WRITERS[writer]
                )
            )
        if name in TRAINED_ON:
            epochs, stem = TRAINING_READS / len(data.private), f"{name}-{epsilon}"
            train = partial(write, data, data.private, epsilon=epsilon, epochs=epochs)
            found |= {f"{stem}-{each}": partial(train, method=each) for each in TRAINED}
            found[f"{stem}-finetune_named"] = partial(train, method="finetune", hide_labels=False)
            seeds = folder / f"{stem}-default"  # so this part costs both runs' ε
            found[f"{stem}-from_seeds"] = partial(train, method="finetune", start_from=seeds)
    return found


def score(judge: Judge, folder: Path) -> dict[str, Any]:
    if (refusal := folder / "refused.txt").exists():
        return {"refused": refusal.read_text()}
    if not (kept := folder / "scores.json").exists():
        lines = (folder / "synthetic.jsonl").read_bytes().splitlines()
        if len(lines) < 2:
            return {"refused": "the budget ran out before two records were finished"}
        scores = judge.score(list(map(json.loads, lines)))
        if (path := folder / "receipt.json").exists():
            receipt = json.loads(path.read_text())
            scores |= {"aggregator": receipt["aggregator"], "groups": len(receipt["groups"])}
        if (path := folder / "seconds").exists():  # of its last sitting
            scores["seconds"] = int(path.read_text())
        kept.write_text(json.dumps(scores))
    return dict(json.loads(kept.read_text()))


def _cell(figure: Any) -> str:
    if isinstance(figure, list | tuple):
        return "{:.2f} ({:.2f} to {:.2f})".format(*figure)
    return f"{figure:.2f}" if isinstance(figure, float) else str(figure)


def report(scores: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores, indent=2))
        return
    for part, figures in scores.items():
        print(f"{part:<29}" + "; ".join(f"{key} {_cell(each)}" for key, each in figures.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--debian", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/compare"))
    parser.add_argument("--only", nargs="*", default=["*"], help="patterns of the parts to run")
    parser.add_argument("--dtype", default="float32", help="the teachers'; int8 is faster")
    parser.add_argument("--no-report", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    out, sets = arguments.out, datasets(arguments.data, arguments.debian)
    runs = {name: parts(name, data, out, arguments.dtype) for name, data in sets.items()}
    for pattern, own in product(arguments.only, runs.values()):
        for part, run in own.items():
            if fnmatch(part, pattern) and not is_done(out / part):
                run(out / part)
    if arguments.no_report:
        return
    scores, embed = dict[str, Any](), Embedder(EMBEDDER)
    for name, data in sets.items():
        if done := [part for part in runs[name] if is_done(out / part)]:
            judge = Judge(data, embed, out / f"{name}-real")
            scores |= {part: score(judge, out / part) for part in done}
            scores[f"{name}-real"] = judge.score_real()
    report(scores, arguments.json)


if __name__ == "__main__":
    main()
