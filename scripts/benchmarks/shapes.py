"""Notes, JSON, table rows and conversations, each beside no data and real records.

    python scripts/benchmarks/shapes.py --data DIR [--only 'movies-*'] [--json]

DIR holds the folders wikimovies, mts_notes and dbpedia. As in compare.py, finished parts are kept,
unfinished ones are resumed, and the report is not private. Few seeds and low caps keep it short.
"""

import argparse
import json
import random
import re
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from typing import Any

import jsonschema
import numpy as np
from compare import MODEL, report
from quality import is_done
from quality_data import Records, read_rows, share
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import hotpate

Figures = dict[str, Any]

SECTIONS = ["GENHX", "FAM/SOCHX", "PASTMEDICALHX"]
_WITHOUT_DATA = 24  # records
_MEDICAL = re.compile(
    r"\b(medic|doctor|pain|surg|allerg|symptom|fever|blood|hospital|smok|diabet|cancer|ill|injur|"
    r"health|prescri|headache|cough|diagnos|treat|disease|hurt|sick)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Task:
    private: Records
    real: Records  # that the scores were not fitted to
    options: dict[str, Any]
    score: Callable[[Records], Figures]


def _lines(path: Path) -> Records:
    return list(map(json.loads, path.read_bytes().splitlines()))


def _on_words(rows: Records) -> Any:
    texts, labels = ([row[key] for row in rows] for key in ("text", "label"))
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    return make_pipeline(TfidfVectorizer(), model).fit(texts, labels)


def _total_variation(these: list[Any], those: list[Any]) -> float:
    ours, theirs = Counter(these), Counter(those)
    return 1 - sum(min(n / len(these), theirs[key] / len(those)) for key, n in ours.items())


def movies(folder: Path) -> Task:
    train, schema = _lines(folder / "train.jsonl"), json.loads((folder / "schema.json").read_text())
    is_valid = jsonschema.Draft202012Validator(schema).is_valid

    def score(rows: Records) -> Figures:
        genres = ([genre for row in each for genre in row["genres"]] for each in (rows, train))
        decades = ([row["year"] // 10 for row in each] for each in (rows, train))
        distances = {"genres": _total_variation(*genres), "decades": _total_variation(*decades)}
        return {"valid": share(np.array(list(map(is_valid, rows)))), **distances}

    options = {"epsilon": 4, "schema": schema, "describe": "Films", "max_tokens": 160}
    options |= {"num_records": 200, "seeds": 6}
    return Task(train, _lines(folder / "test.jsonl"), options, score)


def notes(folder: Path) -> Task:
    train, test = (
        [row for row in read_rows(folder / name, "label") if row["label"] in SECTIONS]
        for name in ("train.csv", "test.csv")
    )

    def score(rows: Records) -> Figures:
        ends = [bool(re.search(r"[.!?][\"')\]]*$", row["text"])) for row in rows]
        found = _on_words(rows).predict([row["text"] for row in test])
        return {
            "end_at_a_sentence": share(np.array(ends)),
            "median_words": float(np.median([len(row["text"].split()) for row in rows])),
            "sections": share(found == [row["label"] for row in test]),
        }

    options = {"epsilon": 8, "multiline": True, "describe": "Sections of clinical notes"}
    options |= {"label_column": "label", "labels": SECTIONS, "hide_labels": True}
    options |= {"num_records": 90, "seeds": 9}
    return Task(train, train, options, score)


def chats(folder: Path) -> Task:
    """The doctor speaks first, and so is the user."""

    def as_chat(dialogue: str) -> dict[str, Any]:
        turns = re.findall(r"^\s*(\w+):\s*(.+)", dialogue, re.MULTILINE)
        roles = ("user" if who == "Doctor" else "assistant" for who, _ in turns)
        return {
            "messages": [{"role": r, "content": t[1]} for r, t in zip(roles, turns, strict=True)]
        }

    def said(row: dict[str, Any]) -> str:
        return " ".join(turn["content"] for turn in row["messages"])

    every = [as_chat(row["dialogue"]) for row in _lines(folder / "dialogues.jsonl")]
    train, test = every[:-100], every[-100:]

    def score(rows: Records) -> Figures:
        roles = [[turn["role"] for turn in row["messages"]] for row in rows]
        in_order = [each == ["user", "assistant"] * (len(each) // 2) != [] for each in roles]
        return {
            "valid": share(np.array(in_order)),
            "turns": float(np.mean(list(map(len, roles)))),
            "medical": share(np.array([bool(_MEDICAL.search(said(row))) for row in rows])),
        }

    options = {"epsilon": 4, "chat": True, "describe": "Conversations", "max_tokens": 160}
    options |= {"max_record_tokens": 192, "num_records": 60, "seeds": 6}
    return Task(train, test, options, score)


def columns(folder: Path) -> Task:
    train, test = (read_rows(folder / name, "label") for name in ("train.csv", "test.csv"))

    def score(rows: Records) -> Figures:
        found, known = (
            _on_words(train).predict([row["text"] for row in rows]),
            {r["label"] for r in train},
        )
        return {
            "agree": share(found == [row["label"] for row in rows]),
            "real_label": share(np.array([row["label"] in known for row in rows])),
        }

    options = {"epsilon": 4, "columns": ["label", "text"], "num_records": 20, "max_tokens": 48}
    return Task(train, test, options | {"describe": "Encyclopedia articles"}, score)


def write(task: Task, has_data: bool, out: Path) -> None:
    """With no data and no seeds, the public prompt writes, and selection is by noise alone."""
    nothing = {"records": 1000, "teachers": 1}  # sizes set by hand are not checked
    nothing |= {"seeds": 0, "rounds": 1, "num_records": _WITHOUT_DATA}
    data, options = (task.private, task.options) if has_data else ([], task.options | nothing)
    hotpate.generate(data, model=MODEL, out=out, resume=True, unit="row", **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("build/shapes"))
    parser.add_argument("--only", nargs="*", default=["*"], help="patterns of the parts to run")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    data, out, writers = arguments.data, arguments.out, ("default", "no_data")
    tasks = {"movies": movies(data / "wikimovies"), "notes": notes(data / "mts_notes")}
    tasks |= {"chats": chats(data / "mts_notes"), "columns": columns(data / "dbpedia")}
    for pattern, name, writer in product(arguments.only, tasks, writers):
        if fnmatch((folder := out / f"{name}-{writer}").name, pattern) and not is_done(folder):
            write(tasks[name], writer == "default", folder)
    scores: dict[str, Figures] = {}
    for name, task in tasks.items():
        for folder in filter(is_done, (out / f"{name}-{writer}" for writer in writers)):
            result = hotpate.load(folder)
            counts = {
                key: result.receipt[key] for key in ("records", "forced_tokens", "voted_tokens")
            }
            scores[folder.name] = counts | task.score(result.records)
        real = random.Random(0).sample(
            task.real, min(len(task.real), max(100, task.options["num_records"]))
        )
        scores[f"{name}-real"] = {"records": len(real)} | task.score(real)
    report(scores, arguments.json)


if __name__ == "__main__":
    main()
