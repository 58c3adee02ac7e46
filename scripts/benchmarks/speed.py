"""How fast is `generate`, beside plain transformers, llama.cpp and the model's products alone?

    python scripts/benchmarks/speed.py --data DIR [--json]

DIR is BANKING77's folder, or holds it as banking77. Each dtype runs one whole job through
`hotpate.generate`. The jobs and the baselines take turns step by step, so that other load on the
machine slows them alike. Plain transformers runs a sample of the job's prompts, with the first
model only, and its time is scaled up. A "floor" is the time of the model's matrix products alone.

One more job, with the first model and dtype, writes with sampled teachers at ε = 1. A teacher token
is one token of one teacher, and `sampled_vs_standing` compares the two jobs' teacher tokens a
second, loading included. llama.cpp's time for that work is put together from its time for a step
and for a prompt's token. It reads the shared start once, and a unit's own tokens in every sample.

The JSON is {model: {figure: value}}, and a figure is the median over the repeats. The `vs_` figures
are for the first dtype, and those of llama.cpp need llama-batched-bench on the PATH.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speed_baselines import Cached, Floor, Int8Floor, Prompts, recompute, timed
from speed_engines import Job, llama_cpp_seconds
from speed_job import banking77_texts, job_options, prompts_of, sampled_options
from transformers import AutoModelForCausalLM

_ON_GPU = torch.cuda.is_available()
_IN_BASELINES = 10**6 if _ON_GPU else 32  # teachers that the baselines run
_STEPS_BETWEEN_BASELINES = 3
_SAMPLED_STEPS_A_TURN = 6  # that job is so much longer
_DTYPES = ("float32",) if _ON_GPU else ("int8", "float32")  # the default comes first

Figures = dict[str, float]


class Baselines:
    """The floors, and with `has_plain` also plain transformers, which takes minutes."""

    @torch.inference_mode()
    def __init__(self, plain: Any, prompts: Prompts, dtypes: list[str], has_plain: bool) -> None:
        kinds = {"float32": Floor, "int8": Int8Floor}
        self._floors: dict[str, Any] = {name: kinds[name](plain, len(prompts)) for name in dtypes}
        self._times: dict[str, list[float]] = defaultdict(list)
        self._has_plain = has_plain
        if not has_plain:
            return
        # A batch of the whole cohort has prompts of like length. This one is near the mean.
        ordered = sorted(prompts, key=len)
        middle = int(np.searchsorted(list(map(len, ordered)), np.mean(list(map(len, prompts)))))
        sample = ordered[max(0, middle - _IN_BASELINES // 2) :][:_IN_BASELINES]
        self._scale, self._cached = len(prompts) / len(sample), Cached(plain)
        self._time("recompute_step", self._scale, lambda: recompute(plain, sample))
        self._time("cached_prefill", self._scale, lambda: self._cached.fill(sample))

    def _time(self, name: str, scale: float, work: Any) -> None:
        self._times[name].append(scale * timed(work))

    @torch.inference_mode()
    def step(self) -> None:
        for dtype, floor in self._floors.items():
            self._time(f"{dtype}_floor", 1, floor.step)
        if self._has_plain:
            self._time("cached_step", self._scale, lambda: self._cached.step(100))
            if len(self._times["cached_step"]) % 12 == 0:
                self._cached.crop()

    def seconds(self) -> Figures:
        return {name: statistics.median(times) for name, times in self._times.items()}


def run_once(model: str, plain: Any, texts: list[str], arguments: argparse.Namespace) -> Figures:
    cohort, units = texts[: arguments.teachers], texts[: arguments.units]
    prompts, options = prompts_of(cohort, model), job_options(cohort, model, arguments.records)
    jobs = {dtype: Job(options | {"dtype": dtype}) for dtype in arguments.dtype}
    is_first, sampled = model == arguments.model[0], None
    if is_first and arguments.sample:
        options = sampled_options(units, model, arguments.sample, arguments.sampled_records)
        sampled = Job(options | {"dtype": arguments.dtype[0]})
    baselines = Baselines(plain, prompts, arguments.dtype, has_plain=is_first)
    take_turns(list(jobs.values()), sampled, baselines)
    seconds, engines = baselines.seconds(), {dtype: job.figures() for dtype, job in jobs.items()}
    first = engines[arguments.dtype[0]]
    lengths = round(statistics.mean(map(len, prompts))), round(first["tokens"] / first["records"])
    with tempfile.TemporaryDirectory() as folder:
        seconds |= llama_cpp_seconds(plain, len(prompts), *lengths, Path(folder))
    figures = compared(engines, seconds)
    if sampled:
        sizes = arguments.sample, len(cohort)
        figures |= sampled_figures(
            sampled.figures(), first, *sizes, prompts_of(units, model), seconds
        )
    return figures


def take_turns(jobs: list[Job], sampled: Job | None, baselines: Baselines) -> None:
    turns = 0
    while running := [job for job in jobs if not job.summary]:
        for job in running + [sampled] * _SAMPLED_STEPS_A_TURN:
            if job and not job.summary:
                job.step()
        if turns % _STEPS_BETWEEN_BASELINES == 0:
            baselines.step()
        turns += 1
    while sampled and not sampled.summary:
        sampled.step()


def sampled_figures(
    sampled: Figures,
    standing: Figures,
    sample: int,
    cohort: int,
    prompts: Prompts,
    seconds: Figures,
) -> Figures:
    """Teacher tokens a second. `prompts` are those of all the units that are sampled from."""
    if not sampled["blocks"]:
        raise SystemExit("the planner chose not to sample teachers; raise --units")
    work = sampled["tokens"] * sample
    rate, standing_rate = work / sampled["job"], standing["tokens"] * cohort / standing["job"]
    figures = {
        "sampled_vs_standing": rate / standing_rate,
        "sampled_tokens_a_second": rate,
        "standing_tokens_a_second": standing_rate,
        **{f"sampled_{name}": sampled[name] for name in ("tokens", "blocks", "peak_gb")},
    }
    if "llama_cpp_step" in seconds:
        shared = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*prompts, strict=False))
        length = statistics.mean(map(len, prompts)) - len(list(shared))
        loading = sampled["blocks"] * sample * length * seconds["llama_cpp_prompt_token"]
        llama_cpp_rate = work / (loading + work * seconds["llama_cpp_step"] / cohort)
        figures["llama_cpp_tokens_a_second"] = llama_cpp_rate
        figures["sampled_vs_llama_cpp"] = rate / llama_cpp_rate
    return figures


def compared(engines: dict[str, Figures], seconds: Figures) -> Figures:
    """The ratios between hotpate's `engines` and the baselines' `seconds`, and all the times."""
    first = next(iter(engines.values()))
    tokens = first["tokens"]
    figures = {"tokens": tokens}
    if "cached_step" in seconds:
        # The cached baseline keeps the logits at the prompts' end, so a first token is free.
        cached = seconds["cached_prefill"] + (tokens - first["records"]) * seconds["cached_step"]
        figures["vs_recompute"] = tokens * seconds["recompute_step"] / first["job"]
        figures["vs_cached"] = cached / first["job"]
        figures["prefill_vs_cached"] = seconds["cached_prefill"] / first["prefill"]
    if "llama_cpp_step" in seconds:
        figures["vs_llama_cpp"] = seconds["llama_cpp_step"] / first["step"]
    for dtype, engine in engines.items():
        figures[f"{dtype}_over_floor"] = engine["step"] / seconds[f"{dtype}_floor"]
        figures[f"{dtype}_peak_gb"] = engine["peak_gb"]
        figures |= {f"{dtype}_{name}_seconds": engine[name] for name in ("prefill", "step", "job")}
    return figures | {f"{name}_seconds": value for name, value in seconds.items()}


def measured(model: str, arguments: argparse.Namespace) -> Figures:
    plain: Any = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    plain = plain.to("cuda" if _ON_GPU else "cpu")
    texts, repeats = banking77_texts(arguments.data), []
    for _ in range(arguments.repeats):
        repeats.append(run_once(model, plain, texts, arguments))
        print(json.dumps(repeats[-1]), file=sys.stderr)
    return {name: statistics.median(run[name] for run in repeats) for name in repeats[0]}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    sizes = [f"HuggingFaceTB/SmolLM2-{size}M" for size in (135, 360)]
    parser.add_argument("--model", nargs="+", default=sizes)
    parser.add_argument("--dtype", nargs="+", choices=_DTYPES, default=_DTYPES)
    parser.add_argument("--teachers", type=int, default=256)
    parser.add_argument("--records", type=int, default=8)
    parser.add_argument("--sample", type=int, default=64, help="its size; 0 skips that job")
    parser.add_argument("--units", type=int, default=3000, help="that samples are drawn from")
    parser.add_argument("--sampled-records", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args(argv)
    models = {model: measured(model, arguments) for model in arguments.model}
    if arguments.json:
        print(json.dumps(models, indent=2))
        return
    print(" " * 32 + "".join(f"{model[-14:]:>16}" for model in models))
    for name in models[arguments.model[0]]:
        cells = (f"{figures.get(name, np.nan):>16.2f}" for figures in models.values())
        print(f"{name:<32}" + "".join(cells))


if __name__ == "__main__":
    main()
