"""The loop on a table of logits. A teacher's prompt is the text that it wants to write."""

import math
import weakref

import numpy as np
from table_backend import WORDS, table_model

from hotpate.accounting.errors import BudgetExhausted
from hotpate.config.settings import Settings
from hotpate.decoding.blocks import Block, Blocks
from hotpate.decoding.cohort import Cohort
from hotpate.decoding.formats import Line
from hotpate.decoding.loop import write_records
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import FAILED, Answer, Session
from hotpate.teachers.backends.protocol import Capacity
from hotpate.teachers.backends.reductions import ClippedSum


class Plurality(Session):
    """Exact, with `attempts` to spend, of which the first `failures` fail."""

    def __init__(self, attempts=math.inf, failures=0):
        self.attempts, self.failures = attempts, failures

    def release(self, result, step):
        if self.attempts < 1:
            raise BudgetExhausted
        self.attempts, self.failures = self.attempts - 1, self.failures - 1
        return FAILED if self.failures >= 0 else Answer(result.counts.argmax(), heard=True)


def cohort(text, quota, number=0, label=None, session=None, **plan):
    blocks = Blocks(lambda: Block([text] * 3, session or Plurality()))
    return Cohort(number=number, label=label, quota=quota, public=["????"], blocks=blocks, **plan)


def written(cohorts, model=None, **options):
    settings = Settings.of(**{"epsilon": 1, "guidance": 1, "max_tokens": 4, **options})
    records = write_records(iter(cohorts), model or table_model(), settings, seed=0, noise=Noise())
    return [record.text for record in records]


def test_a_record_ends_at_its_line_break_or_at_the_cap():
    assert written([cohort("ab", 1), cohort("abcdabcd", 1, number=1)]) == ["ab", "abcd"]


def test_records_that_advance_together_each_get_fresh_randomness():
    model = table_model()
    cohorts = [
        cohort("abc", quota, n, session=Plurality(failures=2)) for n, quota in enumerate((4, 3))
    ]
    assert len(written(cohorts, model, novelty=0)) == 7
    requests = [request for call in model.backend.calls for request in call]
    first_five = model.backend.calls[0][:5]
    assert [request.draft[0].cohort.number for request in first_five] == [0, 0, 0, 0, 1]
    gumbels = {request.reduction.bias[1] for request in requests}
    assert len(gumbels) == len(requests) == sum(cohort.tally.attempts for cohort in cohorts)


def test_cohorts_that_write_one_record_at_a_time_all_go_on():
    cohorts = [cohort("abcd", 2, number, planned_tokens=4) for number in range(2)]
    assert len(written(cohorts)) == 4


def test_the_public_seed_fixes_coordinated_votes_and_not_independent_ones():
    def texts(sampler):
        return written([cohort("?" * 30, 1)], sampler=sampler, max_tokens=30)

    assert texts("coordinated") == texts("coordinated")
    assert texts("independent") != texts("independent")


def test_repeats_that_were_set_aside_are_released_if_the_budget_runs_out():
    # It plans for 100 tokens and gets 4, as when failed attempts outrun the plan.
    short = cohort("a", 4, session=Plurality(attempts=4), planned_tokens=100)
    assert written([short], novelty=1e-9, max_tokens=1) == ["a"] * 4
    assert short.tally.ran_out


def test_the_typical_length_starts_at_the_cap_and_follows_every_label_s_finished_records():
    lengths = []

    class Watching(Plurality):
        def release(self, result, step):
            lengths.append(step.typical_tokens)
            return super().release(result, step)

    model = table_model()
    model.backend.capacity = Capacity(rows=1, records=1, cohorts=1)
    cohorts = [cohort("a", 1, number, str(number), Watching()) for number in range(3)]
    assert written(cohorts, model, max_tokens=32) == ["a"] * 3
    assert lengths == [32, 32, 12, 12, 8, 8]


