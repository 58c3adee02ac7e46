"""Private aggregation for PATE code that has its own teachers. No language model is involved."""

import logging
import math
import os
import threading
import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .accounting.cost import Cost, gaussian_cost
from .accounting.ledger import BudgetExhausted, Ledger
from .aggregators.base import Answer, Ballot, Mechanism, Sizing
from .aggregators.gaussian import Argmax, LaplaceArgmax
from .arrays import Distributions, checked_votes, count_votes, whole_numbers
from .budgeting import open_ledger
from .errors import SettingsError
from .folders import PathLike
from .noise import Noise
from .receipt import cost_fields, finite
from .samplers import Sampler
from .settings import COUNT, EPSILON, POSITIVE, Settings, checked
from .teachers.partition import SENSITIVITY, Layout

_UNITS = {"pooled": "one teacher replaced", "solo": "one teacher added or removed"}

Answers = int | None | list[int | None]


class _Session:
    """One mechanism, open on a ledger."""

    def __init__(self, settings: Settings, ledger: PathLike | None) -> None:
        self.unit = _UNITS[settings.layout]
        self.ledger, self.budget = open_ledger(settings, ledger, self.unit)
        self._noise = Noise(settings.insecure_noise_seed)
        self._process, self._lock = os.getpid(), threading.Lock()

    def start(self, mechanism: Mechanism) -> None:
        self.run = self.ledger.start_run(self.budget, self.unit)
        self._aggregate = mechanism.open(self.run.cohort_account(0), self._noise)

    def aggregate(self, ballot: Ballot) -> Answer:
        if os.getpid() != self._process:
            raise RuntimeError(
                "a forked copy of an aggregator would spend its budget again; "
                "compute votes in the workers, and aggregate them in the parent"
            )
        with self._lock:
            return self._aggregate(ballot)


