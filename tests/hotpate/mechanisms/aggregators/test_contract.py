"""What every private aggregator must do. One that is added to the registry is tested here."""

import itertools
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from outside import NoisyTop

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.accounting.errors import BudgetExhausted
from hotpate.accounting.ledger import Ledger
from hotpate.config.settings import Settings
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.mechanisms.noise import Noise
from hotpate.mechanisms.protocol import BuiltIn, Step
from hotpate.mechanisms.registry import name_of, parameters_of
from hotpate.teachers.backends.reductions import Histogram, ScoreSum, Vote

TEACHERS, CLASSES = 4000, 6
KINDS = [*(kind for kind in AGGREGATORS.values() if kind.is_private), NoisyTop]
ROOMY = Budget.of(1e4, 1e-2, 5e-3)


class Spy(Noise):
    """Notes what had been charged at each draw."""

    def __init__(self, account):
        super().__init__(0)
        self.account, self.spent = account, []

    def key(self):
        self.spent.append(self.account.spent())
        return super().key()


class Refusing:
    def charge(self, cost, leaving_room_for=None):
        raise BudgetExhausted


def answer(session, one=0, two=0):
    """When so many teachers want token 1, and so many token 2."""
    votes, zeros = Histogram.of(np.repeat([1, 2], [one, two]), CLASSES), np.zeros(CLASSES)
    step = Step(vote=Vote(1, zeros), log_public=zeros)
    if isinstance(asked := session.request(step), Vote):
        return session.release(votes, step)
    return session.release(ScoreSum(asked.clip * (2 * votes.counts - one - two), asked.clip), step)


def close_calls():
    """From a tie to all teachers for one token, over and over."""
    for lead in itertools.cycle(np.linspace(TEACHERS / 2, TEACHERS, 40).astype(int)):
        yield lead, TEACHERS - lead


@pytest.fixture(params=KINDS, ids=name_of)
def kind(request):
    return request.param


@pytest.fixture(params=["solo", "pooled"])
def settings(request, kind):
    limit = {"max_attempts": 300} if "max_attempts" in kind.options else {}
    return Settings.of(epsilon=4, aggregator=kind, layout=request.param, **limit)


@pytest.fixture
def mechanism(settings):
    return settings.aggregation.calibrate(TEACHERS, settings.budget().cap, CLASSES)


@pytest.fixture
def account(settings):
    """A built-in one gets room to spare, since it must keep to its cap by itself."""
    budget = settings.budget() if settings.aggregation.aggregator is NoisyTop else ROOMY
    return Ledger.create(budget).start_run(budget, "record").cohort_account(0)


def spend(session, most=2000):
    answers = []
    with suppress(BudgetExhausted):
        for counts in itertools.islice(close_calls(), most):
            answers.append(answer(session, *counts))
    return answers


def test_its_parameters_survive_the_receipt(kind, mechanism):
    assert kind(**parameters_of(mechanism)) == mechanism
    assert mechanism.summary()


def test_more_teachers_or_more_budget_buy_no_fewer_tokens(settings):
    def tokens(teachers, epsilon):
        usual = settings.but(epsilon=epsilon, max_attempts=None)
        return usual.aggregation.calibrate(teachers, usual.budget().cap).tokens

    assert 0 == tokens(1, 1) <= tokens(3000, 1) <= tokens(3000, 4) <= tokens(9000, 4) > 0


def test_it_requests_the_reduction_that_it_declares(kind, mechanism, account):
    step = Step(vote=Vote(1, np.zeros(CLASSES)), log_public=np.zeros(CLASSES))
    assert isinstance(mechanism.open(account, Noise(0)).request(step), kind.reduction)
    assert account.spent() == Cost()


def test_a_unanimous_vote_is_released_with_a_signal(mechanism, account):
    found = answer(mechanism.open(account, Noise(0)), two=TEACHERS)
    assert found == (2, mechanism.reports_heard, 1)


def assert_charges_before_any_noise(mechanism, account):
    spend(mechanism.open(account, noise := Spy(account)), most=3)
    assert noise.spent[0].rho > 0
    assert noise.spent[-1] == account.spent()
    with pytest.raises(BudgetExhausted):
        answer(mechanism.open(Refusing(), noise := Spy(account)), two=TEACHERS)
    assert noise.spent == []


def test_it_charges_before_it_draws_any_noise(mechanism, account):
    assert_charges_before_any_noise(mechanism, account)


def test_that_check_fails_for_one_that_charges_afterwards(mechanism, account):
    class Late:
        def open(self, account, noise):
            owed = []
            session = mechanism.open(SimpleNamespace(charge=lambda c, **_: owed.append(c)), noise)

            def release(*arguments):
                found = session.release(*arguments)
                while owed:
                    account.charge(owed.pop())
                return found

            return SimpleNamespace(request=session.request, release=release)

    with pytest.raises(AssertionError):
        assert_charges_before_any_noise(Late(), account)


def test_it_stops_within_its_cap_and_stays_stopped(settings, mechanism, account):
    session = mechanism.open(account, Noise(0))
    answers = spend(session)
    assert 0 < len(answers) <= min(1999, mechanism.attempt_limit)
    assert account.spent().within(settings.budget().cap)
    assert spend(session) == []
    if isinstance(mechanism, BuiltIn):
        yields = sum(answer.token is not None for answer in answers)
        least, spent = mechanism.least_cost(len(answers), yields), account.spent()
        assert least.rho <= spent.rho * (1 + 1e-12) <= mechanism.cost.rho * (1 + 1e-9)
        assert mechanism.cost.within(settings.budget().cap)


def test_a_resumed_cohort_keeps_to_one_cap(settings, mechanism, account):
    made = len(spend(mechanism.open(account, Noise(0)), most=20))
    spend(mechanism.rest(account.spent(), made).open(account, Noise(1)))
    assert account.spent().within(settings.budget().cap)
