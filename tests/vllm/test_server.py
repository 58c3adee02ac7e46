import json
import time
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
from backend_contract import (
    SCALE,
    SIZE,
    Contract,
    DrawingContract,
    asked,
    cohort,
    five_steps,
    loaded,
    reference,
)
from models import clinic_messages
from servers import proxy

from hotpate.accounting.ledger import Ledger
from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import open_backend
from hotpate.teachers.backends.protocol import Request
from hotpate.teachers.backends.reductions import NO_VOTE, ClippedSum

FEW = slice(4)


def opened(*urls, **options):
    return closing(open_backend(EngineOptions(url=urls, **options), 64).backend)


def expected(steps, teachers=FEW):
    return asked(reference(), loaded(reference(), teachers), steps)


class TestOneServer(DrawingContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def backend(servers):
        with opened(servers["first"].url) as backend:
            yield backend


class TestTwoReplicas(DrawingContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def backend(servers):
        with opened(servers["first"].url, servers["second"].url) as backend:
            yield backend


class TestTopK(Contract):
    """On a server without the processor. Votes are exact among the 20 tokens that come back."""

    @pytest.fixture(scope="class")
    @staticmethod
    def backend(servers):
        with opened(servers["plain"].url, access="top-k") as backend:
            yield backend

    def expected(self, steps, teachers=slice(None)):
        def votes(prefix, bias):
            scores = reference().log_probabilities([(ensemble, prefix)], SCALE)[0]
            twentieth = np.sort(scores)[:, -20, None]
            return np.where(scores >= twentieth, scores + bias, -np.inf).argmax(1).tolist()

        ensemble = loaded(reference(), teachers)
        return [[votes(prefix, bias) for _, prefix, bias in step] for step in steps]

    def compare_distributions(self, found, expected):
        assert np.abs(np.exp(found) - np.exp(expected)).sum() / 2 < 0.1


def test_with_samples_alone_a_teacher_votes_on_the_shares_that_it_drew(servers, tokenizer):
    steps = five_steps()[1:2]
    with (
        proxy(servers["plain"].url) as front,
        opened(front.url, access="samples", width=8) as backend,
    ):
        (((vote,),),) = asked(backend, loaded(backend, slice(1)), steps)
    (_, body), reply = front.seen[-1], json.loads(front.replies[-1])
    assert (body["n"], "logprobs" in body) == (8, False)
    drawn = Counter(choice["text"] for choice in reply["choices"])
    tokens = {text: tokenizer.encode(text) for text in drawn if "\ufffd" not in text}
    scores = {
        token[0]: SCALE * np.log(drawn[text]) + steps[0][0][2][token[0]]
        for text, token in tokens.items()
        if len(token) == 1
    }
    assert vote == max(scores, key=scores.get)


@pytest.fixture
def generate(cli, tmp_path):
    (tmp_path / "data.txt").write_text("\n".join(clinic_messages("sleep")[:8]))
    (tmp_path / "prompt.txt").write_text("Original: {record}\nParaphrase:")
    cli("ledger", "init", tmp_path / "ledger.db", "--epsilon", 200)

    def run(*flags):
        return cli(
            *("generate", tmp_path / "data.txt", "--template", tmp_path / "prompt.txt"),
            *("--epsilon=200", "--num-records=2", "--max-tokens=3", "--backend=server"),
            *("--aggregator=guided", "--allow-batch-effects"),
            *("--out", tmp_path / "out", "--ledger", tmp_path / "ledger.db", *flags),
        )

    return run


@pytest.mark.parametrize(("server", "access"), [("first", "full"), ("plain", "top-k")])
def test_generate_writes_records_and_a_verified_receipt(
    generate, cli, servers, tmp_path, server, access
):
    status, _, err = generate("--url", servers[server].url, "--access", access)
    assert status == 0, err
    receipt = json.loads((tmp_path / "out/receipt.json").read_text())
    assert (receipt["records"], receipt["generation"]["backend"]) == (2, "server")
    assert any("not batch-invariant" in warning for warning in receipt["warnings"])
    assert receipt["heard"] > 0.5
    assert cli("verify", tmp_path / "out")[0] == 3
    assert not any(text in servers[server].log.read_text() for text in clinic_messages("sleep"))

    student = ("--url", servers[server].url, "--access", access, "--num-records=1")
    status, _, err = cli("expand", tmp_path / "out", *student)
    assert status == 0, err
    assert json.loads((tmp_path / "out/expanded.jsonl").read_text())["expanded"]


def test_a_replica_without_the_processor_is_found_before_any_spending(generate, servers, tmp_path):
    status, _, err = generate("--url", servers["first"].url, "--url", servers["plain"].url)
    assert (status, "hotpate serve" in err, servers["plain"].url in err) == (2, True, True)
    assert Ledger.open(tmp_path / "ledger.db").runs() == []


def test_each_teacher_stays_on_one_replica_and_the_bias_is_sent_once(servers):
    with proxy(servers["first"].url) as one, proxy(servers["second"].url) as two:
        with opened(one.url, two.url) as backend:
            one.seen.clear(), two.seen.clear()
            asked(backend, loaded(backend), five_steps()[:2])
        for replica in (one, two):
            bodies = [body for _, body in replica.seen]
            assert [len(b["prompt"]) for b in bodies if "hotpate_bias" in b["vllm_xargs"]] == [1, 1]
            prompts = [prompt for body in bodies for prompt in body["prompt"]]
            half = len(prompts) // 2
            assert [prompt[:-1] for prompt in prompts[half:]] == prompts[:half]


def test_rate_limits_errors_and_time_outs_are_retried_and_the_key_is_sent(servers, monkeypatch):
    monkeypatch.setenv("HOTPATE_API_KEY", "k-123")
    faults = [
        lambda: (429, {"Retry-After": "1"}, ""),
        lambda: (503, {}, ""),
        lambda: time.sleep(21),
    ]
    with proxy(servers["first"].url) as front, opened(front.url, timeout=20) as backend:
        front.fault = lambda body: faults.pop(0)() if faults else None
        assert asked(backend, loaded(backend, FEW), five_steps()[:1]) == expected(five_steps()[:1])
        assert faults == []
        assert {headers["Authorization"] for headers, _ in front.seen} == {"Bearer k-123"}


def test_a_prompt_that_the_server_errs_on_or_rejects_costs_that_vote_alone(servers):
    (prompts, shared, _), steps = cohort(), five_steps()[:2]
    unlucky, off_the_vocabulary = prompts[8], [*shared, 10**7]

    def fault(body):
        is_unlucky = any(prompt[: len(unlucky)] == unlucky for prompt in body["prompt"])
        return (500, {}, "") if is_unlucky else None

    with proxy(servers["first"].url) as front, opened(front.url) as backend:
        front.fault = fault
        teachers = backend.load([unlucky, *prompts[FEW], off_the_vocabulary], shared, 2)
        votes = asked(backend, teachers, steps)
    assert votes == [[[NO_VOTE, *others, NO_VOTE]] for (others,) in expected(steps)]


def test_a_hosted_teacher_that_is_refused_or_off_the_vocabulary_casts_no_vote(servers):
    texts, unknown = (
        clinic_messages("sleep"),
        {"logprobs": {"top_logprobs": [{"no such token": -0.1}]}},
    )

    def fault(body):
        if texts[0] in body["prompt"]:
            return 403, {}, "content policy"
        return (200, {}, json.dumps({"choices": [unknown]})) if texts[1] in body["prompt"] else None

    with proxy(servers["plain"].url) as front, opened(front.url, access="top-k") as backend:
        front.fault = fault
        ((votes,),) = asked(backend, loaded(backend, FEW), five_steps()[:1])
    assert [vote == NO_VOTE for vote in votes] == [True, True, False, False]


def test_when_the_last_replica_fails_nothing_is_charged_for_that_step(
    generate, cli, servers, tmp_path
):
    with proxy(servers["first"].url) as front:
        batches = []

        def fault(body):
            batches.extend([body] * (len(body.get("prompt", [])) > 1))
            return (401, {}, "") if len(batches) > 2 else None

        front.fault = fault
        assert generate("--url", front.url, "--looks=1")[0] == 2
    receipt = json.loads((tmp_path / "out/receipt.json").read_text())
    (group,) = receipt["groups"]
    assert (receipt["complete"], group["attempts"]) == (False, [2])
    spent = receipt["count"]["rho"] + 2 / (2 * group["mechanism"]["sigma"] ** 2)
    assert Ledger.open(tmp_path / "ledger.db").spent().rho == pytest.approx(spent)
    assert cli("verify", tmp_path / "out")[0] == 3


def test_a_killed_replica_s_teachers_move_and_no_vote_or_sum_changes(servers):
    """This ends the second server, so it comes last."""
    steps = five_steps()[:2]
    urls = servers["first"].url, servers["second"].url
    with opened(*urls) as backend, opened(*urls) as adder:
        teachers = loaded(backend)
        before = asked(backend, teachers, steps[:1])
        request = Request(loaded(adder), [], ClippedSum(SCALE, np.full(SIZE, -25.0), 1, 4))
        (on_both,) = adder.reduce([request])
        servers["second"].kill()
        with pytest.warns(UserWarning, match="its teachers move"):
            after = asked(backend, teachers, steps[1:])
        with pytest.warns(UserWarning, match="its teachers move"):
            (on_one,) = adder.reduce([request])
    np.testing.assert_allclose(on_one.total, on_both.total, atol=0.05)
    assert before + after == expected(steps, slice(None))
