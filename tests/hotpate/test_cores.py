"""scripts/benchmarks/busy.py measures the gain. These check the parts that it rests on."""

import os
import subprocess
import sys
import threading

import pytest

from hotpate.cores import sharing_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="GNU OpenMP is Linux's")

BESIDE_A_BUSY_PROGRAM = """
import os, subprocess, sys, time
import psutil, torch
from hotpate.cores import sharing_cores

def threads_after(is_done):
    deadline = time.monotonic() + 60
    while not is_done(count := psutil.Process().num_threads()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return count

os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
torch.set_num_threads(2)
weights = torch.randn(300, 300)
alone, before = weights @ weights, psutil.Process().num_threads()
other = subprocess.Popen([sys.executable, "-c", "while True: 0"])
with sharing_cores():
    busy = threads_after(lambda count: count >= before + 3)
    print(busy - before, torch.get_num_threads(), torch.equal(alone, weights @ weights))
other.kill()
print(threads_after(lambda count: count == before) - before)
"""


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one thread never spins")
def test_a_busy_machine_gets_an_idle_team_and_the_same_bits():
    done = subprocess.run([sys.executable, "-c", BESIDE_A_BUSY_PROGRAM], capture_output=True)
    # The watcher, and a team of two.
    assert done.stdout.split() == [b"3", b"2", b"True", b"0"], done.stderr


def test_an_error_stops_the_watch():
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt), sharing_cores():
        raise KeyboardInterrupt
    assert threading.active_count() == before
