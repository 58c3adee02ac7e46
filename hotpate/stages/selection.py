"""One round in which the units vote for the student's candidates.

Cost: mechanisms/selection.py has the argument. The voters are picked by a keyed hash of each unit,
at a rate that follows from the noisy sizes.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from hotpate.accounting.cost import Cost, gaussian_cost
from hotpate.mechanisms.selection import Selection, VoteCounts, count_votes
from hotpate.planning.estimates import VOTERS_A_CANDIDATE
from hotpate.stages.data import PrivateData
from hotpate.stages.protocol import Stage, charges_since_the_plan
from hotpate.steps.known import Known
from hotpate.steps.protocol import Resources
from hotpate.steps.student import Texts, places_by_label
from hotpate.student.choosing import choices_for
from hotpate.teachers.prompts.partition import is_sampled


@dataclass(frozen=True)
class SelectionRound(Stage):
    name = "selection"
    title = "A round of selecting among the student's records"
    result_type = list[float]

    sigma: float
    round: int

    @property
    def key(self) -> str:
        return f"{self.name} {self.round}"

    def cost(self) -> Cost:
        return gaussian_cost(self.sigma, 1)

    def run(self, data: PrivateData, known: Known, resources: Resources) -> list[float]:
        """Each candidate's noisy total, or none if the round was paid for and then lost."""
        plan, candidates = known.final_plan, resources.state.candidates()
        training = plan.training.schedule.cost if plan.training else Cost()
        if charges_since_the_plan(resources.run, plan, self.cost(), training) >= self.round:
            resources.state.journal.warn(
                "a crash lost a round of selection, which was paid for and not repeated"
            )
            return []
        assert plan.student is not None
        selection = plan.student.selection
        counts = self._votes(data, known, resources, candidates, selection)
        noisy = selection.release(counts, resources.run.shared_account(), resources.noise)
        places = [at for some in places_by_label(plan, candidates).values() for at in some]
        return list(np.concatenate(noisy)[np.argsort(places)].tolist())

    def _votes(
        self,
        data: PrivateData,
        known: Known,
        resources: Resources,
        candidates: Texts,
        selection: Selection,
    ) -> list[VoteCounts]:
        """For each label."""
        plan, models, progress = known.final_plan, resources.models, resources.progress
        places, voters, choices = places_by_label(plan, candidates), {}, {}
        for label, some in places.items():
            size = sum(group.size for group in plan.groups_by_label[label])
            one_in = max(Fraction(1), Fraction(size, VOTERS_A_CANDIDATE * max(1, len(some))))
            voters[label] = [u for u in data.units[label] if is_sampled(u, data.key, one_in)]
            choices[label] = choices_for(float(size / one_in), len(some), self.sigma)
        work = len(candidates) + sum(map(len, voters.values()))
        with progress.bar(work, f"Selection, round {self.round} of {selection.rounds}"):
            vectors = []
            for _, text in candidates:
                vectors.append(models.embedding_of(data.shape.words_of(text)))
                progress.advance(1)
            return [
                count_votes(
                    data.vectors(voters[label], models.embedder, progress.advance),
                    np.array([vectors[place] for place in some]),
                    choices[label],
                )
                for label, some in places.items()
            ]
