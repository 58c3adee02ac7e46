"""The generation loop. Private values enter at `teachers` and end at `aggregate`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .accounting.ledger import BudgetExhausted
from .aggregators.base import Aggregate, Ballot
from .noise import Noise
from .samplers import poll, shared_gumbel
from .settings import Settings
from .teachers.backends.base import Ensemble, Tokens
from .teachers.prompts import Vocabulary

_TRIES_PER_RECORD = 10  # ends a cohort that drops every record and has no budget to run out of


@dataclass
class Tally:
    """What a cohort did. It follows from the aggregator's answers, so it may be released."""

    attempts: int = 0
    tokens: int = 0  # asked for, with all their retries
    heard: int = 0
    not_public: int = 0  # answers that differ from the public vote
    ran_out: bool = False


@dataclass(frozen=True)
class CohortWriter:
    settings: Settings
    vocabulary: Vocabulary
    public: Ensemble  # never batched with teachers, whose number could alter its rounding
    teachers: Ensemble
    aggregate: Aggregate
    noise: Noise
    seed: int
    cohort: int
    tally: Tally
    on_attempt: Callable[[], None]

    def records(self, quota: int) -> Iterator[str]:
        """Up to `quota` texts. One that the budget cannot finish is lost."""
        written = 0
        try:
            for _ in range(quota * _TRIES_PER_RECORD):
                if written < quota and (text := self._record()):
                    written += 1
                    yield text
        except BudgetExhausted:
            self.tally.ran_out = True

    def _record(self) -> str | None:
        tokens: list[int] = []
        while len(tokens) < self.settings.max_tokens:
            if (token := self._next_token(tokens)) is None:
                return None
            tokens.append(token)
            if self.vocabulary.ends[token]:
                break
        return self.vocabulary.text(tokens)

    def _next_token(self, prefix: Tokens) -> int | None:
        settings, tally, size = self.settings, self.tally, self.vocabulary.size
        mask = self.vocabulary.mask(prefix)
        log_public = self.public.log_probabilities(prefix, 1 / settings.temperature)[0]
        # A teacher votes on public + guidance · (teacher − public), in log-probabilities.
        scale = settings.guidance / settings.temperature
        bias = (1 - settings.guidance) * log_public + mask
        tally.tokens += 1
        for _ in range(1 + settings.retries):
            gumbel = shared_gumbel(self.seed, self.cohort, tally.attempts, size)
            public_scores = log_public + mask + gumbel
            public_vote = int(public_scores.argmax())

            votes = poll(settings.sampler, self.teachers, prefix, scale, bias, gumbel, self.noise)
            answer = self.aggregate(Ballot.of(votes, size, public_scores))

            tally.attempts += 1
            tally.heard += answer.heard
            tally.not_public += answer.token not in (None, public_vote)
            self.on_attempt()
            if answer.token is not None:
                return answer.token
        return public_vote if settings.fallback == "public" else None
