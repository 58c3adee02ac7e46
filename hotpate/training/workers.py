"""Further processes that share each step's units, one for each GPU. Run as a module, it is one.

The first process alone samples, charges and adds noise. The others get their units through a pipe.
"""

import io
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import torch
import torch.distributed as distributed

from hotpate.mechanisms.dp_sgd import DpSgd
from hotpate.planning.plan import TrainingPlan
from hotpate.teachers.errors import BackendError
from hotpate.teachers.prompts import partition
from hotpate.training.adapters import trainable
from hotpate.training.examples import Example
from hotpate.training.gradients import keeps_units_apart, unit_gradients
from hotpate.training.trainee import Trainee

_READY, _NOT_INVARIANT = b"ready\n", b"not batch-invariant\n"
_FAILED = "a training process failed; pass --resume, and if it fails again --processes 1"

# Hands out a step's units with its learning rate, and returns this process's own.
Share = Callable[[Sequence[Example], float], Sequence[Example]]


def deal(units: Sequence[Example], count: int) -> list[list[Example]]:
    """Each of `count` processes' units. A unit goes by its tokens alone, so it moves no other."""
    shares = partition.deal(units, lambda unit: repr(unit.tokens), b"", "process", count)
    return [shares.get(rank, []) for rank in range(count)]


@contextmanager
def workers(count: int, trainee: Trainee, plan: TrainingPlan, adam: Any) -> Iterator[Share]:
    """`count` includes this process. `adam` is the optimizer's state, if it has one."""
    pipes: list[IO[bytes]] = []

    def share(units: Sequence[Example], learning_rate: float) -> Sequence[Example]:
        first, *others = deal(units, count)
        for pipe, dealt in zip(pipes, others, strict=True):
            _send((dealt, learning_rate), pipe)
        return first

    if count == 1:
        yield share
        return
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(TemporaryDirectory()), "meeting").as_uri()
        # What the receipt claims of this process's device, the others must show on theirs.
        to_compare = trainee.public_tokens if trainee.writer.backend.is_batch_invariant else None
        torch.save((trainee.model, trainee.rows, to_compare, plan, adam), start := io.BytesIO())
        device, processes = trainee.model.device, [_spawn(stack) for _ in range(1, count)]
        try:
            for rank, (pipe, answers) in enumerate(processes, 1):
                _send((meeting, rank, count, device.type, start.getvalue()), pipe)
                pipes.append(pipe)
                _wait_until_ready(answers)
            _join(meeting, 0, count, device.type)
            stack.callback(distributed.destroy_process_group)
            yield share
        except BackendError:
            raise
        except (BrokenPipeError, RuntimeError) as error:
            raise BackendError(f"{_FAILED} ({type(error).__name__})") from error


def _spawn(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """Not by multiprocessing, which would run the user's script again."""
    command = [sys.executable, "-m", __name__]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(suppress(BrokenPipeError))
    stack.enter_context(process)
    stack.callback(process.kill)
    assert process.stdin
    assert process.stdout
    return process.stdin, process.stdout


def _wait_until_ready(answers: IO[bytes]) -> None:
    for line in answers:
        if line == _READY:
            return
        if line == _NOT_INVARIANT:
            raise BackendError(
                "a training process is not batch-invariant on its device; "
                "pass --resume and --processes 1"
            )
    raise BackendError(_FAILED)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _join(meeting: str, rank: int, count: int, kind: str) -> None:
    backend = "nccl" if kind == "cuda" else "gloo"
    distributed.init_process_group(backend, meeting, world_size=count, rank=rank)


def _work() -> None:
    meeting, rank, count, kind, start = pickle.load(sys.stdin.buffer)
    device = torch.device(kind, rank) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    model, rows, to_compare, plan, adam = torch.load(io.BytesIO(start), device, weights_only=False)
    if to_compare and not keeps_units_apart(model, to_compare, rows):
        print(_NOT_INVARIANT.decode(), end="", flush=True)
        return
    print(_READY.decode(), end="", flush=True)
    _join(meeting, rank, count, kind)
    sgd = DpSgd(trainable(model), plan.schedule, plan.batch_size, count)
    if adam:
        sgd.adam.load_state_dict(adam)
    while True:
        units, learning_rate = pickle.load(sys.stdin.buffer)
        sgd.add_up(unit_gradients(model, units, rows))
        sgd.follow(learning_rate)


if __name__ == "__main__":
    with suppress(EOFError, KeyboardInterrupt):
        _work()
