"""The student's free steps: it writes candidates, and the best by noisy votes are released."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hotpate.planning.estimates import CANDIDATES_A_RECORD
from hotpate.planning.lengths import bin_of
from hotpate.planning.plan import Plan
from hotpate.planning.shares import apportion
from hotpate.records import Layout
from hotpate.state.file import STUDENT, RunState
from hotpate.steps.known import Known
from hotpate.steps.protocol import FreeStep, Resources
from hotpate.student.choosing import best
from hotpate.student.writing import Student, Subject

_LEAST_CANDIDATES = 16  # for a label
_EXAMPLE_SHARE = 1 / 4  # of the candidates so far, the best of which the student is shown

Texts = list[tuple[int, str]]  # each with the index of its group in the plan


@dataclass(frozen=True)
class WriteCandidates(FreeStep):
    """One round's. The student sees the seeds, and the candidates that did best so far."""

    name = "candidates"

    round: int
    rounds: int

    @property
    def key(self) -> str:
        return f"{self.name} {self.round}"

    def run(self, known: Known, resources: Resources) -> None:
        plan, state = known.final_plan, resources.state
        seeds, candidates = seeds_in(state, plan), state.candidates()
        quotas = _quotas(plan, seeds)
        voted = Counter(index for index, _ in candidates[: len(_latest_totals(known))])
        examples = {index: math.ceil(_EXAMPLE_SHARE * voted[index]) for index in quotas}
        subjects = [Subject(group.label, []) for group in plan.groups]
        for index, text in (*seeds, *_best(known, resources, examples)):
            subjects[index].examples.append(text)

        model, settings = resources.models.student(plan)
        if (name := str(model.name)) not in state.journal.student_models:
            state.journal.student_models.append(name)
            state.save()
        rng = np.random.default_rng([known.seed, len(candidates)])
        categories = () if plan.training else plan.categories
        student = Student(model, settings, plan.lengths, rng, resources.progress, categories)
        missing = self._wanted(plan, quotas) - Counter(index for index, _ in candidates)
        earlier = [text for _, text in (*seeds, *candidates)]
        with resources.progress.bar(
            missing.total(), f"Student, round {self.round} of {self.rounds}"
        ):
            for fresh in student.write(subjects, missing, earlier):
                state.keep_candidates(fresh)

    def _wanted(self, plan: Plan, quotas: Mapping[int, int]) -> Counter[int]:
        """Each group's candidates by the end of this round."""
        wanted = Counter[int]()
        for indices in plan.indices_by_label.values():
            if records := sum(quotas[index] for index in indices):
                factor = max(CANDIDATES_A_RECORD, _LEAST_CANDIDATES / records)
                factor *= self.round / self.rounds
                wanted.update({index: math.ceil(factor * quotas[index]) for index in indices})
        return wanted


@dataclass(frozen=True)
class KeepTheBest(FreeStep):
    """Adds the chosen candidates to the run's records, in a random order."""

    name = "choice"
    is_journaled = False

    def run(self, known: Known, resources: Resources) -> None:
        plan, state = known.final_plan, resources.state
        if any(cohort == STUDENT for _, cohort in state.records()):
            return
        chosen = _best(known, resources, _quotas(plan, seeds_in(state, plan)))
        shuffled = (chosen[at] for at in np.random.default_rng(known.seed).permutation(len(chosen)))
        line = Layout.of(plan.settings).line
        lines = [line(text, plan.groups[i].label, source="student") for i, text in shuffled]
        state.keep(lines, STUDENT)


def seeds_in(state: RunState, plan: Plan) -> Texts:
    """The records that teachers have written so far."""
    index_of = {group.part: index for index, group in enumerate(plan.groups)}
    return [
        (index_of[plan.cohort_order[cohort][1].part], plan.settings.shape.text_of(record))
        for record, cohort in state.records()
    ]


def places_by_label(plan: Plan, candidates: Texts) -> dict[str | None, list[int]]:
    places: dict[str | None, list[int]] = {label: [] for label in plan.indices_by_label}
    for place, (index, _) in enumerate(candidates):
        places[plan.groups[index].label].append(place)
    return places


def _quotas(plan: Plan, seeds: Texts) -> dict[int, int]:
    """The records that the student owes each group, by the groups' noisy sizes."""
    assert plan.student is not None
    written, quotas = Counter(plan.groups[index].label for index, _ in seeds), dict[int, int]()
    labels = zip(plan.indices_by_label.items(), plan.student.records, strict=True)
    for (label, indices), wanted in labels:
        sizes = [max(1, plan.groups[index].size) for index in indices]
        quotas.update(zip(indices, apportion(max(0, wanted - written[label]), sizes), strict=True))
    return quotas


def _latest_totals(known: Known) -> list[float]:
    """The candidates' noisy votes, in the latest round that a crash did not lose."""
    rounds = (totals for key, totals in known.results.items() if key.startswith("selection "))
    return next(filter(None, reversed([*rounds])), [])


def _best(known: Known, resources: Resources, quotas: Mapping[int, int]) -> Texts:
    """A candidate that no round has seen has a total of 0."""
    plan, candidates, voted = known.final_plan, resources.state.candidates(), _latest_totals(known)
    totals, chosen = np.pad(voted, (0, len(candidates) - len(voted))), Texts()
    prompts, cap = resources.models.student(plan)[0].prompts, plan.settings.size.max_tokens
    for number, (label, places) in enumerate(places_by_label(plan, candidates).items()):
        texts = [candidates[place] for place in places]
        picks = best(
            totals[places],
            [index for index, _ in texts],
            {index: quotas[index] for index in plan.indices_by_label[label]},
            [bin_of(prompts[label].length(text)) for _, text in texts],
            plan.lengths.shares(number, cap) if plan.lengths else None,
        )
        chosen += [texts[pick] for pick in picks]
    return chosen
