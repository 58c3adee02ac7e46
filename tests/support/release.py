"""What a release does, seen through its public interface alone.

    python tests/support/release.py tests/fixtures/COMMIT

Run that with the released commit installed. The tests then hold later versions to what it stored.
"""

import argparse
import io
import json
import math
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

import numpy as np
from models import REAL_MODEL, clinic_messages, tiny_model
from transformers import AutoTokenizer

import hotpate
from hotpate.cli import build_parser, main

THEMES = ("sleep", "refill")
ROWS = [
    {"text": text, "kind": theme, "who": f"{theme} {number // 2}"}
    for theme in THEMES
    for number, text in enumerate(clinic_messages(theme)[:60])
]
ALIKE = [f"note {number % 3}" for number in range(100)]
SMALL = {"data": ROWS, "model": "model", "template": "template.txt", "quiet": True}
SMALL |= {"epsilon": 60, "num_records": 8, "max_tokens": 6}
SEEDED = {**SMALL, "seed": 1, "insecure_noise_seed": 2}
DEFAULTS_OF_THE_RELEASE = {"aggregator": "guided", "dtype": "float32", "topics": "off"}
DEFAULTS_OF_THE_RELEASE |= {"method": "teachers"}
LABELLED = {"label_column": "kind", "labels": THEMES}
BLOCK = {"data": ALIKE, "epsilon": 4000, "teachers": 100}
SELDOM = {"aggregator": "argmax", "epsilon": 300, "teachers": 120, "threshold": 90, "retries": 1}

RUNS = {
    "guided": {},
    "short of budget": {"epsilon": 8, "teachers": 40, "num_records": 60},
    "many records": {"epsilon": 200, "teachers": 10, "num_records": 70, "max_tokens": 2},
    "labels and users": {**LABELLED, "user_column": "who", "template": None, "describe": "Notes"},
    "pooled": {"layout": "pooled", "epsilon": 300},
    "independent": {"sampler": "independent", "epsilon": 300},
    "argmax": SELDOM,
    "dropped": {**SELDOM, "fallback": "drop"},
    "weighted": {"aggregator": "weighted", "epsilon": 2000},
    "gnmax": {"aggregator": "gnmax", "data": ALIKE, "epsilon": 300},
    "between": {**BLOCK, "aggregator": "between"},
    "sparse": {**BLOCK, "aggregator": "sparse"},
    "individual": {**BLOCK, "aggregator": "sparse", "individual_charging": True},
    "threshold": {"aggregator": "threshold", "epsilon": math.inf, "threshold": 5},
    "repeats": {"data": ALIKE, "epsilon": math.inf, "min_p": 1, "guidance": 1, "novelty": 1e-3},
    "no data": {"data": [], "epsilon": 8},
    "real model": {
        **{"data": clinic_messages("refill")[:16], "model": REAL_MODEL, "epsilon": 120},
        **{"template": None, "describe": "Short messages", "num_records": 3, "max_tokens": 16},
    },
}
STOPPED = {
    "private": {**SMALL, "teachers": 20, "ledger": "ledger.db"},
    "seeded": {**SEEDED, **LABELLED, "teachers": 20},
    "clustered": SEEDED,  # it began with --clusters, which is gone
}
COMMANDS = [
    *(
        f"plan --records 20000 --epsilon 2 --aggregator {name} --json"
        for name in ("guided", "argmax", "weighted", "between", "sparse", "gnmax")
    ),
    "plan --records 5000 --epsilon 4 --labels a,b --layout pooled --num-records 30 --json",
    "plan --records 5000 --epsilon inf --json",
    "audit --aggregator argmax --trials 200 --insecure-noise-seed 0 --json",
    "audit --aggregator sparse --trials 20 --insecure-noise-seed 0 --json",
    "inspect template.txt --describe Notes --model model --json",
    "verify finished --json",
]


def released(result):
    receipt = {name: value for name, value in result.receipt.items() if name != "hotpate_version"}
    return {"records": result.records, "receipt": receipt}


def generated(name):
    return released(hotpate.generate(**{**SEEDED, **DEFAULTS_OF_THE_RELEASE, **RUNS[name]}))


def printed(command):
    with redirect_stdout(io.StringIO()) as out:
        main(command.split())
    return out.getvalue()


def expanded():
    printed("expand finished --num-records 6 --seed 0 --dtype float32 --quiet")
    return Path("finished/expanded.jsonl").read_text()


def on_arrays():
    probs = np.random.default_rng(0).dirichlet(np.ones(5), size=(1, 30)).repeat(3000, axis=0)
    votes, found = hotpate.CoordinatedSampler(0).votes(probs), {}
    for name in ("guided", "argmax", "weighted", "between", "sparse", "gnmax"):
        aggregator = hotpate.Aggregator(
            name, epsilon=8, teachers=3000, classes=5, insecure_noise_seed=0
        )
        found[name] = [aggregator.from_votes(votes), aggregator.receipt]
    found["curves"] = hotpate.curves(
        probs=probs[:800, :2], draws=20, epsilons=[8], thresholds=[100], length=20, quiet=True
    ).points
    return found


def flags(parser=None, command="hotpate"):
    """Every command's arguments, each with how it is parsed."""
    found = {}
    for action in (parser or build_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, each in action.choices.items():
                found |= flags(each, f"{command} {name}")
        elif action.dest not in ("help", "version"):
            name = action.option_strings[0] if action.option_strings else action.dest
            kind = getattr(action.type, "__name__", "str")
            found[f"{command} {name}"] = [type(action).__name__, kind, action.required]
    return found


def stop_at_the_third_record(**options):
    def interrupt(event, arguments):
        if event == "open" and str(arguments[0]).endswith("synthetic.jsonl"):
            appends.append(arguments[1] == "a")
            if arguments[1] == "a" and sum(appends) == 3:
                raise KeyboardInterrupt

    appends = []
    sys.addaudithook(interrupt)
    with suppress(KeyboardInterrupt):
        hotpate.generate(**options)


def store(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)
    real = AutoTokenizer.from_pretrained(REAL_MODEL)
    tokenizer = real.train_new_from_iterator(clinic_messages("sleep"), vocab_size=400)
    tiny_model("llama", vocab_size=len(tokenizer)).save_pretrained("model")
    tokenizer.save_pretrained("model")
    Path("template.txt").write_text("Note: {record}\nAnother:")
    printed("ledger init ledger.db --epsilon 200")
    hotpate.generate(**SMALL, **LABELLED, ledger="ledger.db", out="finished")
    for name, options in STOPPED.items():
        stop_at_the_third_record(**options, out=name)
        Path(f"{name}.private/.gitignore").unlink()
    with tempfile.TemporaryDirectory() as copy, chdir(shutil.copytree(folder, f"{copy}/copy")):
        expected = {
            "flags": flags(),
            "ledger": json.loads(printed("ledger show ledger.db --json")),
            "commands": {command: json.loads(printed(command)) for command in COMMANDS},
            "runs": {name: generated(name) for name in RUNS},
            "resumed": {
                name: released(hotpate.generate(**STOPPED[name], out=name, resume=True))
                for name in ("seeded", "clustered")
            },
            "expanded": expanded(),
            "arrays": on_arrays(),
        }
    for name, value in expected.items():
        Path(f"{name}.json").write_text(json.dumps(value) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    store(Path(sys.argv[1]).resolve())
