"""Times one run on a quiet machine, and beside as many busy processes as half of the cores.

Each run has a process of its own. In the mode `spinning`, hotpate cannot see the machine's load.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, nullcontext
from importlib import import_module
from unittest.mock import patch

import hotpate

_TEACHERS = 96
_CASES = [("quiet", "spinning"), ("quiet", "default"), ("busy", "default"), ("busy", "spinning")]


def run_once(model: str, mode: str) -> float:
    """Fixed seeds make every run do the same work."""
    texts = [
        f"My card {n} has not come, and I ordered it {n % 9} days ago" for n in range(_TEACHERS)
    ]
    import_module("transformers.modeling_utils")  # imports take one core, and are not timed
    blind = patch("psutil.cpu_times", return_value=[]) if mode == "spinning" else nullcontext()
    with blind, warnings.catch_warnings(action="ignore"):
        began = time.perf_counter()
        hotpate.generate(
            texts,
            epsilon=20,
            describe="Messages to a bank",
            model=model,
            method="teachers",
            records=_TEACHERS,
            teachers=_TEACHERS,
            num_records=4,
            max_tokens=24,
            seed=0,
            insecure_noise_seed=0,
            quiet=True,
        )
        return time.perf_counter() - began


def seconds(model: str, machine: str, mode: str) -> float:
    with ExitStack() as others:
        for _ in range(max(1, (os.cpu_count() or 1) // 2) if machine == "busy" else 0):
            other = others.enter_context(subprocess.Popen([sys.executable, "-c", "while True: 0"]))
            others.callback(other.kill)
        command = [sys.executable, __file__, "--model", model, "--once", mode]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--once", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.once:
        print(run_once(arguments.model, arguments.once))
        return
    seconds(arguments.model, *_CASES[0])  # downloads the model and compiles the kernels
    rounds = [
        [seconds(arguments.model, *case) for case in _CASES] for _ in range(arguments.repeats)
    ]
    times = list(zip(*rounds, strict=True))
    for (machine, mode), found in zip(_CASES, times, strict=True):
        ratio = statistics.median(found) / statistics.median(times[0])
        print(
            f"{machine} machine, {mode}: {min(found):.1f} to {max(found):.1f} s, {ratio:.2f} times"
        )


if __name__ == "__main__":
    main()
