"""One teacher's failure costs its vote and nothing else. Everybody's failure stops the step.

The hosts are stand-ins, on which a teacher votes for the word in its prompt.
"""

import json
import threading
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest
from backend_contract import vote, votes_of
from servers import StandInHost, proxy

from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import open_backend
from hotpate.teachers.backends.reductions import NO_VOTE
from hotpate.teachers.errors import BackendError

pytestmark = pytest.mark.filterwarnings("error:.*its teachers move")

TIMEOUT = 1


def hang():
    time.sleep(TIMEOUT + 0.5)
    return 500, {}, ""


def drip():
    for _ in range(100):
        time.sleep(TIMEOUT / 10)
        yield " "


def hang_up():
    raise ConnectionResetError


FAULTS = {
    **{status: lambda status=status: (status, {}, "SECRET") for status in (400, 404, 429, 500)},
    "odd wait": lambda: (503, {"Retry-After": "nan"}, ""),
    "redirect": lambda: (307, {"Location": "/elsewhere"}, ""),
    "not JSON": lambda: (200, {}, "SECRET"),
    "too deep": lambda: (200, {}, "[" * 10**5),
    "no choices": lambda: (200, {}, '{"choices": []}'),
    "hang": hang,
    "drip": lambda: (200, {}, drip()),
    "hang up": hang_up,
}


@pytest.fixture(params=["full", "top-k"])
def access(request):
    return request.param


@pytest.fixture
def host(tiny_folder):
    return StandInHost(tiny_folder)


@pytest.fixture
def cohort(host, access):
    """Opens a backend on `replicas` hosts, with forty teachers, and gives a way to take a step."""

    @contextmanager
    def opened(replicas=1, fault=None):
        with proxy(None) as one, proxy(None) as two:
            one.fault = two.fault = host
            urls = [one.url, two.url][:replicas]
            timeout = TIMEOUT if fault in ("hang", "drip") else 30
            options = EngineOptions(url=urls, access=access, timeout=timeout)
            with closing(open_backend(options, 8).backend) as backend:
                teachers = backend.load([[word] for word in host.words], [], 8)
                bias = np.zeros(backend.vocabulary_size)

                def step(length=0, records=1):
                    asked = [vote(teachers, [host.filler] * length, 1, bias)] * records
                    return [votes.tolist() for votes in votes_of(backend, asked)]

                yield step

    return opened


def without(words, *silent):
    return [NO_VOTE if word in silent else word for word in words]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_a_failure_for_one_prompt_costs_that_vote_alone(cohort, host, fault):
    unlucky = host.words[0]  # on a vLLM server it carries the bias for the others
    with cohort(fault=fault) as step:
        host.fault = lambda words: FAULTS[fault]() if unlucky in words else None
        assert step() == step(1) == [without(host.words, unlucky)]


def test_it_retires_no_replica_and_is_not_tried_again_at_every_token(cohort, host):
    unlucky = host.words[3], host.words[17]
    with cohort(replicas=2) as step:
        host.fault = lambda words: (500, {}, "") if {*unlucky} & {*words} else None
        assert step(records=3) == [without(host.words, *unlucky)] * 3
        host.asked.clear()
        assert step(1) == [without(host.words, *unlucky)]
    # A set, since a vote that happens to be the random `miss` token is asked for twice.
    assert {word for words in host.asked for word in words} == {*host.words} - {*unlucky}


def test_a_refused_teacher_is_asked_again_in_a_request_of_its_own(cohort, host):
    unlucky = host.words[5]
    with cohort() as step:
        host.fault = lambda words: (400, {}, "") if unlucky in words else None
        assert step() == [without(host.words, unlucky)]
        host.fault = lambda words: None
        host.asked.clear()
        assert step(1) == [host.words]
    assert [unlucky] in host.asked


@pytest.mark.parametrize("number", [-7, 400, 10**400, -(10**300), 1e999, "x", None, [1]], ids=type)
def test_an_odd_number_in_one_answer_changes_no_other_vote(cohort, host, number):
    with cohort() as step:
        host.odd = {host.words[2]: number}
        (votes,) = step()
    assert votes in (host.words, without(host.words, host.words[2]))


def test_a_prompt_that_upsets_the_host_for_a_while_takes_no_other_vote(cohort, host):
    unlucky, upset = host.words[4], []

    def fault(words):
        if unlucky in words:
            upset[:] = [(500, {}, "")] * 4
        return upset.pop() if upset else None

    with cohort() as step:
        host.fault = fault
        assert step() == [without(host.words, unlucky)]


@pytest.mark.parametrize("status", [400, 429, 500])
def test_a_host_that_fails_only_under_load_loses_no_vote(cohort, host, status):
    busy = threading.Lock()

    def fault(words):
        if not words:
            return None
        if len(words) > 1 or not busy.acquire(blocking=False):
            return status, {}, ""
        time.sleep(0.01)
        return busy.release()

    with cohort() as step:
        host.fault = fault
        assert step() == [host.words]


@pytest.mark.parametrize("fault", [400, 429, 500, "not JSON", "no choices", "hang", "hang up"])
@pytest.mark.slow
def test_a_failure_for_everybody_gives_no_votes_and_silences_nobody(cohort, host, fault):
    with cohort(fault=fault) as step:
        host.fault = lambda words: FAULTS[fault]()
        with pytest.raises(BackendError) as caught:
            step()
        assert "SECRET" not in str(caught.value)
        host.fault = lambda words: None
        assert step() == [host.words]


def test_a_host_whose_answers_are_empty_for_everybody_stops_the_step(host, access):
    with proxy(None) as front:
        front.fault = host
        with closing(
            open_backend(EngineOptions(url=front.url, access=access), 8).backend
        ) as backend:
            host.fault = lambda words: (200, {}, '{"choices": [{"index": 0}]}')
            with pytest.raises(BackendError):
                backend.log_probabilities([(backend.load([[host.filler]], [], 8), [])], 1)


def test_a_run_ends_alike_with_and_without_a_record_that_the_host_errs_on(
    cli, host, access, tmp_path
):
    word = host.tokenizer.decode([host.words[0]])
    (tmp_path / "prompt.txt").write_text("={record}=")
    host.fault = lambda words: (500, {}, "") if host.words[0] in words else None
    for name, more in {"with": f"b,x{word}\n", "without": ""}.items():
        (tmp_path / "data.csv").write_text("label,text\n" + "a,xx\nb,xx\n" * 8 + more)
        with proxy(None) as front:
            front.fault = host
            status, _, err = cli(
                *("generate", tmp_path / "data.csv", "--labels", "a,b", "--epsilon=200"),
                *("--label-column=label", "--text-column=text", "--num-records=2"),
                *("--template", tmp_path / "prompt.txt", "--max-tokens=2"),
                *("--url", front.url, "--access", access, "--out", tmp_path / name),
                *("--allow-batch-effects", "--no-ledger"),
            )
        assert status == 0, err
        assert json.loads((tmp_path / name / "receipt.json").read_text())["complete"]
    assert [host.words[0]] in host.asked
