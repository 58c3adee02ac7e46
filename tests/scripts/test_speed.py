import importlib
import json
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "scripts/benchmarks"
RATIOS = {
    "vs_recompute",
    "vs_cached",
    "prefill_vs_cached",
    "int8_over_floor",
    "sampled_vs_standing",
}
ENGINE = {"int8_prefill", "int8_job", "int8_step", "int8_floor"}
TIMED = ENGINE | {"recompute_step", "cached_prefill", "cached_step"}


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module("speed")


def test_teacher_tokens_a_second_include_loading(speed):
    sampled = {"tokens": 100, "blocks": 5, "job": 8, "peak_gb": 1}
    standing, prompts = {"tokens": 50, "job": 10}, [[1, 1, 2], [1, 1, 3, 3, 3]]
    seconds = {"llama_cpp_step": 2.56, "llama_cpp_prompt_token": 0.1}
    figures = speed.sampled_figures(sampled, standing, 64, 256, prompts, seconds)
    assert figures["sampled_vs_standing"] == 800 / 1280
    assert figures["llama_cpp_tokens_a_second"] == pytest.approx(6400 / (64 + 64))
    with pytest.raises(SystemExit, match="--units"):
        speed.sampled_figures(sampled | {"blocks": 0}, standing, 64, 256, prompts, seconds)


@pytest.mark.slow
def test_json_is_all_that_it_prints(speed, tiny_folder, tmp_path, capfd):
    (tmp_path / "train.csv").write_text("text\n" + "".join(f"I slept {n}\n" for n in range(3000)))
    flags = [f"--data={tmp_path}", f"--model={tiny_folder}", "--records=1", "--json"]
    flags += ["--teachers=96", "--sampled-records=2"]
    speed.main([*flags, "--dtype=int8"])  # each dtype takes a process, which is slow to start
    ((model, figures),) = json.loads(capfd.readouterr().out).items()  # with the worker's output
    assert model == tiny_folder
    assert figures.keys() >= {*RATIOS, "tokens", *(f"{name}_seconds" for name in TIMED)}
    assert min(figures.values()) > 0
    assert figures["int8_prefill_seconds"] < figures["int8_job_seconds"]
