"""The generation loop. Private values enter at `Cohort.teachers` and end at `Cohort.aggregate`.

Several records advance in lock-step, so that an engine stays full. Which start, and when, follows
from the plan and from released tokens, and never from a clock or from a cohort's true size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .accounting.ledger import BudgetExhausted
from .aggregators.base import Aggregate, Ballot, Leeway
from .noise import Noise
from .novelty import Novelty
from .pacing import Outlook, Pace
from .prior import Prior
from .samplers import shared_gumbel
from .settings import Settings
from .teachers.backends.base import Backend, Floats, Query, Tokens, plausible, reach
from .teachers.prompts import Vocabulary

_STEPS_TO_FILL = 8
_TRIES_WITH_REPEATS = 2  # for each record, after which a repeat is released
_TRIES_PER_RECORD = 10  # ends a cohort that drops every record and has no budget to run out of


@dataclass
class Tally:
    """What a cohort did. It follows from the aggregator's answers, so it may be released."""

    records: int = 0
    started: int = 0
    attempts: int = 0
    yields: int = 0
    tokens: int = 0
    further_looks: int = 0
    heard: int = 0
    not_public: int = 0  # answers that differ from the public vote
    ran_out: bool = False
    lost_block: bool = False

    @property
    def used(self) -> int:
        """Of the tokens that the plan expects."""
        return self.tokens + self.further_looks

    @property
    def shows_teachers(self) -> bool:
        """An empty cohort is heard at under 6% of its tokens, so under 1% of them ever pass."""
        return self.heard >= max(3, self.tokens / 2)


@dataclass(frozen=True, eq=False)
class Cohort:
    number: int
    label: str | None
    quota: int
    planned_teachers: int
    planned_tokens: float
    public: Any  # the public prompt, as the backend holds it
    teachers: Any = field(repr=False)
    aggregate: Aggregate
    tally: Tally
    repeats: list[str] = field(default_factory=list)  # set aside, in case the budget runs out

    @property
    def tokens_left(self) -> float:
        return self.planned_tokens - self.tally.used

    def released(self, text: str) -> tuple[str, str | None, int]:
        self.tally.records += 1
        return text, self.label, self.number


@dataclass(eq=False)
class Draft:
    cohort: Cohort
    tokens: list[int] = field(default_factory=list)
    failures: int = 0
    log_public: Floats = field(init=False)
    is_over: bool = False


