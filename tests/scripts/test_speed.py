import json
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "scripts/benchmarks"
RATIOS = {"vs_recompute", "vs_cached", "prefill_vs_cached", "int8_over_floor"}
ENGINE = {"int8_prefill", "int8_job", "int8_step", "int8_floor"}
TIMED = ENGINE | {"recompute_step", "cached_prefill", "cached_step"}


@pytest.mark.slow
def test_json_is_all_that_it_prints(tiny_folder, tmp_path, monkeypatch, capfd):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import speed

    (tmp_path / "train.csv").write_text("text\n" + "".join(f"I slept {n}\n" for n in range(96)))
    flags = [f"--data={tmp_path}", f"--model={tiny_folder}", "--records=1", "--json"]
    speed.main([*flags, "--dtype=int8"])  # each dtype takes a process, which is slow to start
    ((model, figures),) = json.loads(capfd.readouterr().out).items()  # with the worker's output
    assert model == tiny_folder
    assert figures.keys() >= {*RATIOS, "tokens", *(f"{name}_seconds" for name in TIMED)}
    assert min(figures.values()) > 0
    assert figures["int8_prefill_seconds"] < figures["int8_job_seconds"]
