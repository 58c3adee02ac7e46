import json
import sys

import pytest
from models import CHAT_MODEL, REAL_MODEL

from hotpate.release.verification import verify
from hotpate.tools.expansion import expand

pytestmark = pytest.mark.filterwarnings("ignore:(no|weak) teacher signal")

SLEEP_WORDS = ("sleep", "night", "wake", "bed", "tired")


@pytest.mark.slow
def test_the_student_opens_no_private_data_and_leaves_the_receipt_alone(cli, released):
    before, opened = (released / "receipt.json").read_bytes(), []
    watching = [True]
    sys.addaudithook(lambda event, args: watching and event == "open" and opened.append(args[0]))
    status = cli("expand", released, "--num-records=6", "--model", REAL_MODEL, "--seed=0")[0]
    watching.clear()
    assert status == 0
    assert any(str(path).endswith("synthetic.jsonl") for path in opened)
    assert not any(str(path).endswith("private.jsonl") for path in opened)
    assert ((released / "receipt.json").read_bytes(), verify(released).problems) == (before, [])

    with (released / "expanded.jsonl").open("a") as file:
        file.write('{"text": "torn')
    assert cli("expand", released, "--num-records=2")[0] == 0
    records = [json.loads(line) for line in (released / "expanded.jsonl").read_text().splitlines()]
    assert [record["expanded"] for record in records] == [True] * 8
    assert sorted(record["label"] for record in records[:6]) == ["refill"] * 3 + ["sleep"] * 3
    assert len({record["text"] for record in records}) == 8
    sleep = " ".join(record["text"] for record in records[:6] if record["label"] == "sleep")
    assert any(word in sleep for word in SLEEP_WORDS)


@pytest.mark.slow
def test_guidance_sets_how_closely_the_student_follows_its_examples(released):
    def records_about_sleep(**options):
        written = expand(released, 8, quiet=True, model=REAL_MODEL, min_p=0, seed=0, **options)
        return sum(any(word in record["text"] for word in SLEEP_WORDS) for record in written)

    assert records_about_sleep(guidance=0.01) == 0
    assert records_about_sleep() >= 2


@pytest.mark.slow
def test_a_chat_model_continues_the_list_and_does_not_answer_it(released):
    def written_with(**options):
        (released / "expanded.jsonl").unlink(missing_ok=True)
        options |= {"model": CHAT_MODEL, "dtype": "float32"}  # which loads faster than int8
        return expand(released, 1, quiet=True, max_tokens=5, seed=0, **options)

    assert (
        written_with() == written_with(prompt_format="plain") != written_with(prompt_format="chat")
    )


def test_the_student_never_repeats_what_it_wrote_before(released):
    options = {"max_tokens": 1, "temperature": 3, "seed": 0, "quiet": True}
    calls = [expand(released, 2, **options) for _ in range(12)]  # more calls than one has tries
    assert len({record["text"] for written in calls for record in written}) == 24


def test_records_that_the_receipt_does_not_vouch_for_are_refused(cli, released):
    with (released / "synthetic.jsonl").open("a") as file:
        file.write('{"text": "a private one", "label": "sleep"}\n')
    status, _, error = cli("expand", released, "--num-records=1")
    assert (status, "does not verify" in error) == (2, True)