class Aggregator:
    """Turns counts of votes into a class, or None, and charges its ledger for it.

    All that it ever returns is (ε, δ)-differentially private together. You must see to it that one
    person's data reaches one teacher at most, and that each teacher casts one vote a query.

    >>> aggregator = Aggregator("argmax", epsilon=4, teachers=500, classes=3)
    >>> aggregator([20, 450, 30])
    1

    Args:
        name: guided, argmax, weighted, between, sparse, gnmax or threshold.
        epsilon, delta: the budget. δ defaults to the ledger's, or else to 1e-6.
        teachers: their number, which must be public; with layout="solo", a public estimate.
        classes: the number of classes, fixed beforehand.
        layout: "pooled" if a person's data changes a teacher, "solo" if it adds one.
        max_attempts: the number of queries. Gaussian noise is set so that all of them fit.
        sigma, threshold, individual_charging: as for `hotpate generate`.
        ledger: a file made by `hotpate ledger init`.
        insecure_noise_seed: for tests; it voids all privacy.
    """

    def __init__(
        self,
        name: str = "argmax",
        *,
        epsilon: float,
        teachers: int,
        classes: int,
        delta: float | None = None,
        layout: Layout = "pooled",
        max_attempts: int | None = None,
        sigma: float | None = None,
        threshold: float | None = None,
        individual_charging: bool = False,
        ledger: PathLike | None = None,
        insecure_noise_seed: int | None = None,
    ) -> None:
        self._settings = settings = Settings(
            aggregator=name,
            epsilon=epsilon,
            delta=delta,
            teachers=checked("teachers", COUNT, teachers),
            layout=layout,
            max_attempts=max_attempts,
            sigma=sigma,
            threshold=threshold,
            individual_charging=individual_charging,
            insecure_noise_seed=insecure_noise_seed,
        )
        self._classes: int = checked("classes", COUNT, classes)
        if self._classes < 2:
            raise SettingsError("an aggregator needs two classes or more")
        self._session = _Session(settings, ledger)
        self._mechanism = settings.mechanism(int(teachers), self._session.budget.cap, self._classes)
        if self._mechanism.tokens == 0:
            self._session.ledger.close()
            raise SettingsError(
                f"at ε = {epsilon:g}, {name} can answer nothing with {teachers:,} teachers; "
                "use more teachers, a larger ε, fewer attempts or another aggregator"
            )
        self._session.start(self._mechanism)
        self._attempts = self._yields = 0
        self._voters: int | None = None
        self._spent_at_close: Cost | None = None

    def __call__(self, counts: Any) -> Answers:
        """The answer to [classes] counts, or a list of answers to [queries, classes].

        Raises BudgetExhausted when nothing more can be answered. If that happens inside a list,
        the answers so far are kept and the rest are None, with a warning.
        """
        if self._settings.individual_charging:
            raise ValueError(
                "individual charging needs each teacher's own vote, always in the same row and "
                "never rebuilt from counts; call from_votes(sampler.votes(probs))"
            )
        values = whole_numbers(counts, "counts")
        if values.ndim not in (1, 2) or values.shape[-1] != self._classes or (values < 0).any():
            raise ValueError(
                f"counts must be [{self._classes}] or [queries, {self._classes}], and not negative"
            )
        self._check_voters(values.sum(axis=-1))
        if values.ndim == 1:
            return self._answer(Ballot(values))
        return self._answer_all(map(Ballot, values), len(values))

    def from_votes(self, votes: Any) -> Answers:
        """The same from hard votes, [teachers] or [teachers, queries], where -1 is no vote.

        With individual charging, each teacher must keep its row from call to call.
        """
        values = checked_votes(votes, self._classes)
        self._check_voters(len(values))
        if self._settings.individual_charging:
            if self._voters not in (None, len(values)):
                raise ValueError("individual charging needs the same teachers in every call")
            self._voters = len(values)
        if values.ndim == 1:
            return self._answer(Ballot.of(values, self._classes))
        ballots = (Ballot.of(column, self._classes) for column in values.T)
        return self._answer_all(ballots, values.shape[1])

    @property
    def receipt(self) -> dict[str, Any]:
        """The promise, the parameters and what has been spent. It is safe to publish."""
        budget, settings = self._session.budget, self._settings
        return {
            "private": settings.is_private,
            "epsilon": finite(budget.epsilon),
            "delta": budget.delta,
            "unit": self._session.unit,
            "aggregator": settings.aggregator,
            "classes": self._classes,
            "mechanism": asdict(self._mechanism),
            "budget": cost_fields(budget.cap),
            "spent": cost_fields(self._spent_at_close or self._session.run.spent()),
            "attempts": self._attempts,
            "yields": self._yields,
        }

    def close(self) -> None:
        """Release the ledger's file. Every charge is already in it."""
        self._spent_at_close = self._spent_at_close or self._session.run.spent()
        self._session.ledger.close()

    def _check_voters(self, voters: Any) -> None:
        # With its axes swapped, an array would have each answer reveal one teacher.
        # The number of solo teachers is private, so there it must not cause an error.
        if self._settings.layout == "pooled" and np.any(voters != self._mechanism.teachers):
            raise ValueError(
                f"a query needs one vote from each of the {self._mechanism.teachers:,} teachers; "
                "teachers are the first axis, and one that abstains votes -1 in from_votes"
            )

    def _answer(self, ballot: Ballot) -> int | None:
        token = self._session.aggregate(ballot).token
        self._attempts += 1
        self._yields += token is not None
        return token

    def _answer_all(self, ballots: Iterable[Ballot], queries: int) -> list[int | None]:
        answers: list[int | None] = []
        try:
            for ballot in ballots:
                answers.append(self._answer(ballot))
        except BudgetExhausted:
            if not answers:
                raise
            message = f"the budget ran out after {len(answers)} of {queries} queries"
            warnings.warn(message, stacklevel=3)
        return answers + [None] * (queries - len(answers))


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
    """Classic PATE's call: [teachers, samples, classes] in, one label for each sample out.

    Each teacher votes for its top class, so probabilities serve as well as logits. With a
    `sampler` it votes from the softmax of its logits instead.

    Give `epsilon` to have Gaussian noise set so that all the labels together cost that much. Or
    give `lap_scale` for the classic Laplace noise, and the ε that it costs is logged as a warning.
    Each call has a budget of its own, so calls add up; `ledger` keeps the total.

    >>> noisy_max(np.tile([[0.1, 0.9], [0.8, 0.2]], (500, 1, 1)), epsilon=1).tolist()
    [1, 0]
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

    settings = Settings(epsilon=1 if epsilon is None else epsilon, delta=delta, layout=layout)
    if lap_scale is not None:
        scale = checked("lap_scale", POSITIVE, lap_scale)
        price = _price(settings, scale, samples, ledger)
        if not EPSILON.accepts(price):
            raise SettingsError("a lap_scale this small gives no privacy; raise it")
        settings = replace(settings, epsilon=price)
    session = _Session(settings, ledger)
    kind = Argmax if lap_scale is None else LaplaceArgmax
    sizing = Sizing(layout, len(votes), session.budget.cap, sigma=lap_scale, max_attempts=samples)
    with closing(session.ledger):
        session.start(replace(kind.calibrate(sizing), threshold=-math.inf))
        labels = [session.aggregate(Ballot(row)).token for row in counts]
    if lap_scale is not None:
        logging.getLogger("hotpate").warning(
            "these %d labels are (ε = %s, δ = %g)-differentially private for %s",
            len(labels),
            Context(4, ROUND_CEILING).create_decimal(session.budget.epsilon),
            session.budget.delta,
            session.unit,
        )
    return np.array(labels, dtype=np.int64)


def _price(settings: Settings, lap_scale: float, samples: int, ledger: PathLike | None) -> float:
    """An ε whose budget just covers `samples` labels."""
    rho = gaussian_cost(lap_scale, SENSITIVITY[settings.layout]).times(samples).rho * (1 + 1e-6)
    if ledger is None:
        return max(1e-6, settings.budget().epsilon_for(rho))
    with closing(Ledger.open(ledger)) as book:
        return max(1e-6, settings.budget(book.budget).epsilon_for(rho))
