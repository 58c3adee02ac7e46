"""Many small cohorts in one call, as sampled teachers give. The hosts are stand-ins."""

import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from backend_contract import vote, votes_of
from servers import StandInHost, proxy

import hotpate
from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import open_backend


@contextmanager
def opened(folder, access):
    with proxy(None) as front:
        front.fault = host = StandInHost(folder)
        options = EngineOptions(url=front.url, access=access)
        with closing(open_backend(options, 8).backend) as backend:
            yield backend, host


def step(backend, blocks, prefix=()):
    bias = np.zeros(backend.vocabulary_size)
    requests = [vote(block, prefix, 1, bias, draft=block) for block in blocks]
    return [votes.tolist() for votes in votes_of(backend, requests)]


@pytest.mark.parametrize(("access", "count"), [("full", 32), ("top-k", 8)])
def test_the_blocks_of_a_step_are_all_asked_at_once(tiny_folder, access, count):
    everyone = threading.Barrier(count, timeout=60)

    def wait_for_everyone(words):
        if words:
            everyone.wait()

    with opened(tiny_folder, access) as (backend, host):
        words, host.fault = host.words[:count], wait_for_everyone
        blocks = [backend.load([[word]], [], 8) for word in words]
        assert step(backend, blocks) == [[word] for word in words]
    assert not everyone.broken


def test_a_host_is_not_asked_again_at_a_retry_and_finished_blocks_are_forgotten(tiny_folder):
    with opened(tiny_folder, "top-k") as (backend, host):
        samples = [host.words[:3], [], host.words[2:4]]
        blocks = [backend.load([[word] for word in words], [], 8) for words in samples]
        host.asked.clear()
        assert step(backend, blocks) == step(backend, blocks) == samples
        assert len(host.asked) == 5
        assert step(backend, blocks[2:], [host.filler]) == samples[2:]
        assert [block for block, _ in backend._latest] == blocks[2:]


@pytest.mark.parametrize("access", ["full", "top-k"])
def test_a_run_samples_its_teachers_on_a_host(tiny_folder, tmp_path, access):
    (tmp_path / "prompt.txt").write_text("={record}=")
    job = {"epsilon": 1, "records": 1000, "teachers": 24, "num_records": 1, "max_tokens": 4}
    job |= {"template": tmp_path / "prompt.txt", "aggregator": "guided", "topics": "off"}
    job |= {"allow_batch_effects": True, "seed": 0, "insecure_noise_seed": 0, "method": "teachers"}
    with proxy(None) as front:
        front.fault = StandInHost(tiny_folder)
        result = hotpate.generate(["Q"] * 1000, **job, url=front.url, access=access)
    (group,) = result.receipt["groups"]
    assert group["sampling"]["blocks"] >= group["blocks"] > 1
    assert "QQQQ" in str(result.records)
