"""Experts suggest moves in a game where many moves are good. Each expert's taste is private.

Cold votes scatter over the good moves, and none stands out from the noise. Hot votes gather on one
move at a time, and over many turns they still play the whole range.
"""

import numpy as np

import hotpate

EXPERTS, MOVES, GOOD_MOVES, TURNS = 400, 361, 40, 100

rng = np.random.default_rng(0)
good = rng.choice(MOVES, GOOD_MOVES, replace=False)
logits = rng.normal(0, 0.3, (EXPERTS, MOVES))
logits[:, good] += 6

played = {}
for name, sampler in [
    ("cold", hotpate.IndependentSampler()),
    ("hot", hotpate.CoordinatedSampler()),
]:
    aggregator = hotpate.Aggregator(
        "argmax", epsilon=3, teachers=EXPERTS, classes=MOVES, max_attempts=TURNS
    )
    answers = [aggregator(sampler.histogram(logits, logits=True)) for _ in range(TURNS)]
    played[name] = [move for move in answers if move is not None]
    print(f"{name}: {len(played[name])} of {TURNS} turns, {len(set(played[name]))} different moves")
