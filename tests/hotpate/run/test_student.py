"""Whole runs of seeds, a student and selection."""

import json
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
from models import clinic_messages
from transformers import AutoTokenizer

import hotpate
from hotpate.accounting.ledger import LedgerAccount
from hotpate.mechanisms.selection import Selection
from hotpate.stages import selection
from hotpate.state.file import RunState
from hotpate.student.writing import Student
from hotpate.teachers.backends.local.backend import TransformersBackend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

THEMES = ("sleep", "refill")
ROWS = [
    {"Comment": f"zebra {text}", "Theme": theme, "who": f"{theme} {number // 3}"}
    for theme in THEMES
    for number, text in enumerate(clinic_messages(theme)[:60])
]
JOB = {"text_column": "Comment", "label_column": "Theme", "labels": THEMES, "describe": "Notes"}
JOB |= {"epsilon": 100, "num_records": 20, "seeds": 4, "out": "out", "quiet": True, "unit": "row"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tiny_folder):
    small = {"model": tiny_folder, "max_tokens": 6, "topics": "off", "aggregator": "blend"}
    small["embedder"] = tiny_folder
    return lambda **options: hotpate.generate(ROWS, **JOB | small | options)


@pytest.fixture
def shared_charges(monkeypatch):
    def charge(account, *costs):
        honest(account, *costs)
        charges.extend([costs[0].rho] * (account.cohort == ""))

    charges, honest = [], LedgerAccount.charge
    monkeypatch.setattr(LedgerAccount, "charge", charge)
    return charges


def listed(receipt):
    return sorted(stage["rho"] for stage in receipt["stages"] if stage["name"] != "teachers")


def candidates():
    with closing(RunState.find(Path("out.private"))) as state:
        return state.candidates()


def stop(run, owner, name, call, after=False):
    """Interrupts the run at a function's call of that number."""

    def interrupting(*arguments):
        calls.append(name)
        result = honest(*arguments) if after or len(calls) < call else None
        if len(calls) == call:
            raise KeyboardInterrupt
        return result

    calls, honest = [], getattr(owner, name)
    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(owner, name, interrupting)
        run(resume=True)
    assert len(calls) == call


def test_the_receipt_lists_every_charge_and_verify_adds_them_up(run, shared_charges):
    hotpate.create_ledger("book.db", 200)
    heard = []
    result = run(ledger="book.db", progress=lambda *each: heard.append(each))
    receipt = result.receipt
    assert [each["source"] for each in result.records] == ["teachers"] * 4 + ["student"] * 16
    assert sorted(Counter(each["label"] for each in result.records)) == sorted(THEMES)
    assert len(set(result.texts)) == 20
    assert sorted(shared_charges) == listed(receipt)
    assert hotpate.open_ledger("book.db")["spent"] == receipt["spent"]
    assert 90 < hotpate.verify(result)["recomputed_epsilon"] <= 100
    stages = list(dict.fromkeys(stage.partition(",")[0] for stage, _ in heard))
    assert stages == ["Teachers", "Student", "Selection"]
    assert len({share for stage, share in heard if stage == "Teachers"}) > 8  # it moves by tokens

    halved = [
        s | {"sigma": s["sigma"] / 2} if s["name"] == "selection" else s for s in receipt["stages"]
    ]
    for stages in (halved, receipt["stages"][:-1]):
        Path("forged.json").write_text(json.dumps(receipt | {"stages": stages}))
        assert not hotpate.verify("forged.json")


def test_a_stop_at_any_stage_loses_nothing_and_pays_for_nothing_twice(run, shared_charges):
    stop(run, RunState, "keep", 2, after=True)
    seeds = Path("out/synthetic.jsonl").read_bytes()
    stop(run, RunState, "keep_candidates", 1, after=True)
    kept = candidates()
    stop(run, selection, "count_votes", 2)
    stop(run, selection, "count_votes", 3)  # in the second round
    stop(run, RunState, "keep", 1)
    assert candidates()[: len(kept)] == kept != []
    stop(run, RunState, "keep", 1, after=True)
    assert hotpate.verify("out")
    result = run(resume=True)
    assert Path("out/synthetic.jsonl").read_bytes().startswith(seeds)
    assert (len(set(result.texts)), sorted(shared_charges)) == (20, listed(result.receipt))
    assert hotpate.verify(result)


def test_a_round_whose_result_a_crash_lost_is_not_taken_again(run, shared_charges):
    stop(run, Selection, "release", 1, after=True)
    result = run(resume=True)
    assert (len(result.records), sorted(shared_charges)) == (20, listed(result.receipt))
    assert "lost a round" in result.receipt["warnings"][-1]


def test_a_user_votes_once(run, monkeypatch):
    def noting(self, labels, *others):
        voters.append(sum(each.counts.sum() / each.choices for each in labels))
        return honest(self, labels, *others)

    voters, honest = [], Selection.release
    monkeypatch.setattr(Selection, "release", noting)
    run(user_column="who", unit=None, epsilon=400)
    assert voters == [40, 40]


def test_nothing_private_reaches_another_student(run, tiny_folder, monkeypatch):
    def load(backend, prompts, *others, **named):
        seen.setdefault(backend, []).extend(tokenizer.batch_decode(prompts) if prompts else [])
        return honest(backend, prompts, *others, **named)

    seen, honest = {}, TransformersBackend.load
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    monkeypatch.setattr(TransformersBackend, "load", load)
    result = run(student_model=tiny_folder)
    teachers, student = (" ".join(prompts) for prompts in seen.values())
    assert ("zebra" in teachers, "zebra" in student) == (True, False)
    assert " ".join(result.texts[0].split()) in student


def test_a_student_that_cannot_load_is_refused_before_any_charge(run, shared_charges):
    with pytest.raises(ValueError, match="cannot load"):
        run(student_model="./nowhere")
    assert (shared_charges, Path("out").exists()) == ([], False)


def test_selection_finds_each_label_s_subject(tiny_folder, monkeypatch):
    """The real embedder. What a model writes varies with the processor, so the texts are given."""
    subjects = {
        "cats": ["A kitten sleeps in the sun", "Felines hunt at night"],
        "cars": ["The truck has a flat wheel", "Change the motor oil"],
    }
    texts = [*subjects["cats"], *subjects["cars"], *clinic_messages("refill")[:12]]
    written = [[(group, text) for group in (0, 1) for text in texts]]
    monkeypatch.setattr(Student, "write", lambda *_: written)
    kinds = {"cats": "My cat purrs and chases mice", "cars": "The car needs a new engine and tyres"}
    rows = [{"text": text, "kind": kind} for kind, text in kinds.items()] * 10
    options = {"label_column": "kind", "labels": kinds, "model": tiny_folder, "records": 20}
    result = hotpate.generate(
        rows, epsilon=200, describe="Facts", seeds=0, rounds=1, num_records=4, **options
    )
    found = sorted((each["label"], each["text"]) for each in result.records)
    assert found == sorted((label, text) for label, own in subjects.items() for text in own)
