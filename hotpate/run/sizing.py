"""From private units to a public plan, by the charges that all cohorts share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hotpate.accounting.cost import gaussian_cost, gaussian_sigma
from hotpate.accounting.ledger import Run
from hotpate.config.settings import Settings
from hotpate.decoding.language import is_english
from hotpate.decoding.model import LanguageModel
from hotpate.mechanisms.clustering import Clustering
from hotpate.mechanisms.counting import Counter
from hotpate.mechanisms.lengths import LENGTHS_SHARE, noisy_lengths
from hotpate.mechanisms.likeness import LIKENESS_SHARE, noisy_likeness
from hotpate.mechanisms.noise import Noise
from hotpate.planning.choice import choose_plan
from hotpate.planning.lengths import LEAST_CAP, Lengths
from hotpate.planning.method import Sizes, budget_for_size, checking_counter, declared_plan
from hotpate.planning.plan import Plan, Stage
from hotpate.planning.planner import (
    COUNT_MARGIN,
    SEE_LABELS,
    no_data,
    stand_out,
)
from hotpate.run.categories import survey_categories
from hotpate.run.checks import least_cap
from hotpate.run.reading import Units
from hotpate.run.state import RunState
from hotpate.run.vectors import Embed, words_of
from hotpate.teachers.prompts.partition import Unit


def in_order(units: Sequence[Unit]) -> list[Unit]:
    """The same for a file that was sorted or saved again."""
    return sorted(units, key=lambda unit: (unit.identity, unit.texts))


def clustered(
    units: Units, settings: Settings, embed: Embed, state: RunState, run: Run, noise: Noise
) -> Units:
    """A resumed run keeps each unit in place, since rounding could move it to another cohort."""
    ordered = in_order(units[None])
    if state.facts.clusters is None:
        vectors = embed([words_of(unit, settings.shape) for unit in ordered])
        clustering, account = Clustering.within(run.budget), run.shared_account()
        places = clustering.assign(vectors, len(settings.data.groups), account, noise)
        state.facts.clusters = [int(place) for place in places]
        state.save()
    result: Units = {name: [] for name in settings.data.groups}
    for unit, place in zip(ordered, state.facts.clusters, strict=True):
        result[settings.data.groups[place]].append(unit)
    return result


def next_counter(run: Run) -> Counter:
    earlier = run.shared_account().spent().rho if run.budget.is_finite else 0.0
    return replace(Counter.within(run.budget), earlier_rho=earlier)


def _far_below_the_declared(settings: Settings, sizes: Sequence[int], sigma: float) -> str | None:
    """A refusal if the data, or a label, seems empty where `--records` would have stood out."""
    assert settings.size.records is not None
    declared = settings.size.records / len(sizes)
    missing = [math.floor(declared - size) for size in sizes]
    if not stand_out(sizes, sigma) and stand_out(missing, sigma):
        return f"far fewer than --records were found: {no_data(settings)}"
    for label, size, lack in zip(settings.data.groups, sizes, missing, strict=True):
        if not stand_out([size], sigma) and lack > COUNT_MARGIN * sigma:
            return (
                f"by a noisy count the label {label!r} has far less than its share of --records; "
                f"leave out that label or --records. {SEE_LABELS}"
            )
    return None


@dataclass(frozen=True, repr=False)
class Survey:
    """The paid looks at all the data from which the first plan is made."""

    units: Units
    model: LanguageModel
    run: Run
    noise: Noise
    has_gpu: bool
    is_cap_open: bool  # the user gave no --max-tokens
    may_train: bool
    context_length: int  # the least among the run's models

    def plans(self, settings: Settings, blend: Settings | None) -> Callable[..., tuple[Plan, str]]:
        """Pays once. The result plans, and says why it chose an aggregator, if it had the choice.

        It takes `may_train` and further changes to the settings, as keywords.
        """
        public: dict[str, Any] = {"has_gpu": self.has_gpu, "ledger": self.run.ledger.budget}
        if settings.size.records is not None:
            return self._declared(settings, public)
        account, counter = self.run.shared_account(), next_counter(self.run)
        units = counter.release([len(own) for own in self.units.values()], account, self.noise)
        budget = budget_for_size(settings, self.run.budget, sum(units))
        sizes = Sizes(budget, counter, units, least_cap=least_cap(self.model.format), **public)
        if doomed := self._doomed(replace(sizes, may_train=self.may_train), settings, blend):
            return lambda **_: (doomed, "")

        stages, categories = survey_categories(self.units, settings, self.run, self.noise)
        likeness = None
        if blend and settings.shape.is_line and is_english(settings.prompt.describe):
            stages.append(Stage("likeness", sigma := self._sigma(LIKENESS_SHARE)))
            texts = ([" ".join(unit.texts) for unit in own] for own in self.units.values())
            likeness = noisy_likeness(texts, sigma, account, self.noise)

        def planned(may_train: bool = self.may_train, **new: Any) -> tuple[Plan, str]:
            own = replace(sizes, counter=self._after(counter, stages), may_train=may_train)
            plan, reason = own.plan(settings.but(**new)), ""
            if blend and not plan.training:
                plan, reason = choose_plan(plan, own.plan(blend.but(**new)), likeness)
            return replace(plan, stages=tuple(stages), categories=categories), reason

        if (self.is_cap_open and not settings.size.teachers) or planned()[0].student:
            stages.append(Stage("lengths", sigma := self._sigma(LENGTHS_SHARE)))
            lengths = Lengths(noisy_lengths(self._lengths(), sigma, account, self.noise), sigma)
            if lengths.are_known:
                longest = self.context_length // 3 if self.is_cap_open else None
                sizes = replace(sizes, lengths=lengths, longest_cap=longest)
        return planned

    def _declared(
        self, settings: Settings, public: dict[str, Any]
    ) -> Callable[..., tuple[Plan, str]]:
        refusal = None
        if counter := checking_counter(settings, self.run.budget):
            counter = replace(next_counter(self.run), sigma=counter.sigma)
            true_sizes = [len(members) for members in self.units.values()]
            sizes = counter.release(true_sizes, self.run.shared_account(), self.noise)
            refusal = _far_below_the_declared(settings, sizes, counter.sigma)

        def planned(may_train: bool = self.may_train, **new: Any) -> tuple[Plan, str]:
            budget = self.run.budget
            plan = declared_plan(
                settings.but(**new), budget, counter, may_train=may_train, **public
            )
            return replace(plan, refusal=refusal or plan.refusal), ""

        return planned

    def _doomed(self, sizes: Sizes, settings: Settings, blend: Settings | None) -> Plan | None:
        """A plan that is refused, if no aggregator and no cap that is still open could save it."""
        cap = max(LEAST_CAP, sizes.least_cap) if self.is_cap_open else settings.size.max_tokens
        thriftiest = sizes.plan((blend or settings).capped(cap))
        is_doomed = thriftiest.refusal and (not blend or sizes.plan(settings.capped(cap)).refusal)
        return thriftiest if is_doomed else None

    def _after(self, counter: Counter, stages: Sequence[Stage]) -> Counter:
        """With the `stages` among its other charges. The ledger added them in another order."""
        if not (stages and self.run.budget.is_finite):
            return counter
        others = counter.earlier_rho + sum(gaussian_cost(stage.sigma, 1).rho for stage in stages)
        return replace(counter, earlier_rho=others * (1 + 1e-12))

    def _sigma(self, share: float) -> float:
        return gaussian_sigma(share * self.run.budget.cap.rho, 1)

    def _lengths(self) -> Iterator[list[int]]:
        for label, own in self.units.items():
            yield [self.model.prompts[label].length(unit.texts[0]) for unit in own]
