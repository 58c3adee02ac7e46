"""Fills in a receipt from the plan, the ledger's amounts and the answers, and from nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import asdict

from hotpate.accounting.cost import Cost
from hotpate.decoding.cohort import Tally
from hotpate.decoding.model import LanguageModel
from hotpate.mechanisms.registry import claim_warning, is_built_in
from hotpate.planning.plan import Group, Part, Plan
from hotpate.planning.planner import COUNT_MARGIN
from hotpate.release.receipt import (
    Amount,
    DatasetUse,
    Generation,
    GroupOutcome,
    Parent,
    PlannedGroup,
    Promise,
    Receipt,
)

_NOTHING_HEARD = 0.15  # with no teachers, chance accounts for less than 0.06
_LITTLE_HEARD = 0.5
WEAK_EPSILON = 10  # any more is weak

# For each group, the tallies of its cohorts so far.
Tallies = Mapping[Part, Sequence[Tally]]


@dataclass(frozen=True)
class Reporter:
    plan: Plan
    model: LanguageModel
    seed: int
    is_batch_invariant: bool
    opening_warnings: Sequence[str]
    student_model: str | None = None
    started_from: str | None = None
    adapter_files: Mapping[str, str] = field(default_factory=dict)
    dataset: DatasetUse | None = None
    parents: Sequence[Parent] = ()

    def receipt(
        self,
        by_cohort: Mapping[int, Tally],
        spent: Cost,
        records: int,
        sha256: str | None = None,
        complete: bool = False,
    ) -> Receipt:
        plan, warnings = self.plan, list(self.opening_warnings)
        tallies: dict[Part, list[Tally]] = {group.part: [] for group in plan.groups}
        for number, tally in sorted(by_cohort.items()):
            tallies[plan.cohort_order[number][1].part].append(tally)
        if complete:
            warnings += _hearing_warnings(plan, tallies)
            if records < plan.records:
                warnings.append(_shortfall(plan, tallies, records))
        promise = asdict(Promise.of(plan))
        promise["private"] &= self.is_batch_invariant
        return Receipt(
            **promise,
            insecure_noise_seed=plan.settings.privacy.insecure_noise_seed is not None,
            batch_invariant=self.is_batch_invariant,
            spent=Amount.of(spent),
            groups=[_outcome(plan, group, tallies) for group in plan.groups],
            heard=_heard(plan, plan.groups, tallies),
            records=records,
            teachers_records=sum(each.records for each in by_cohort.values()),
            voted_tokens=sum(each.tokens for each in by_cohort.values()),
            forced_tokens=sum(each.forced for each in by_cohort.values()),
            complete=complete,
            synthetic_sha256=sha256,
            adapter_sha256=dict(self.adapter_files),
            generation=self._generation(),
            warnings=warnings,
            dataset=self.dataset,
            parents=list(self.parents),
        )

    def _generation(self) -> Generation:
        settings, model = self.plan.settings, self.model
        prompt, sampling, aggregation = settings.prompt, settings.sampling, settings.aggregation
        is_embedded = settings.data.clusters or any(s.name == "anchors" for s in self.plan.stages)
        trained = model.prompts.values() if self.plan.training else ()
        prompts = [model.vocabulary.decode(builder.public) for builder in trained]
        return Generation(
            model=str(model.name),
            backend=model.backend_name,
            access=settings.engine.access,
            dtype=model.backend.dtype,
            describe=prompt.describe,
            template="custom" if prompt.template else "default",
            hide_labels=prompt.hide_labels,
            temperature=sampling.temperature,
            guidance=sampling.guidance,
            min_p=sampling.min_p,
            novelty=sampling.novelty,
            looks=aggregation.looks,
            max_tokens=settings.size.max_tokens,
            retries=aggregation.retries,
            fallback=aggregation.fallback,
            seed=self.seed,
            embedder=settings.engine.embedder if is_embedded or self.plan.student else None,
            revision=model.revision,
            student_model=self.student_model,
            text_column=settings.data.text_column,
            label_column=settings.data.label_column,
            multiline=settings.shape.multiline,
            schema=settings.shape.schema,
            columns=list(settings.shape.columns or ()) or None,
            chat=settings.shape.chat,
            prompts=prompts or None,
            started_from=self.started_from,
        )


def opening_warnings(plan: Plan, is_batch_invariant: bool) -> list[str]:
    """Those that are known before the first token."""
    warnings, aggregation = list(plan.warnings), plan.settings.aggregation
    if not is_built_in(aggregation.aggregator):
        warnings.append(claim_warning(aggregation.name))
    if plan.settings.privacy.is_private and not is_batch_invariant:
        warnings.append(
            "the engine is not batch-invariant: through rounding, one record can move other "
            "teachers' answers, and ε does not cover that; docs/backends.md lists those that are"
        )
    if plan.settings.privacy.is_private and plan.budget.epsilon > WEAK_EPSILON:
        warnings.append(
            f"ε = {plan.budget.epsilon:g} is weak: it rules out almost no attack; "
            "1 is strong, and 8 a common limit"
        )
    return warnings


def _outcome(plan: Plan, group: Group, tallies: Tallies) -> GroupOutcome:
    return GroupOutcome(
        **asdict(PlannedGroup.of(group)),
        attempts=[tally.attempts for tally in tallies[group.part]],
        yields=[tally.yields for tally in tallies[group.part]],
        heard=_heard(plan, [group], tallies),
    )


def _heard(plan: Plan, groups: Sequence[Group], tallies: Tallies) -> float | None:
    """Where a token is no evidence, all of a group's count if the noisy count shows teachers."""
    own = [(group, tally) for group in groups for tally in tallies[group.part]]
    if plan.training:
        return None
    if plan.settings.aggregation.aggregator.reports_heard:
        heard = sum(tally.heard for _, tally in own)
    elif (sigma := plan.size_noise) is not None:
        shown = (t for g, t in own if g.mechanism and g.size > COUNT_MARGIN * sigma)
        heard = sum(tally.tokens for tally in shown)
    else:
        return None
    return round(heard / max(1, sum(tally.tokens for _, tally in own)), 3)


def _hearing_warnings(plan: Plan, tallies: Tallies) -> list[str]:
    warnings = []
    for label, groups in plan.groups_by_label.items():
        heard = _heard(plan, groups, tallies)
        if heard is None or not any(group.records for group in groups):
            continue
        where = "" if label is None else f" for {label!r}"
        if heard >= _NOTHING_HEARD and not any(
            t.not_public for g in groups for t in tallies[g.part]
        ):
            # Empty pooled teachers are heard loudly, but only ever repeat the public vote.
            warnings.append(
                f"the teachers never differed from the public prompt{where}, "
                "so the text shows nothing of the data"
            )
        elif heard < _NOTHING_HEARD:
            warnings.append(
                f"no data was heard{where}: the text is what the public prompt writes by itself"
            )
        elif heard < _LITTLE_HEARD:
            warnings.append(
                f"little data was heard{where} ({heard:.0%} of tokens); "
                "labels or --clusters, more teachers or a lower --temperature help them to agree"
            )
    return warnings


def _shortfall(plan: Plan, tallies: Tallies, records: int) -> str:
    ran_out = any(tally.ran_out for group in tallies.values() for tally in group)
    cause = "the budget ran out" if ran_out else "too many were dropped or blank"
    if any(tally.lost_block for group in tallies.values() for tally in group):
        cause = "a cohort's prepaid block of hits ends when the run is interrupted"
    if plan.student:
        cause = "too many of the student's were repeats or were dropped"
    return f"wrote {records} of {plan.records} records: {cause}"
