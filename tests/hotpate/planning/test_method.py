import numpy as np
import pytest
from planning import after_the_count

import hotpate
from hotpate.config.settings import Settings
from hotpate.planning.lengths import BINS, Lengths
from hotpate.planning.method import OpenChoices, RunPlanner


def lengths(by_bin, sigma=3):
    return Lengths([[by_bin.get(edge, 0) for edge in BINS]], sigma)


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"num_records": 20}, "teachers"),
        ({}, "teachers"),
        ({"num_records": 5000}, "student"),
        ({"num_records": 1000, "epsilon": 8}, "student"),  # affordable, but slow
        ({"num_records": 1000, "epsilon": 8, "device": "cuda"}, "teachers"),
        ({"num_records": 5000, "teachers": 1000}, "teachers"),
        ({"num_records": 20, "seeds": 4}, "student"),
    ],
)
def test_auto_takes_a_student_only_where_teachers_fall_short_or_take_too_long(options, method):
    assert hotpate.plan(**{"records": 20_000, "epsilon": 1, **options})["method"] == method


def test_a_plan_shows_each_stage_and_they_fit_in_the_budget():
    plan = hotpate.plan(records=20_000, epsilon=1, num_records=5000)
    assert [each["stage"] for each in plan["forecast"]] == ["teachers", "student", "selection"]
    teachers, student, selection = plan["forecast"]
    assert teachers["records"] + selection["records"] == plan["records_planned"] == 5000
    assert (student["epsilon"], plan["shortfall"]) == (0, None)
    assert 0.3 < sum(stage["rho"] for stage in plan["stages"]) / plan["budget"]["rho"] <= 1
    assert all(each["seconds"] > 0 and each["gigabytes"] > 0 for each in plan["forecast"])


def test_the_cures_for_a_shortfall_work():
    asked = {"records": 2000, "epsilon": 1, "num_records": 200, "method": "teachers"}
    cure = hotpate.plan(**asked)["shortfall"]
    records = int(cure.partition("about ")[2].split()[0].replace(",", ""))
    epsilon = float(cure.partition("ε = ")[2].partition(",")[0])
    for change in ({"method": "student"}, {"records": records}, {"epsilon": epsilon}):
        assert hotpate.plan(**asked | change)["shortfall"] is None


def test_a_plan_for_a_host_counts_requests_and_says_who_sees_the_data():
    plan = hotpate.plan(records=500, teachers=500, epsilon=8, num_records=2, access="top-k")
    assert plan["traffic"]["requests"] == 501 * 2 * 64
    assert "sees your private records" in repr(plan)


@pytest.mark.parametrize(
    ("by_bin", "epsilon", "cap"),
    [
        ({12: 900, 1000: 5}, 8, 32),
        ({48: 500, 128: 400, 512: 60}, 8, 128),
        ({1000: 900}, 8, 600),  # the model's limit
        ({768: 300}, 1, 96),  # the budget's
    ],
)
def test_the_cap_suits_the_data_as_far_as_the_model_and_the_budget_allow(by_bin, epsilon, cap):
    settings = Settings.of(epsilon=epsilon, aggregator="blend")
    budget, units = settings.budget(), [sum(by_bin.values())]
    plan = RunPlanner(
        budget, after_the_count(budget), units, lengths(by_bin), OpenChoices(longest_cap=600)
    ).plan(settings)
    assert (plan.settings.size.max_tokens, plan.refusal) == (cap, None)


def test_lengths_are_drawn_from_the_bins_that_stand_out_from_the_noise():
    drawn = lengths({8: 300, 64: 100, 512: 8}).draw(0, 60, 2000, np.random.default_rng(0))
    assert set(drawn) == {*range(5, 9), *range(49, 61)}
    assert np.mean(np.array(drawn) <= 8) == pytest.approx(0.75, abs=0.03)
    assert not lengths({8: 5}).are_known


def labelled_plan(units, lengths=None, may_train=False, **options):
    settings = Settings.of(labels=[*"abc"], label_column="label", aggregator="blend", **options)
    budget = settings.budget()
    sizes = RunPlanner(
        budget, after_the_count(budget), units, lengths, OpenChoices(False, may_train, 1, 1000)
    )
    return sizes.plan(settings)


def test_a_rare_label_does_not_shorten_the_others_records():
    long = Lengths(lengths({256: 5000}).counts * 3, 3)
    plan = labelled_plan([5000, 5000, 50], long, epsilon=4, multiline=True)
    assert "('c')" in plan.refusal
    assert "a lower --max-tokens" in plan.refusal


def test_auto_trains_where_only_teachers_would_lose_a_label():
    options = {"epsilon": 1, "num_records": 5000}
    assert labelled_plan([50_000, 50_000, 150], **options).refusal
    plan = labelled_plan([50_000, 50_000, 150], may_train=True, **options)
    assert (plan.method, plan.refusal, all(plan.student.records)) == ("finetune", None, True)
