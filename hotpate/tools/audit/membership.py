"""How well a score tells the records that a run read from others."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import binomtest, mannwhitneyu, norm

from hotpate.teachers.backends.reductions import Floats
from hotpate.tools.audit.bounds import least_epsilon, separated
from hotpate.tools.sign_off import FALSE_ALARMS


def auc(members: Floats, others: Floats, axis: int = -1) -> Any:
    wins = mannwhitneyu(members, others, axis=axis, method="asymptotic").statistic
    return wins / (members.shape[axis] * others.shape[axis])


def membership(scores: Floats, confidence: float, delta: float) -> dict[str, Any]:
    """Members have the first half of `scores`. Each rate is [estimate, lower, upper limit]."""
    members, others = np.split(scores, 2)
    count, area = len(members), float(auc(members, others))
    spread = norm.ppf((1 + confidence) / 2) * math.sqrt((2 * count + 1) / 12) / count
    cut = np.quantile(others, 1 - FALSE_ALARMS, method="higher")
    found, false_alarms = int((members > cut).sum()), int((others > cut).sum())
    limits = binomtest(found, count).proportion_ci(confidence)
    proven = separated(found, false_alarms, count, confidence)
    return {
        "auc": [area, max(0, area - spread), min(1, area + spread)],
        "true_positive_rate": [found / count, float(limits.low), float(limits.high)],
        "epsilon_lower_bound": least_epsilon(*proven, delta),
    }


def nearness(texts: Sequence[str], released: Sequence[str]) -> Floats:
    """Each text's cosine to its nearest released text, by TF-IDF of words and word pairs."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(ngram_range=(1, 2)).fit([*texts, *released])
    cosines = words.transform(texts) @ words.transform([*released, ""]).T
    return np.asarray(cosines.toarray().max(axis=1))
