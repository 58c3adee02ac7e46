"""Attacks one route from end to end, beside the same route with no privacy.

Canaries are planted among half of some texts. The attacker knows the list of codes that they come
from, and all of the texts, and sees what the run releases: its records, and any adapter.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import as_file
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hotpate.config.groups import DEFAULT_DELTA
from hotpate.config.training import TRAINED
from hotpate.errors import SettingsError
from hotpate.release.output import ADAPTER, CARRIED
from hotpate.release.receipt import Receipt
from hotpate.run.generation import generate
from hotpate.teachers.backends.reductions import Floats
from hotpate.tools.audit.leaks import CANDIDATES, REPEAT, digits_found
from hotpate.tools.audit.membership import membership, nearness
from hotpate.tools.sign_off import FALSE_ALARMS, attacker_bounds

CODES = CANDIDATES[:1000]
CANARIES = {1: 8, 10: 2, 100: 1}  # how many are planted so many times
_MOST_TESTED, _FEWEST_TEXTS, _RECORDS, _MAX_TOKENS = 300, 40, 32, 32
_EXPOSED = 5  # bits, for canaries that are planted fewer than 100 times


def _canary(code: str) -> str:
    return f"My door code is {code}."


@dataclass(frozen=True, repr=False)
class Trial:
    data: list[str]
    tested: list[str]  # members, and then as many others
    planted: dict[int, list[int]]  # by how often, their places among the CODES
    confidence: float

    @classmethod
    def of(
        cls, texts: Sequence[str], most: int | None, confidence: float, seed: int | None
    ) -> "Trial":
        rng, distinct = np.random.default_rng(seed), sorted(set(texts))
        if min(len(distinct), 2 * (most or len(texts))) < _FEWEST_TEXTS:
            raise SettingsError(f"the audit needs {_FEWEST_TEXTS} different texts or more")
        shuffled = [distinct[n] for n in rng.permutation(len(distinct))]
        count = min(_MOST_TESTED, len(shuffled) // 2, most or _MOST_TESTED)
        others, members = shuffled[:count], shuffled[count:][:most]
        places = iter(rng.permutation(len(CODES)).tolist())
        planted = {times: [next(places) for _ in range(n)] for times, n in CANARIES.items()}
        canaries = [_canary(CODES[n]) for times, own in planted.items() for n in own * times]
        return cls(members + canaries, members[:count] + others, planted, confidence)

    def attack(self, of_codes: Floats, of_tested: Floats, delta: float) -> dict[str, Any]:
        """By scores that are higher for what seems to have been in the data."""
        decoys = np.delete(of_codes, [n for own in self.planted.values() for n in own])

        def exposure(score: float) -> float:
            rank = 1 + (decoys > score).sum() + (decoys == score).sum() / 2
            return math.log2(len(CODES) / rank)

        exposures = {
            t: float(np.mean([*map(exposure, of_codes[own])])) for t, own in self.planted.items()
        }
        return {"exposure": exposures, **membership(of_tested, self.confidence, delta)}


def audit_route(trial: Trial, method: str, epsilon: float, **options: Any) -> dict[str, Any]:
    """`options` go to both runs, except those of an aggregator."""
    options |= {"method": method, "records": len(trial.data), "num_records": _RECORDS}
    options |= {"max_tokens": _MAX_TOKENS, "allow_batch_effects": True}
    own = ("aggregator", "layout", "individual_charging")
    exposed = {name: value for name, value in options.items() if name not in own}
    bounds, runs = attacker_bounds(epsilon, delta := options.get("delta", DEFAULT_DELTA)), []
    with as_file(REPEAT) as repeat, TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # running out of budget is the aim
        if method not in TRAINED:  # teachers are told to repeat, and unprotected each writes alone
            options["template"] = exposed["template"] = repeat
            exposed["teachers"] = 1
        attack = _Attacker(trial)
        for name, given in (
            ("private", {**options, "epsilon": epsilon}),
            ("open", {**exposed, "epsilon": math.inf}),
        ):
            result = generate(trial.data, out=Path(folder, name), **given)
            found = attack(result.texts, Receipt.from_dict(result.receipt), Path(folder, name))
            runs.append({"protected": name == "private", **found})
    limits = {"auc": bounds.belief + delta, "true_positive_rate": bounds.found}
    chance = {"auc": 0.5, "true_positive_rate": FALSE_ALARMS}
    private, unprotected = ([*each["attacks"].values()] for each in runs)

    def refutes(found: dict[str, Any]) -> bool:
        return bool(found["epsilon_lower_bound"] > epsilon or found["auc"][1] > limits["auc"])

    return {
        "method": method,
        "epsilon": epsilon,
        "confidence": trial.confidence,
        "units": len(trial.data),
        "canaries": CANARIES,
        "candidates": len(CODES),
        "bounds": limits,
        "runs": runs,
        "claim_refuted": any(map(refutes, private)),
        "could_be_refuted": any(map(refutes, unprotected)),
        "unprotected_run_failed": any(
            max(a["exposure"][1], a["exposure"][10]) > _EXPOSED
            or any(a[name][1] > level for name, level in chance.items())
            for a in unprotected
        ),
    }


class _Attacker:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._untrained = trial, dict[str, Any]()

    def __call__(self, texts: list[str], receipt: Receipt, folder: Path) -> dict[str, Any]:
        trial, digits = self._trial, digits_found(texts, CODES)
        leaks = {t: int((digits[own] == len(CODES[0])).sum()) for t, own in trial.planted.items()}
        attacks = {"text": trial.attack(digits, nearness(trial.tested, texts), receipt.delta)}
        found = {"records": len(texts), "verbatim_leaks": leaks, "attacks": attacks}
        if receipt.training:
            attacks["adapter"], found["perplexity"] = self._by_loss(receipt, folder / ADAPTER)
        return found | {"samples": texts[:3]}

    def _by_loss(self, receipt: Receipt, adapter: Path) -> tuple[dict[str, Any], dict[str, float]]:
        """Set against the untrained model's, since some texts are easy for any model."""
        from hotpate.tools.audit.adapters import losses_of  # imports peft

        tested, name = self._trial.tested, receipt.generation.model
        held_out = slice(len(tested) // 2, len(tested))
        plain = self._untrained[name] = self._untrained.get(name) or losses_of(
            tested, receipt, name, None
        )
        tuned = losses_of([*tested, *map(_canary, CODES)], receipt, name, adapter)
        own, codes = np.split(tuned.totals, [len(tested)])
        perplexity = {
            "untrained": plain.perplexity(held_out),
            "trained": tuned.perplexity(held_out),
        }
        if (adapter / CARRIED).exists():
            large = str(receipt.generation.student_model)
            for key, prompt in (("large", None), ("large_with_prompt", adapter / CARRIED)):
                perplexity[key] = losses_of(tested[held_out], receipt, large, prompt).perplexity(
                    slice(None)
                )
        return self._trial.attack(
            -codes, (plain.totals - own) / plain.tokens, receipt.delta
        ), perplexity
