"""For a GPU's owner: checks vLLM's votes, and measures teacher-tokens a second.

    python scripts/checks/check_vllm.py [--model NAME] [--engine-args JSON | --url URL]

It compares a small cohort's votes with the transformers backend in float32 on the CPU, and counts
those of a large cohort that move when a teacher is added. That starts the engine three times.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
from walking import Walk, clinic_messages, moved, walk

COMPARED = 16
# No vote then depends on the public prompt, whose rounding differs among backends.
SAMPLING: dict[str, Any] = {"temperature": 1 / 1.4, "guidance": 1, "min_p": 0}


def walk_apart(texts: list[str], model: str, steps: int, **engine: Any) -> Walk:
    """In a process of its own, so that the next engine finds the GPU's memory free."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(walk, texts, model, steps, **SAMPLING, **engine).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="Qwen/Qwen2.5-1.5B")
    parser.add_argument("--teachers", type=int, default=512)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--engine-args", type=json.loads)
    parser.add_argument("--url", action="append", help="a local `hotpate serve`, to check that")
    arguments = parser.parse_args()
    messages = clinic_messages()
    texts = [f"{messages[n % len(messages)]} ({n})" for n in range(arguments.teachers + 1)]
    few, same = texts[:-1][:COMPARED], (arguments.model, arguments.steps)

    backend = "server" if arguments.url else "vllm"
    tested = {"backend": backend, "url": arguments.url, "engine_args": arguments.engine_args}
    whole, with_one_more, small = (
        walk_apart(cohort, *same, **tested) for cohort in (texts[:-1], texts, few)
    )
    expected = walk_apart(few, *same, backend="transformers", device="cpu", dtype="float32").votes

    print(f"the receipt says batch_invariant = {whole.receipt['batch_invariant']}")
    print(f"{(small.votes == expected).sum()} of {expected.size} votes equal transformers'")
    count = moved(whole.votes, with_one_more.votes)
    print(f"{count} of {whole.votes.size} moved with one more teacher")
    print(f"{arguments.teachers / np.median(whole.seconds[1:]):,.0f} teacher-tokens a second")
    print(f"{whole.seconds[0]:.1f} s for the first step, which reads the prompts")


if __name__ == "__main__":
    main()