def test_a_label_of_short_records_does_not_use_up_one_of_long_records():
    class Lavish(Plurality):
        def release(self, result, step):
            answer, extra = super().release(result, step), min(step.spare_attempts, self.attempts)
            self.attempts -= extra
            return answer._replace(attempts=1 + extra)

    cohorts = [
        cohort(text, 4, number, text, Lavish(attempts=4 * 32 + 20), planned_tokens=4 * 32 + 20)
        for number, text in enumerate(["a", "b" * 29])
    ]
    one_by_one = table_model(capacity=Capacity(rows=100, records=8, cohorts=1))
    assert len(written(cohorts, one_by_one, max_tokens=32, novelty=0)) == 8
    assert all(cohort.tally.further_looks for cohort in cohorts)


def test_a_finished_cohort_is_let_go_before_the_next_is_loaded():
    loaded = []

    def cohorts():
        for number in range(3):
            model.backend.calls.clear()
            assert not any(reference() for reference in loaded)
            yield noted(cohort("ab", 2, number))

    def noted(each):
        loaded.append(weakref.ref(each))
        return each

    model = table_model(capacity=Capacity(rows=100, cohorts=1))
    assert len(written(cohorts(), model, novelty=0)) == 6


def test_a_format_s_forced_tokens_take_no_vote_and_no_budget():
    class Braced(Line):
        def forced(self, prefix):
            return {0: [WORDS.index("{")], 3: [WORDS.index("}")]}.get(len(prefix), [])

        def has_ended(self, tokens):
            return len(tokens) == 4

    two_steps = cohort("?cd", 1, session=Plurality(attempts=2))
    assert written([two_steps], table_model(Braced), max_tokens=9) == ["{cd}"]
    assert (two_steps.tally.attempts, two_steps.tally.forced) == (2, 2)


def test_a_session_gets_the_reduction_that_it_requests():
    class Mean(Session):
        def request(self, step):
            return ClippedSum(1, step.log_public, 1, clip=0.5)

        def release(self, result, step):
            assert np.abs(result.total).max() == 3 * 0.5
            return Answer((step.log_public + result.total + step.mask).argmax(), heard=True)

    assert written([cohort("dab", 1, session=Mean())], max_tokens=3) == ["dab"]


def sampled(texts, attempts, quota):
    """Each block's teachers want one of the `texts`, and its session knows no limit but its own."""
    drawn, waiting = [], iter(texts)

    def draw():
        drawn.append(Block([next(waiting)] * 3, Plurality(attempts), attempts))
        return drawn[-1]

    plan = {"quota": quota, "planned_tokens": attempts * len(texts)}
    return Cohort(
        number=0, label=None, public=["????"], blocks=Blocks(draw, len(texts)), **plan
    ), drawn


def test_a_record_goes_on_in_the_next_block_and_a_block_serves_the_next_record():
    model = table_model(capacity=Capacity(rows=1, records=1))
    writer, drawn = sampled(["aaaa", "bbbb", "cccc", "dddd"], attempts=3, quota=2)
    assert written([writer], model, novelty=0) == ["aaab", "bbcc"]
    assert [block.attempts_left for block in drawn] == [0, 0, 1]
    assert sum(map(len, model.backend.calls)) == 8


def test_records_under_way_have_a_block_each_until_the_last_are_shared():
    model = table_model()
    writer, drawn = sampled(["aaaa", "bbbb"], attempts=6, quota=3)
    assert len(written([writer], model, novelty=0, looks=1)) == 3
    first, second, third = (request.teachers for request in model.backend.calls[0])
    assert first is not second
    assert third in (first, second)
    assert [block.session.attempts for block in drawn] == [0, 0]


def test_spare_budget_is_spread_so_that_a_block_outlasts_a_record():
    class Watching(Plurality):
        def release(self, result, step):
            expected.append(step.expected_tokens)
            return super().release(result, step)

    expected, blocks = [], Blocks(lambda: Block(["abcd"] * 3, Watching(), attempts=12), 100)
    rich = Cohort(
        number=0, label=None, quota=1, planned_tokens=1200, public=["????"], blocks=blocks
    )
    assert written([rich]) == ["abcd"]
    assert expected[0] == 1.5 * 4
