"""Hot PATE against cold PATE and blend (`rival`) at equal ε, on BANKING77 and on mixed data.

    python scripts/benchmarks/quality.py --data DIR --out DIR [--only 'guided-8-*'] [--json]

--labels and --describe fit it to other data with the columns `text` and `category`.
No run has topics; compare.py has those.
Each run is a part with a folder in --out. Finished parts are kept, and unfinished ones resumed.
The report covers the parts that are there. The scores use real data freely, and are not private.
"""

import argparse
import json
import math
import subprocess
import sys
import warnings
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from quality_data import INTENTS, Dataset

import hotpate

METHODS = ("guided", "rival", "argmax", "between", "gnmax", "classic")
MIXED = ("clusters", "guided", "rival", "weighted", "argmax", "gnmax")
RECORDS = {"hidden": 48, "shown": 24}
MIXED_RECORDS, EXPANDED_RECORDS, CLUSTERS = 20, 96, 16
MIXED_TOKENS = 12  # enough to tell a record's kind, and few enough for `weighted` to afford
# Any other method is the aggregator of that name.
VARIANTS: dict[str, dict[str, Any]] = {
    "clusters": {"aggregator": "guided", "clusters": CLUSTERS},
    "rival": {"aggregator": "blend"},
    "classic": {"aggregator": "gnmax", "guidance": 1, "min_p": 0, "novelty": 0},
}


def write(method: str, data: Any, out: Path, **options: Any) -> None:
    """Leaves synthetic.jsonl in `out`, or refused.txt with the reason."""
    try:
        chosen = VARIANTS.get(method, {"aggregator": method})
        options |= {"method": "teachers", "at_cap": "cut"}
        hotpate.generate(data, out=out, resume=True, unit="row", topics="off", **chosen, **options)
    except ValueError as refusal:
        if "this run's budget" not in str(refusal) and "cannot write" not in str(refusal):
            raise
        out.mkdir(parents=True, exist_ok=True)
        (out / "refused.txt").write_text(str(refusal))


def write_expanded(source: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (source / "expanded.jsonl").unlink(missing_ok=True)
    words = ["expand", str(source), f"--num-records={EXPANDED_RECORDS}"]
    subprocess.run([sys.executable, "-m", "hotpate", *words], stdout=sys.stderr, check=True)
    both = (source / name for name in ("synthetic.jsonl", "expanded.jsonl"))
    (out / "synthetic.jsonl").write_text("".join(path.read_text() for path in both))


def parts(data: Dataset, out: Path, prompt: dict[str, Any]) -> dict[str, Callable[[Path], None]]:
    same = {**prompt, "max_tokens": 32}
    found: dict[str, Callable[[Path], None]] = {}
    for names, epsilon in product(("hidden", "shown"), (8, 4)):
        options = {
            **same,
            "label_column": "label",
            "labels": data.labels,
            "num_records": RECORDS[names],
        }
        options |= {"hide_labels": names == "hidden", "epsilon": epsilon}
        for method in METHODS:
            found[f"{method}-{epsilon}-{names}"] = partial(write, method, data.private, **options)
        if epsilon == 8:  # with no data and no noise, the public prompt writes
            by_hand: dict[str, Any] = {
                "epsilon": math.inf,
                "records": len(data.labels),
                "teachers": 1,
            }
            found[f"public-{names}"] = partial(write, "guided", [], **options | by_hand)
        else:
            found[f"expanded-4-{names}"] = partial(write_expanded, out / f"guided-4-{names}")
    for method in MIXED:
        options = {**same, "describe": "Messages", "epsilon": 8, "num_records": MIXED_RECORDS}
        options["max_tokens"] = MIXED_TOKENS
        found[f"mixed-{method}"] = partial(write, method, data.mixed, **options)
    return found


def is_done(folder: Path) -> bool:
    if (receipt := folder / "receipt.json").exists():
        return bool(json.loads(receipt.read_text())["complete"])
    is_unfinished = Path(f"{folder}.private").exists()
    return not is_unfinished and any(folder.glob("*.*"))


def score(data: Dataset, folder: Path) -> dict[str, Any]:
    if (refusal := folder / "refused.txt").exists():
        return {"refused": refusal.read_text()}
    records = [json.loads(line) for line in (folder / "synthetic.jsonl").read_text().splitlines()]
    if not records:
        return {"refused": "the budget ran out before a record was finished"}
    return data.minority(records) if folder.name.startswith("mixed") else data.score(records)


def headline(scores: dict[str, dict[str, Any]]) -> dict[str, float | None]:
    sources = {
        "on_topic": ("guided-8-hidden", "on_topic"),
        "distinct": ("guided-8-hidden", "distinct"),
        "cold_on_topic": ("gnmax-8-hidden", "on_topic"),
        "classic_on_topic": ("classic-8-hidden", "on_topic"),
        "rival_on_topic": ("rival-8-hidden", "on_topic"),
        "accuracy_gap": ("guided-4-hidden", "accuracy_gap"),
        "rival_accuracy_gap": ("rival-4-hidden", "accuracy_gap"),
        "minority_share": ("mixed-clusters", "minority_share"),
    }
    return {name: scores.get(part, {}).get(key, [None])[0] for name, (part, key) in sources.items()}


def claim(out: Path, benchmark: dict[str, Any]) -> None:
    """Kept parts are scored as this benchmark's, so a folder must serve only one."""
    out.mkdir(parents=True, exist_ok=True)
    if not (path := out / "benchmark.json").exists():
        path.write_text(json.dumps(benchmark))
    elif path.read_text() != json.dumps(benchmark):
        raise SystemExit(f"{out} holds parts for {path.read_text()}; pass another --out")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has train.csv and test.csv")
    parser.add_argument("--out", type=Path, default=Path("build/quality"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--labels", nargs="+", default=INTENTS)
    parser.add_argument("--describe", default="Customer support messages")
    parser.add_argument("--template")
    parser.add_argument("--only", nargs="*", default=["*"], help="patterns of the parts to run")
    parser.add_argument("--no-report", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    prompt = {name: getattr(arguments, name) for name in ("model", "describe", "template")}
    claim(arguments.out, {**prompt, "labels": arguments.labels})
    data = Dataset(arguments.data, arguments.labels)
    everything = parts(data, arguments.out, prompt)
    for pattern, (name, run) in product(arguments.only, everything.items()):
        if fnmatch(name, pattern) and not is_done(arguments.out / name):
            run(arguments.out / name)
    if arguments.no_report:
        return
    done = [name for name in everything if is_done(arguments.out / name)]
    scores = {name: score(data, arguments.out / name) for name in done}
    scores["real"] = data.score_real(RECORDS["hidden"])
    if arguments.json:
        print(json.dumps({**headline(scores), "parts": scores}, indent=2))
        return
    for name, figures in scores.items():
        cells = (
            f"{key} " + ("{:.0%} ({:.0%} to {:.0%})".format(*x) if isinstance(x, tuple) else str(x))
            for key, x in figures.items()
        )
        print(f"{name:<19}{'; '.join(cells)}")


if __name__ == "__main__":
    main()
