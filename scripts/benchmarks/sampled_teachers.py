"""How much processor time does a record take from sampled teachers, and from disjoint cohorts?

    python scripts/benchmarks/sampled_teachers.py --data DIR [--only e2e] [--out FOLDER]

DIR holds the folders e2e and dbpedia. Each gets a whole run at ε = 1 with no labels, and all of its
time counts: statistics, topics, loading and dropped records. The other side is the smallest size
of disjoint cohorts that pays for as many records. It would take hours, so one such cohort is timed
on its first records, without its loading. A finished part is kept in --out, beside its records.
"""

import argparse
import bisect
import json
import time
import warnings
from pathlib import Path
from typing import Any

from quality_tasks import Dataset, Options, label_predictor, total_variation

import hotpate

TASKS: dict[str, Options] = {
    "e2e": {"describe": "Descriptions of places to eat and drink", "num_records": 300},
    "dbpedia": {"describe": "Encyclopedia articles", "num_records": 100},
}
_FIRST_RECORDS = 2


def disjoint_size(units: int, options: Options) -> int:
    """The fewest teachers with which disjoint cohorts can write the records."""

    def suffices(teachers: int) -> bool:
        with warnings.catch_warnings(action="ignore"):
            plan = hotpate.plan(records=units, teachers=teachers, **options)
        return not plan["sampling"] and plan["full_length_records"] >= options["num_records"]

    # A cohort that leaves no units over writes the most, so only such sizes are tried.
    sizes = [units // cohorts for cohorts in range(units // 64, 0, -1)]
    return sizes[bisect.bisect_left(sizes, True, key=suffices, hi=len(sizes) - 1)]


def seconds_a_token(cohort: list[str], options: Options) -> float:
    """Of one standing cohort. The clock starts after its first token, and so after its loading."""
    times: list[float] = []
    sizes: Options = {
        "records": len(cohort),
        "teachers": len(cohort),
        "num_records": _FIRST_RECORDS,
    }
    result = hotpate.generate(
        cohort, **options | sizes, progress=lambda *_: times.append(time.process_time())
    )
    return float((times[-1] - times[1]) / result.receipt["voted_tokens"])


def measured(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    data = Dataset.read(arguments.data / name)
    texts, true = ([row[column] for row in data.train] for column in ("text", "label"))
    options: Options = TASKS[name] | {"epsilon": 1, "method": "teachers", "model": arguments.model}
    if not (timing := arguments.out / f"{name}.seconds").exists():
        began = time.process_time()
        hotpate.generate(texts, **options, out=arguments.out / name)
        timing.write_text(str(time.process_time() - began))
    result = hotpate.load(arguments.out / name)
    seconds, receipt, records = float(timing.read_text()), result.receipt, len(result.records)

    same = {"aggregator": receipt["aggregator"], "max_tokens": receipt["generation"]["max_tokens"]}
    asked = {key: options[key] for key in ("epsilon", "method", "num_records")}
    size = disjoint_size(len(texts), asked | same)
    disjoint = seconds_a_token(texts[:size], options | same) * receipt["voted_tokens"]
    kinds = [*label_predictor(data.train)(result.records)]
    return same | {
        "records": records,
        "topics": len(receipt["groups"]),
        "teachers": sorted(group["mechanism"]["teachers"] for group in receipt["groups"]),
        "disjoint_teachers": size,
        "seconds_a_record": seconds / records,
        "disjoint_seconds_a_record": disjoint / records,
        "time_over_disjoint": seconds / disjoint,
        "kinds": len(set(kinds)),
        "real_kinds": len(set(true)),
        "class_distance": total_variation(kinds, true),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("build/sampled_teachers"))
    parser.add_argument("--only", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    arguments = parser.parse_args()
    report = {}
    for name in arguments.only:
        if not (kept := arguments.out / f"{name}.json").exists():
            kept.write_text(json.dumps(measured(name, arguments)))
        report[name] = json.loads(kept.read_text())
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
