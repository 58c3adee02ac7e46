"""Private aggregation for PATE code that has its own teachers. No language model is involved."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hotpate.accounting.cost import UNLIMITED, Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger_file import PathLike
from hotpate.config.kinds import COUNT, PENALTY, POSITIVE, checked, whole
from hotpate.config.settings import Settings
from hotpate.dropin.classes import Classes
from hotpate.dropin.data_dependent import DataDependent, analyse
from hotpate.dropin.spending import Spending, epsilon_to_cover
from hotpate.errors import SettingsError, naming_arguments
from hotpate.mechanisms.aggregators.gnmax import GNMax
from hotpate.mechanisms.protocol import Mechanism, Sizing
from hotpate.mechanisms.registry import find_aggregator, is_built_in, name_of, parameters_of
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
        ledger: PathLike | None = None,
        insecure_noise_seed: int | None = None,
    ) -> None:
        test_sigma, threshold = _checked_test(find_aggregator(name), test_sigma, threshold)
        self._settings = settings = Settings.of(
            aggregator=name,
            epsilon=epsilon,
            delta=delta,
            teachers=checked("teachers", COUNT, teachers),
            layout=layout,
            max_attempts=max_attempts,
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
        self._mechanism = chosen.aggregator.calibrate(sizing)
        if self._mechanism.tokens == 0:
            self._spending.close()
            raise SettingsError(
                f"at ε = {epsilon:g}, {settings.aggregation.name} can answer nothing with "
                f"{teachers:,} teachers; use more teachers, a larger ε, fewer attempts, "
                "another noise or threshold, or another aggregator"
            )
        self._spending.start(self._mechanism)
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
        if self._settings.aggregation.individual_charging:
            if self._voters not in (None, len(values)):
                raise ValueError("individual charging needs the same teachers in every call")
            self._voters = len(values)
        if values.ndim == 1:
            return self._answer(Histogram.of(values, self._classes.count))
        histograms = (Histogram.of(column, self._classes.count) for column in values.T)
        return self._answer_all(histograms, values.shape[1])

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
        queries = checked("queries", COUNT, queries)
        answers = queries if answers is None else checked("answers", whole(1, queries), answers)
        test_sigma, threshold = _checked_test(GNMax, test_sigma, threshold)
        if threshold == 0 and answers < queries:
            raise SettingsError("plain GNMax answers every query; leave out `answers`")
        sigma = checked("sigma", POSITIVE, sigma)
        sizing = Sizing(
            layout, 1, UNLIMITED, sigma=sigma, test_sigma=test_sigma, threshold=threshold
        )
        cost = GNMax.calibrate(sizing).least_cost(queries, answers)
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
            ValueError: for malformed counts, or an aggregator that is not gnmax with noise.
        """
        mechanism = self._mechanism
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
        if self._settings.aggregation.layout == "pooled" and np.any(
            voters != self._mechanism.teachers
        ):
            raise ValueError(
                f"a query needs one vote from each of the {self._mechanism.teachers:,} teachers; "
                "teachers are the first axis, and one that abstains votes -1 in from_votes"
            )

    def _answer(self, histogram: Histogram) -> Label:
        token = self._spending.release(histogram).token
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
            if "max_attempts" in self._mechanism.options:
                message += "; give `max_attempts` and no `sigma`, and the noise is set so all fit"
            warnings.warn(message, stacklevel=3)
        return answers + [None] * (queries - len(answers))


def _checked_test(
    kind: type[Mechanism], test_sigma: float | None, threshold: float | None
) -> tuple[float | None, float | None]:
    """Checks and returns σ₁ and T. Only gnmax allows T = 0, which turns its test off."""
    if threshold is not None:
        threshold = checked(
            "threshold", PENALTY if issubclass(kind, GNMax) else POSITIVE, threshold
        )
    if test_sigma is None:
        return None, threshold
    if "test_sigma" not in kind.options:
        raise SettingsError(f"{name_of(kind)} does not take `test_sigma`; leave it out")
    if threshold == 0:
        raise SettingsError("threshold=0 is plain GNMax, which has no test; leave out `test_sigma`")
    return checked("test_sigma", POSITIVE, test_sigma), threshold
