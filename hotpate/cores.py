"""Keeps a run fast while other programs use some of its cores.

torch's OpenMP threads spin between kernels. That is fastest on a quiet machine, but on a busy one
each kernel waits for a thread that has lost its core. Using fewer threads would cure that, and
could change how logits are rounded in the middle of a run. So the threads stay, and stop spinning:
GNU OpenMP hardly spins while a process has more threads than cores, which idle ones bring about.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SECONDS_BETWEEN_CHECKS = 0.25
_BUSY_CORES = 0.3  # how much more than the spare cores other programs may take
_PARALLEL_SIZE = 2**16  # torch runs a smaller kernel on one thread


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Watches the machine's load meanwhile. torch uses GNU OpenMP on Linux alone."""
    with _in_a_thread(_watch) if sys.platform == "linux" else ExitStack():
        yield


@contextmanager
def _idle_teams(teams: int) -> Iterator[None]:
    """Keeps that many idle teams of OpenMP threads meanwhile."""
    with ExitStack() as stack:
        for _ in range(teams):
            stack.enter_context(_in_a_thread(_keep_an_idle_team))
        yield


def _watch(done: threading.Event) -> None:
    with ExitStack() as teams:
        was_busy = False
        for load in _others_load(done):
            if (threads := _torch_threads()) < 2:
                continue
            cores = len(os.sched_getaffinity(0))
            is_busy = load > cores - threads + _BUSY_CORES
            if is_busy and not was_busy:
                # Each team adds threads - 1 to OpenMP's count, which must pass the cores.
                teams.enter_context(_idle_teams((cores - 1) // (threads - 1)))
            elif not is_busy:
                teams.close()
            was_busy = is_busy


def _others_load(done: threading.Event) -> Iterator[float]:
    """How many of this process's cores other programs kept busy, in each interval until `done`."""
    import psutil

    def others_seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        usable = [times[core] for core in os.sched_getaffinity(0) if core < len(times)]
        return float(sum(t.user + t.nice + t.system for t in usable)) - time.process_time()

    used, began = others_seconds(), time.monotonic()
    while not done.wait(_SECONDS_BETWEEN_CHECKS):
        used_now, now = others_seconds(), time.monotonic()
        yield (used_now - used) / (now - began)
        used, began = used_now, now


def _torch_threads() -> int:
    """0 until the run has imported torch, which many commands never do."""
    count = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return int(count()) if count else 0


def _keep_an_idle_team(done: threading.Event) -> None:
    """A thread's first parallel kernel starts a team, which lasts as long as that thread."""
    import torch

    torch.ones(_PARALLEL_SIZE, device="cpu")
    done.wait()


@contextmanager
def _in_a_thread(work: Callable[[threading.Event], None]) -> Iterator[None]:
    done = threading.Event()
    thread = threading.Thread(target=work, args=(done,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
