"""Does the output follow the private data? Five BANKING77 intents, their names hidden.

    python scripts/banking77.py --data DIR --out DIR

The same run on an empty file gives the public prompt's score. Runs that are finished in --out are
kept. The scores use the real data freely, so they are not private.
"""

import argparse
import csv
import json
import warnings
from pathlib import Path
from typing import Any

from scipy.stats import binomtest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import hotpate

INTENTS = ["card_arrival", "exchange_rate", "pin_blocked", "request_refund", "lost_or_stolen_phone"]


def synthesize(data: Any, out: Path, arguments: argparse.Namespace) -> list[dict[str, str]]:
    if not out.exists():
        hotpate.generate(
            data,
            epsilon=8,
            delta=1e-6,
            describe="Customer support messages",
            label_column="category",
            labels=INTENTS,
            hide_labels=True,
            num_records=arguments.num_records,
            max_tokens=20,
            model=arguments.model,
            out=out,
        )
    if not json.loads((out / "receipt.json").read_text())["complete"]:
        raise SystemExit(f"{out} holds an unfinished run; remove it")
    return [json.loads(line) for line in (out / "synthetic.jsonl").read_text().splitlines()]


def report(name: str, records: list[dict[str, str]], classifier: Any) -> None:
    texts = [record["text"] for record in records]
    predicted = classifier.predict(texts)
    hits = sum(record["label"] == intent for record, intent in zip(records, predicted, strict=True))
    low, high = binomtest(int(hits), len(records)).proportion_ci(method="wilson")
    print(
        f"{name}: {len(records)} records, {hits / len(records):.0%} on topic "
        f"(95% interval {low:.0%} to {high:.0%}), {len(set(texts)) / len(texts):.0%} distinct"
    )
    for intent in INTENTS:
        for text in [record["text"] for record in records if record["label"] == intent][:2]:
            print(f"  {intent}: {text}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with train.csv")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--num-records", type=int, default=50)
    arguments = parser.parse_args()

    train = arguments.data / "train.csv"
    with train.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    classifier = make_pipeline(TfidfVectorizer(), LogisticRegression(max_iter=1000))
    classifier.fit([row["text"] for row in rows], [row["category"] for row in rows])

    report("private", synthesize(train, arguments.out / "private", arguments), classifier)
    with warnings.catch_warnings(action="ignore"):
        public = synthesize([], arguments.out / "public", arguments)
    report("public prompt alone", public, classifier)


if __name__ == "__main__":
    main()
