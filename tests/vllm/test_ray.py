"""`hotpate serve` with vLLM's data parallelism on Ray, as docs/models.md gives it."""

import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from backend_contract import SCALE, SIZE, asked, five_steps, loaded, reference
from servers import CPU_ENGINE, free_ports, serve_command, started

from hotpate.config.engine import EngineOptions
from hotpate.decoding.backend_choice import open_backend
from hotpate.teachers.backends.protocol import Request
from hotpate.teachers.backends.reductions import ClippedSum

ENGINE = {
    **{name: value for name, value in CPU_ENGINE.items() if name != "distributed_executor_backend"},
    "worker_cls": "cpu_worker.PretendingWorker",
    "data_parallel_size": 2,
    "data_parallel_size_local": 2,
    "data_parallel_backend": "ray",
    "api_server_count": 1,
}
RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray would store one in the home folder
    "VLLM_CPU_SIM_MULTI_NUMA": "1",
    "OMP_NUM_THREADS": "1",
}
# vLLM places workers by the name that Ray has for their device, and its CPU platform gives none.
SITECUSTOMIZE = """
import wrapt

@wrapt.when_imported("vllm.platforms.cpu")
def name_the_device(module):
    module.CpuPlatform.ray_device_key = "NPU"
"""


@pytest.fixture
def server(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    environment = os.environ | RAY | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{tmp_path}"}
    environment.pop("TRITON_F32_DEFAULT", None)
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())  # short, since it holds sockets
        command = [sys.executable, Path(__file__).with_name("ray_head.py"), folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        head = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **pipes))
        environment["RAY_ADDRESS"] = head.stdout.readline().strip()
        assert environment["RAY_ADDRESS"].startswith("127.0.0.1:")
        (port,) = free_ports(1)
        server = started(stack, serve_command(ENGINE), port, tmp_path / "serve.log", environment)
        server.wait_until_ready()
        yield server


def summed(backend):
    reduction = ClippedSum(SCALE, np.full(SIZE, -25.0), 1, 4)
    return backend.reduce([Request(loaded(backend), [], reduction)])[0].total


def test_two_ranks_on_ray_vote_and_sum_as_transformers_does_and_have_tf32_off(server):
    steps = five_steps()[:2]
    expected = asked(reference(), loaded(reference()), steps)
    for ranks in (2, None):
        with closing(
            open_backend(EngineOptions(url=server.url, ranks=ranks), 8).backend
        ) as backend:
            assert asked(backend, loaded(backend), steps) == expected
            np.testing.assert_allclose(summed(backend), summed(reference()), atol=0.05)
            # Only if TRITON_F32_DEFAULT, which the cluster began without, reached every worker.
            found = [backend._ranks_if_suitable(replica) for replica in backend._replicas.all]
            assert [pinned.rank for some in found for pinned in some] == [0, 1]
            assert not backend.is_batch_invariant  # the workers only pretend, which the bits show
    assert "RayWorkerProc" in server.log.read_text()
