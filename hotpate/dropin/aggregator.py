"""Private aggregation for PATE code that has its own teachers. No language model is involved."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.kinds import COUNT, checked
from hotpate.config.settings import Settings
from hotpate.dropin.calibration import calibrate_sampled, checked_sampling, checked_test, gnmax_cost
from hotpate.dropin.classes import Classes
from hotpate.dropin.data_dependent import DataDependent, analyse
from hotpate.dropin.sampled import Poll, describe
from hotpate.dropin.spending import Spending, epsilon_to_cover
from hotpate.errors import SettingsError, naming_arguments
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.mechanisms.protocol import Mechanism, Sizing
from hotpate.mechanisms.registry import find_aggregator, is_built_in, parameters_of
from hotpate.release.receipt import Amount, finite
from hotpate.teachers.backends.reductions import Histogram, Vote
from hotpate.teachers.prompts.partition import Layout

Label = int | str | None
Answers = Label | list[Label]


class Aggregator:
    """Privately picks a class from teachers' votes, and keeps track of the budget.

    All of its answers together are (ε, δ)-differentially private. You must make sure that one
    person's data reaches one teacher at most, and that each teacher casts one vote a query.

    >>> aggregator = Aggregator("argmax", epsilon=4, teachers=500, classes=3)
    >>> aggregator([20, 450, 30])
    1

    Args:
        name: the mechanism: guided, argmax, weighted, between, sparse, gnmax or threshold; or your
            own `Mechanism`.
        epsilon, delta: the budget for all answers. δ defaults to the ledger's, or else to 1e-6.
        teachers: the number of teachers, which must be public. With layout="solo", give a public
            estimate.
        classes: the number of classes, or a list of their names, which are then the answers. They
            must be public and fixed beforehand, never taken from the votes or the private labels.
        layout: "pooled" if one person's data changes a teacher, or "solo" if it adds one.
        max_attempts: the number of queries. Gaussian noise is set so that the budget covers all.
        sigma: the standard deviation of the noise on each count, which is gnmax's σ₂. If you set
            it, the budget may run out before the last query.
        test_sigma: gnmax's σ₁, the noise on its test of the top count (default: 1.5 σ₂).
        threshold: the minimum noisy count for an answer. For gnmax it is T; 0 gives plain GNMax.
        individual_charging: with sparse and layout="solo", charge only the teachers whose class
            passed the threshold.
        sampling_rate: answer each query from a fresh secret sample, which each teacher joins with
            this probability. Still pass all the teachers, and count them all in `teachers`. The
            noise and the threshold apply to the sample's counts. It needs a finite ε, and guided,
            argmax, weighted or gnmax; with pooled teachers, gnmax also needs threshold=0. Your own
            `Mechanism` needs layout="solo" and `max_attempts`.
        ledger: a file made by `create_ledger`. The budget is reserved in it until the aggregator
            is closed, used up or garbage-collected, or Python exits.
        insecure_noise_seed: for tests only. It makes the noise repeatable, and removes all privacy.

    Raises:
        ValueError: for bad settings, a budget too small for one answer, or a full ledger.
    """

    @naming_arguments(aggregator="name")
    def __init__(
        self,
        name: str | type[Mechanism] = "argmax",
        *,
        epsilon: float,
        teachers: int,
        classes: int | Sequence[str],
        delta: float | None = None,
        layout: Layout = "pooled",
        max_attempts: int | None = None,
        sigma: float | None = None,
        test_sigma: float | None = None,
        threshold: float | None = None,
        individual_charging: bool = False,
        sampling_rate: float | None = None,
        ledger: PathLike | None = None,
        insecure_noise_seed: int | None = None,
    ) -> None:
        test_sigma, threshold = checked_test(find_aggregator(name), test_sigma, threshold)
        self._settings = settings = Settings.of(
            aggregator=name,
            epsilon=epsilon,
            delta=delta,
            teachers=checked("teachers", COUNT, teachers),
            layout=layout,
            max_attempts=max_attempts if sampling_rate is None else None,  # else it counts blocks
            sigma=sigma,
            threshold=threshold or None,
            individual_charging=individual_charging,
            insecure_noise_seed=insecure_noise_seed,
        )
        self._classes = Classes.of(classes)
        if self._classes.count < 2:
            raise SettingsError("an aggregator needs two classes or more")
        if settings.aggregation.aggregator.reduction is not Vote:
            raise SettingsError(f"{settings.aggregation.name} needs logits; use it in generate")
        sampled = checked_sampling(sampling_rate, max_attempts, settings, threshold)
        self._spending = Spending(settings, ledger)
        chosen = settings.aggregation
        sizing = Sizing(
            chosen.layout,
            int(teachers),
            self._spending.budget.cap,
            self._classes.count,
            sigma=chosen.sigma,
            test_sigma=test_sigma,
            threshold=threshold,
            max_attempts=chosen.max_attempts,
            individual_charging=chosen.individual_charging,
        )
        self._teachers, self._sampling = sizing.teachers, None
        if sampled is None:
            self._mechanism = chosen.aggregator.calibrate(sizing)
        else:
            self._mechanism, self._sampling = calibrate_sampled(
                chosen.aggregator, sizing, sampled, self._spending.orders
            )
        if self._mechanism.tokens == 0 or (self._sampling and not self._sampling.blocks):
            self._spending.close()
            raise SettingsError(
                f"at ε = {epsilon:g}, {settings.aggregation.name} can answer nothing with "
                f"{self._mechanism.teachers:,} teachers{' in a sample' if sampled else ''}; "
                "use more teachers, a larger ε, fewer attempts, "
                "another noise or threshold, or another aggregator"
            )
        self._spending.start(self._mechanism, self._sampling)
        self._attempts = self._yields = 0
        self._voters: int | None = None
        self._spent_at_close: Cost | None = None

    def __call__(self, counts: Any) -> Answers:
        """Answer one query, or several, from counts of votes.

        Args:
            counts: [classes] for one query, or [queries, classes]. They are in the order of
                `classes`, unless they carry the classes' names, as a dict or a data frame may.

        Returns:
            For each query a class, or None if the mechanism gives no answer. If the budget runs out
            partway through the queries, the remaining answers are None, with a warning.

        Raises:
            BudgetExhausted: if the budget does not cover even the first query.
            ValueError: for malformed counts, or with `individual_charging`. Nothing is spent.
            RuntimeError: in a forked copy of the process that made the aggregator.
        """
        if self._settings.aggregation.individual_charging:
            raise ValueError(
                "individual charging needs each teacher's own vote, always in the same row and "
                "never rebuilt from counts; call from_votes(sampler.votes(probs))"
            )
        values = self._classes.counts(counts)
        self._check_voters(values.sum(axis=-1))
        if values.ndim == 1:
            return self._answer(Histogram(values))
        return self._answer_all(map(Histogram, values), len(values))

    def from_votes(self, votes: Any) -> Answers:
        """Answer one query, or several, from each teacher's vote.

        Args:
            votes: [teachers] for one query, or [teachers, queries]. A vote is a class's name or
                position; -1 or None abstains. With `individual_charging`, each teacher must keep
                its row from call to call.

        Returns:
            The same as calling the aggregator with the counts of these votes.

        Raises:
            BudgetExhausted: if the budget does not cover even the first query.
            ValueError: for malformed votes, or the wrong number of teachers. Nothing is spent.
            RuntimeError: in a forked copy of the process that made the aggregator.
        """
        values = self._classes.votes(votes)
        self._check_voters(len(values))
        if values.ndim == 1:
            return self._answer(Histogram.of(values, self._classes.count))
        histograms = (Histogram.of(column, self._classes.count) for column in values.T)
        return self._answer_all(histograms, values.shape[1])

    def from_teachers(self, teachers: Sequence[Any], vote: Callable[[Any], Any]) -> Label:
        """Answer one query by asking teachers. With `sampling_rate`, only a sample is asked.

        In a sample, a teacher that raises an error or names no class abstains in silence, and the
        query is still paid for. So try `vote` by itself first.

        Args:
            teachers: all the teachers, such as a list of models or a range of their numbers.
            vote: takes one teacher, and returns its vote as for `from_votes`. Its calls show the
                secret sample, so it must not log them, or let one call affect another's vote.

        Returns:
            A class, or None if the mechanism gives no answer.

        Raises:
            BudgetExhausted: if the budget does not cover the query.
            ValueError: for a malformed vote, or the wrong number of teachers. Nothing is spent.
            RuntimeError: in a forked copy of the process that made the aggregator.
        """
        self._check_voters(len(teachers))
        poll = Poll(list(teachers), vote, self._classes)
        return self._answer(poll if self._sampling else poll.of_all())

    @staticmethod
    @naming_arguments()
    def gnmax_epsilon(
        *,
        queries: int,
        sigma: float,
        answers: int | None = None,
        test_sigma: float | None = None,
        threshold: float | None = None,
        delta: float | None = None,
        layout: Layout = "pooled",
        ledger: PathLike | None = None,
    ) -> float:
        """Compute the ε that gnmax needs for your (T, σ₁, σ₂). It reads no data and spends nothing.

        >>> round(Aggregator.gnmax_epsilon(queries=500, sigma=40, threshold=0), 2)
        4.01

        Args:
            queries: how many queries the budget must cover.
            answers: how many of them may be answered (default: all). Choose both numbers
                beforehand: an ε for the answers that a run happened to give is no guarantee.
            sigma, test_sigma, threshold, delta, layout, ledger: as for `Aggregator`.

        Returns:
            The `epsilon` with which a gnmax aggregator lasts for that many queries and answers.

        Raises:
            ValueError: for bad settings.
        """
        settings = Settings.of(epsilon=1, delta=delta, layout=layout)
        cost = gnmax_cost(queries, answers, sigma, test_sigma, threshold, layout)
        return epsilon_to_cover(cost, settings, ledger)

    def data_dependent_epsilon(self, counts: Any) -> DataDependent:
        """Compute the expected, data-dependent ε of gnmax (Papernot et al., 2018): PRIVATE DATA.

        The figure comes from exact counts, so publishing it, or choosing a setting by it, leaks.
        It changes neither the receipt nor the ledger, and buys no further answers.

        Args:
            counts: [classes] or [queries, classes], as for calling the aggregator.

        Returns:
            An object with `epsilon`; `papers_epsilon`, by the paper's looser conversion from Rényi
            divergence; `data_independent_epsilon`; `delta`; `expected_answers`; and `warning`.

        Raises:
            ValueError: for malformed counts, `sampling_rate`, or anything but gnmax with noise.
        """
        mechanism = self._mechanism
        if self._sampling:
            raise SettingsError("the data-dependent ε is for all teachers; omit `sampling_rate`")
        if type(mechanism) is not GNMax or not mechanism.sigma:
            raise SettingsError("the data-dependent ε is for gnmax, at a finite ε or a given sigma")
        values = np.atleast_2d(self._classes.counts(counts))
        return analyse(mechanism, values, self._spending.budget.delta)

    @property
    def receipt(self) -> dict[str, Any]:
        """A dict of the guarantee, the parameters and the budget spent. It is safe to publish."""
        budget, settings = self._spending.budget, self._settings
        return {
            "private": settings.privacy.is_private,
            "epsilon": finite(budget.epsilon),
            "delta": budget.delta,
            "unit": self._spending.unit,
            "aggregator": settings.aggregation.name,
            "cost_is_authors_claim": not is_built_in(settings.aggregation.aggregator),
            "classes": self._classes.count,
            "class_names": None if self._classes.names is None else list(self._classes.names),
            "mechanism": parameters_of(self._mechanism),
            "sampling": self._sampling and describe(self._sampling, self._teachers),
            "budget": Amount.of(budget.cap).as_dict(),
            "spent": Amount.of(self._spent_at_close or self._spending.run.spent()).as_dict(),
            "attempts": self._attempts,
            "yields": self._yields,
        }

    def close(self) -> None:
        """Return the unspent budget to the ledger, and close the ledger's file."""
        self._spent_at_close = self._spent_at_close or self._spending.run.spent()
        self._spending.close()

    def _check_voters(self, voters: Any) -> None:
        # This catches swapped axes, with which each answer would reveal one teacher's votes.
        # Solo teachers are not checked, since an error would reveal their private number.
        if self._settings.aggregation.layout == "pooled" and np.any(voters != self._teachers):
            raise ValueError(
                f"a query needs one vote from each of the {self._teachers:,} teachers; "
                "teachers are the first axis, and one that abstains votes -1 in from_votes"
            )
        if self._settings.aggregation.individual_charging:
            if self._voters not in (None, voters):
                raise ValueError("individual charging needs the same teachers in every call")
            self._voters = voters

    def _answer(self, query: Histogram | Poll) -> Label:
        if self._spent_at_close is not None:
            raise SettingsError("the aggregator is closed; make a new one")
        token = self._spending.release(query).token
        self._attempts += 1
        self._yields += token is not None
        return None if token is None else self._classes.label(int(token))

    def _answer_all(self, histograms: Iterable[Histogram], queries: int) -> list[Label]:
        answers: list[Label] = []
        try:
            for histogram in histograms:
                answers.append(self._answer(histogram))
        except BudgetExhausted:
            if not answers:
                raise
            message = f"the budget ran out after {len(answers)} of {queries} queries"
            if self._sampling or "max_attempts" in self._mechanism.options:
                message += "; give `max_attempts` and no `sigma`, and the noise is set so all fit"
            warnings.warn(message, stacklevel=3)
        return answers + [None] * (queries - len(answers))
