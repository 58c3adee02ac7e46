import csv
import json
import re
from importlib.resources import files

import pytest

from hotpate.cli import main

GENERATE = "generate data.csv --out out --model /never/loaded"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("text,kind\n" + "a note,a\n" * 100)


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("", "--help"),
        ("plan --epsilon 1", "--records N"),
        ("plan --records 10 --epsilon 0", "--epsilon must be"),
        ("plan --records 10 --epsilon nan", "--epsilon must be"),
        ("plan --records 10 --epsilon 1 --delta 1", "--delta must be"),
        ("plan --records 10 --epsilon 1 --teach 5", "unrecognized"),
        ("plan --records 10 --epsilon 1 --teachers 50", "lower --teachers"),
        ("plan --records 10 --epsilon 1 --labels a,A", "each label once"),
        ("plan --records 10 --epsilon 1 --labels @nowhere", "check the path"),
        ("plan --records 100 --epsilon 0.01", "records or ε ="),
        (f"{GENERATE} --epsilon 8", "--describe"),
        (f"{GENERATE} --epsilon 8 --describe x --label-column kind", "needs --labels"),
        (f"{GENERATE} --epsilon 8 --describe x --labels a", "needs --label-column"),
        (f"{GENERATE} --epsilon 8 --describe x --ledger typo.db", "ledger init"),
        (f"{GENERATE} --epsilon 8 --describe x --out data.csv/x", "another --out"),
        (f"{GENERATE} --epsilon 8 --describe x --teachers 5", "teachers or ε ="),
        (f"{GENERATE} --epsilon 0.01 --describe x --records 200", "that takes"),
        (f"{GENERATE} --epsilon 8 --template data.csv", "{record} exactly once"),
        ("plan --records 10 --epsilon 1 --aggregator guided --threshold 5", "guided does not take"),
        ("plan --records 10 --epsilon inf --aggregator sparse", "finite ε"),
        (
            "plan --epsilon 1 --aggregator sparse --layout pooled --individual-charging",
            "solo",
        ),
        ("expand nowhere --num-records 1", "check the path"),
        ("audit --aggregator threshold --epsilon inf", "no claim"),
        ("audit --secrets 5", "needs --end-to-end"),
        ("ledger init data.csv --epsilon 1", "never reset"),
        ("ledger init no/folder --epsilon 1", "No such file"),
        ("verify nowhere", "check the path"),
    ],
)
def test_a_mistake_exits_2_with_one_line_before_any_model_loads(cli, command, remedy):
    status, out, err = cli(*command.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert remedy in err


def test_generate_says_what_it_chose_and_how_long_is_left(cli, tmp_path, tiny_folder):
    (tmp_path / "labels.txt").write_text("\ufeffa\r\n\r\n", "utf-8")
    (tmp_path / "prompt.txt").write_text("{label}: {record}\n{label}:\n")
    status, out, err = cli(
        *("generate", "data.csv", "--epsilon=8", "--template=prompt.txt", "--out=out"),
        *("--label-column=kind", "--labels=@labels.txt", "--num-records=2", "--max-tokens=3"),
        f"--model={tiny_folder}",
    )
    assert status == 0
    assert all(words in err for words in ("teachers; σ =", "the budget buys", "left"))
    assert "(ε = 8, δ = 1e-06)-differentially private" in out
    lines = (tmp_path / "out/synthetic.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["a", "a"]


def test_the_demo_runs_and_verifies(cli, tiny_folder):
    status, out, _ = cli("demo", "--out=out", "--model", tiny_folder)
    assert status == 0
    assert "Secrets in the output: 0 of 20" in out
    assert cli("verify", "out")[0] == 0


def test_each_of_the_demo_s_secrets_belongs_to_one_record():
    bundled = files("hotpate") / "data"
    rows = list(csv.DictReader((bundled / "clinic_messages.csv").read_text("utf-8").splitlines()))
    secrets = (bundled / "clinic_secrets.txt").read_text("utf-8").splitlines()
    assert [sum(secret in row["text"] for row in rows) for secret in secrets] == [1] * 20


def test_help_opens_with_a_first_job_s_flags_and_names_the_other_groups(capsys):
    with pytest.raises(SystemExit):
        main(["generate", "--help"])
    _, _, first, *groups = capsys.readouterr().out.split("\n\n")
    flags = re.findall(r"^  (--[\w-]+)", first, re.MULTILINE)
    assert flags[:3] == ["--epsilon", "--describe", "--out"]
    assert len(flags) <= 12 < sum(group.count("\n  --") for group in groups)
    assert not any(group.startswith("options") for group in groups)