@dataclass
class Writer:
    settings: Settings
    backend: Backend
    vocabulary: Vocabulary
    noise: Noise
    seed: int
    on_step: Callable[[], None]

    def __post_init__(self) -> None:
        self._paces: dict[str | None, Pace] = defaultdict(
            lambda: Pace(self.settings.max_tokens, self.settings.looks_again)
        )
        self._novelty = Novelty(self.settings.novelty)
        self._prior = Prior()

    def recall(self, label: str | None, text: str, tokens: Tokens) -> None:
        """A record that is already out, for later ones to differ from."""
        self._novelty.is_repeat(label, text)
        for length, token in enumerate(tokens):
            self._novelty.note(label, tokens[:length], token)

    def records(self, cohorts: Iterator[Cohort]) -> Iterator[tuple[str, str | None, int]]:
        """Texts with their labels and cohorts. A record that the budget cannot finish is lost."""
        at_work: list[Cohort] = []
        drafts: list[Draft] = []
        while self._fill(drafts, at_work, cohorts):
            self._step(drafts)
            yield from self._finished(drafts)
            self.on_step()

    def _finished(self, drafts: list[Draft]) -> Iterator[tuple[str, str | None, int]]:
        for draft in drafts:
            if draft.is_over and (text := self.vocabulary.text(draft.tokens)):
                cohort = draft.cohort
                self._paces[cohort.label].note(len(draft.tokens))
                if self._novelty.is_repeat(cohort.label, text) and self._can_redo(cohort):
                    cohort.repeats.append(text)
                else:
                    yield cohort.released(text)
        for cohort in (draft.cohort for draft in drafts if draft.cohort.tally.ran_out):
            while cohort.repeats and cohort.tally.records < cohort.quota:
                yield cohort.released(cohort.repeats.pop())
        drafts[:] = [d for d in drafts if not (d.is_over or d.cohort.tally.ran_out)]

    def _can_redo(self, cohort: Cohort) -> bool:
        tally, missing = cohort.tally, cohort.quota - cohort.tally.records
        is_affordable = cohort.tokens_left >= missing * self.settings.max_tokens
        return is_affordable and tally.started < _TRIES_WITH_REPEATS * cohort.quota

    def _step(self, drafts: list[Draft]) -> None:
        """One attempt at the next token of each draft."""
        self._ask_public([draft for draft in drafts if not draft.failures])
        queries, priors = zip(*(self._query(drafts, draft) for draft in drafts), strict=True)
        for draft, votes, prior in zip(drafts, self.backend.votes(queries), priors, strict=True):
            tally = draft.cohort.tally
            leeway = Leeway(self._spare(draft.cohort, drafts), tally.shows_teachers)
            ballot = Ballot.of(votes, self.vocabulary.size, prior, leeway)
            try:
                answer = draft.cohort.aggregate(ballot)
            except BudgetExhausted:
                tally.ran_out = True
                continue
            tally.attempts += answer.attempts
            tally.further_looks += answer.attempts - 1
            tally.yields += answer.token is not None
            tally.heard += answer.heard
            if answer.heard and answer.token is not None and not self.vocabulary.ends[answer.token]:
                self._prior.note(draft.cohort.label, answer.token, draft.log_public)
            self._extend(draft, answer.token, public_vote=int(prior.argmax()))

    def _ask_public(self, drafts: list[Draft]) -> None:
        """The public prompt has a call of its own, so that no teacher can alter its rounding."""
        prompts = [(draft.cohort.public, draft.tokens) for draft in drafts]
        rows = self.backend.log_probabilities(prompts, 1 / self.settings.temperature)
        for draft, row in zip(drafts, rows, strict=True):
            draft.log_public = row[0]

    def _spare(self, cohort: Cohort, drafts: list[Draft]) -> int:
        spare = self._paces[cohort.label].spare(self._outlook(cohort, drafts))
        return int(min(spare, self.settings.looks - 1))

    def _outlook(self, cohort: Cohort, drafts: list[Draft]) -> Outlook:
        own = [draft for draft in drafts if draft.cohort is cohort]
        return Outlook(
            cohort.tokens_left,
            under_way=[len(draft.tokens) for draft in own if not draft.is_over],
            waiting=cohort.quota - cohort.tally.records - len(own),
            is_promised=cohort.planned_tokens >= cohort.quota * self.settings.max_tokens,
        )

    def _query(self, drafts: list[Draft], draft: Draft) -> tuple[Query, Any]:
        """What the teachers are asked, and the prior on their vote under the same randomness."""
        settings, cohort = self.settings, draft.cohort
        ahead = sum(other.cohort is cohort for other in drafts[: drafts.index(draft)])
        attempt = cohort.tally.attempts + ahead
        gumbel = shared_gumbel(self.seed, cohort.number, attempt, self.vocabulary.size)
        mask = self._mask(draft)
        # A teacher votes on public + guidance · (teacher − public), in log-probabilities.
        scale = settings.guidance / settings.temperature
        bias = (1 - settings.guidance) * draft.log_public + mask
        if settings.sampler == "coordinated":
            bias, secret = bias + gumbel, None
        else:
            # Given a public seed, one more teacher would shift every later one to another draw.
            secret = self.noise.generator()
        prefix, public = tuple(draft.tokens), draft.log_public
        # A token that novelty pushes down must have others to give way to.
        min_p = settings.min_p * math.exp(-self._novelty.heaviest(cohort.label, prefix) / scale)
        is_plausible = plausible(public, mask, reach(min_p) / settings.temperature)
        return (
            Query(cohort.teachers, prefix, scale, bias, secret, draft, min_p),
            self._prior.scores(cohort.label, prefix, public + mask, gumbel, is_plausible),
        )

    def _mask(self, draft: Draft) -> Floats:
        allowed = self.vocabulary.mask(draft.tokens)
        return self._novelty.penalised(draft.cohort.label, draft.tokens, allowed)

    def _extend(self, draft: Draft, token: int | None, public_vote: int) -> None:
        settings, tally = self.settings, draft.cohort.tally
        if token is None and draft.failures < settings.retries:
            draft.failures += 1
            return
        tally.tokens += 1
        if token is None and settings.fallback == "drop":
            draft.tokens, draft.is_over = [], True
            return
        token = public_vote if token is None else token
        tally.not_public += token != public_vote
        if not self.vocabulary.ends[token]:
            self._novelty.note(draft.cohort.label, draft.tokens, token)
        draft.tokens.append(token)
        draft.failures = 0
        draft.is_over = self.vocabulary.ends[token] or len(draft.tokens) == settings.max_tokens

    def _fill(self, drafts: list[Draft], at_work: list[Cohort], waiting: Iterator[Cohort]) -> bool:
        """Start records until the backend is full, and say whether any is under way."""
        capacity = self.backend.capacity
        # Records that start together cannot be steered away from each other, so they set off apart.
        for _ in range(min(capacity.records - len(drafts), -(-capacity.records // _STEPS_TO_FILL))):
            able = [cohort for cohort in at_work if self._may_start(cohort, drafts)]
            ready = able[0] if able else None
            # Letting go of a finished cohort frees its caches before the next is loaded.
            at_work[:] = [c for c in at_work if c in able or any(d.cohort is c for d in drafts)]
            rows = [draft.cohort.planned_teachers for draft in drafts]
            if rows and sum(rows) + rows[-1] > capacity.rows:
                break
            if ready is None:
                if len(at_work) >= capacity.cohorts or (ready := next(waiting, None)) is None:
                    break
                at_work.append(ready)
            ready.tally.started += 1
            drafts.append(Draft(ready))
        return bool(drafts)

    def _may_start(self, cohort: Cohort, drafts: list[Draft]) -> bool:
        tally, outlook = cohort.tally, self._outlook(cohort, drafts)
        if tally.ran_out or tally.started >= cohort.quota * _TRIES_PER_RECORD:
            return False
        return outlook.waiting > 0 and self._paces[cohort.label].has_room(outlook)
