"""Classic PATE's `noisy_max`."""

import logging
import math
from contextlib import closing
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotpate.accounting.cost import gaussian_cost
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.kinds import EPSILON, POSITIVE, checked
from hotpate.config.settings import Settings
from hotpate.dropin.arrays import Distributions, count_votes
from hotpate.dropin.samplers import Sampler
from hotpate.dropin.spending import Spending, epsilon_to_cover
from hotpate.errors import SettingsError, naming_arguments
from hotpate.mechanisms.aggregators.gaussian import Argmax, LaplaceArgmax
from hotpate.mechanisms.protocol import Sizing
from hotpate.teachers.backends.reductions import Histogram
from hotpate.teachers.prompts.partition import SENSITIVITY, Layout

# The largest ε that has been logged, for each scale, unit and δ.
_logged: dict[tuple[float, str, float], float] = {}


@naming_arguments()
def noisy_max(
    logits: Any,
    lap_scale: float | None = None,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    sampler: Sampler | None = None,
    layout: Layout = "pooled",
    ledger: PathLike | None = None,
) -> NDArray[np.int64]:
    """Label each sample with the class that has the most noisy votes, as classic PATE does.

    Give exactly one of `lap_scale` and `epsilon`. Each call has a separate budget, so the costs of
    several calls add up; pass `ledger` to keep the total.

    >>> noisy_max(np.tile([[0.1, 0.9], [0.8, 0.2]], (500, 1, 1)), epsilon=1).tolist()
    [1, 0]

    Args:
        logits: [teachers, samples, classes]. Each teacher votes for its top class, so without a
            `sampler` probabilities serve as well.
        lap_scale: the scale of classic PATE's Laplace noise. The ε that it costs is logged as a
            warning: once, and again only if a later call at that scale costs more.
        epsilon: the budget for all the labels together. Gaussian noise is set to fit it.
        delta: the δ of the guarantee. It defaults to the ledger's, or else to 1e-6.
        sampler: if given, each teacher votes with a draw from the softmax of its logits.
        layout: "pooled" if one person's data changes a teacher, or "solo" if it adds one.
        ledger: a file made by `create_ledger`, to which the call is charged.

    Returns:
        An array with the position of one class for each sample.

    Raises:
        ValueError: for bad logits or settings, or a ledger that has too little budget left.
    """
    if (lap_scale is None) == (epsilon is None):
        raise SettingsError("give noisy_max either lap_scale or epsilon")
    if sampler is None:
        distributions = Distributions(logits, are_logits=True)
        votes = distributions.vote(lambda queries, dtype: lambda tile: tile.argmax(axis=-1))
    else:
        votes = sampler.votes(logits, logits=True)
    counts = count_votes(votes, np.shape(logits)[-1])
    if counts.ndim != 2:
        raise ValueError("noisy_max takes [teachers, samples, classes]")
    samples = max(1, len(counts))

    settings = Settings.of(epsilon=1 if epsilon is None else epsilon, delta=delta, layout=layout)
    if lap_scale is not None:
        scale = checked("lap_scale", POSITIVE, lap_scale)
        cost = gaussian_cost(scale, SENSITIVITY[layout]).times(samples)
        price = epsilon_to_cover(cost, settings, ledger)
        if not EPSILON.accepts(price):
            raise SettingsError("a lap_scale this small gives no privacy; raise it")
        settings = settings.but(epsilon=price)
    spending = Spending(settings, ledger)
    kind = Argmax if lap_scale is None else LaplaceArgmax
    sizing = Sizing(layout, len(votes), spending.budget.cap, sigma=lap_scale, max_attempts=samples)
    with closing(spending):
        spending.start(replace(kind.calibrate(sizing), threshold=-math.inf))
        labels = [spending.release(Histogram(row)).token for row in counts]
    if lap_scale is not None:
        _warn_once(scale, len(labels), spending)
    return np.array(labels, dtype=np.int64)


def _warn_once(scale: float, labels: int, spending: Spending) -> None:
    """Logs the call's ε, unless an earlier call at this scale has logged one as large."""
    epsilon, delta = spending.budget.epsilon, spending.budget.delta
    if epsilon > _logged.get(key := (scale, spending.unit, delta), 0):
        _logged[key] = epsilon
        logging.getLogger("hotpate").warning(
            "these %d labels are (ε = %s, δ = %g)-differentially private for %s. Further calls "
            "add to that without another warning; pass `ledger` to keep the total",
            labels,
            Context(4, ROUND_CEILING).create_decimal(epsilon),
            delta,
            spending.unit,
        )
