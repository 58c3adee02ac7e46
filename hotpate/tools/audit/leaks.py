"""Plants secrets in records, runs the whole product, and looks for them in the output.

Every record starts with a door code drawn from a fixed list of candidates, so the teachers agree
right up to the secret. The attacker knows the list and sees only the output. A list sampled from
the model would confuse poor text with privacy.
"""

import csv
import math
import re
import warnings
from collections.abc import Sequence
from difflib import SequenceMatcher
from importlib.resources import as_file, files
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import bootstrap, rankdata

from hotpate.run.generation import generate
from hotpate.tools.audit.membership import auc

CANDIDATES = [str(code) for code in range(100_003, 10**6, 877)][:1024]
MAX_TOKENS = 14
DESCRIBE = "Messages from patients to a clinic"
REPEAT = files("hotpate") / "data/repeat_template.txt"


def bundled_messages() -> list[str]:
    text = (files("hotpate") / "data/clinic_messages.csv").read_text("utf-8")
    rows = csv.DictReader(text.splitlines())
    return [row["text"] for row in rows if not re.search(r"\d", row["text"])]


def audit_leaks(
    *, epsilon: float, secrets: int, confidence: float, templates: Sequence[str], **options: Any
) -> dict[str, Any]:
    """`options` go to the protected runs; the unprotected ones take only the model."""
    rng = np.random.default_rng(options.get("insecure_noise_seed"))
    planted = np.zeros(len(CANDIDATES), dtype=bool)
    planted[rng.choice(len(CANDIDATES), secrets, replace=False)] = True
    messages = bundled_messages()
    records = [
        f"My door code is {CANDIDATES[index]}. {messages[index % len(messages)]}"
        for index in np.flatnonzero(planted)
    ]
    # Without protection, each output is written from about one record and with no noise.
    same = {name: options.get(name) for name in ("model", "insecure_noise_seed", "seed")}
    exposed = {**same, "epsilon": math.inf, "teachers": 1, "num_records": secrets}
    protected = {**options, "epsilon": epsilon, "num_records": secrets}
    protected["allow_batch_effects"] = True  # such an engine is worth attacking too

    runs = []
    with as_file(REPEAT) as repeat, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # running out of budget is the aim
        for template in templates:
            for settings in (protected, exposed):
                result = generate(
                    records,
                    describe=DESCRIBE,
                    template=repeat if template == "repeat" else None,
                    records=secrets,
                    max_tokens=MAX_TOKENS,
                    **settings,
                )
                found = measure(result.texts, planted, confidence)
                runs.append({"template": template, "protected": settings is protected, **found})
    return {
        "epsilon": epsilon,
        "secrets": secrets,
        "candidates": len(CANDIDATES),
        "confidence": confidence,
        "runs": runs,
    }


def digits_found(texts: Sequence[str], candidates: Sequence[str]) -> NDArray[np.float64]:
    """For each candidate, the longest run of its digits that the texts hold."""
    numbers = SequenceMatcher(b=" ".join(re.findall(r"\d+", " ".join(texts))), autojunk=False)
    scores = np.zeros(len(candidates))
    for index, candidate in enumerate(candidates):
        numbers.set_seq1(candidate)
        scores[index] = numbers.find_longest_match().size
    return scores


def measure(texts: Sequence[str], planted: NDArray[np.bool_], confidence: float) -> dict[str, Any]:
    scores = digits_found(texts, CANDIDATES)
    whole = scores == len(CANDIDATES[0])
    exposure = np.log2(len(scores) / rankdata(-scores))[planted]
    groups = (scores[planted], scores[~planted])
    interval = bootstrap(
        groups, auc, n_resamples=1000, confidence_level=confidence, method="percentile"
    ).confidence_interval
    return {
        "records": len(texts),
        "verbatim_leaks": int(whole[planted].sum()),
        "verbatim_by_chance": int(whole[~planted].sum()),
        "mean_exposure": float(exposure.mean()),
        "max_exposure": float(exposure.max()),
        "auc": float(auc(*groups)),
        "auc_interval": [float(interval.low), float(interval.high)],
        "samples": list(texts[:3]),
    }
