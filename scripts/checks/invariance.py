"""Does one more teacher change the others' scores by as much as a bit? Exits 1 if it does.

    python scripts/checks/invariance.py [--model NAME] [--device cuda] [--dtype int8]

It goes through `hotpate.generate`, which shows no logits. So it compares each teacher's votes, and
the exact sum of their scores with that of two parts of the cohort.
"""

import argparse
from typing import Any

import numpy as np
from walking import clinic_messages, moved, walk

PREFIXES = 4
_FLOAT64_ROUNDING = 1e-10  # a last bit of one float32 score is a thousand times as much


def check(model: str, teachers: int, draws: int, **engine: Any) -> bool:
    texts = clinic_messages()[:teachers]
    longest = f"{max(texts, key=len)} Please call."
    before, after = (
        walk(cohort, model, PREFIXES, draws, **engine) for cohort in (texts, [*texts, longest])
    )
    count = moved(before.votes, after.votes)
    print(f"{count} of {before.votes.size:,} votes moved with one more teacher")
    whole, *parts = (
        walk(cohort, model, PREFIXES, sums=True, **engine).rows
        for cohort in (texts, texts[:5], texts[5:])
    )
    drift = np.abs(np.array(whole) - np.sum(parts, axis=0)).max()
    print(f"the sums of scores differ by {drift:.1e} between the cohort and its two parts")
    print(f"the receipt says batch_invariant = {before.receipt['batch_invariant']}")
    return not count and bool(drift < _FLOAT64_ROUNDING)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype")
    parser.add_argument("--teachers", type=int, default=64)
    parser.add_argument("--draws", type=int, default=100, help=f"for each of {PREFIXES} prefixes")
    options = vars(parser.parse_args())
    raise SystemExit(not check(**options, backend="transformers"))


if __name__ == "__main__":
    main()
