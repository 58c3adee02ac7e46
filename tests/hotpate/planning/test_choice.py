import pytest

from hotpate.config.settings import Settings
from hotpate.planning.choice import choose_aggregator, choose_plan
from hotpate.planning.plan import Measured
from hotpate.planning.planner import CohortPlanner


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"clip": 4}, "blend"),
        ({"sigma": 4, "teachers": 50}, "guided"),
        ({"sampler": "independent"}, "guided"),
        ({"min_p": 0}, "guided"),
        ({"individual_charging": True}, "sparse"),
        ({"url": ["http://localhost:8000"], "access": "samples"}, "guided"),
        ({"records": 1000, "aggregator": "auto"}, "guided"),
    ],
)
def test_options_settle_it_before_any_look_at_the_data(given, name):
    choice = choose_aggregator(given)
    assert (choice.options["aggregator"], choice.is_open) == (name, False)
    assert choice.reason.startswith(f"Chose --aggregator {name}, since ")


def test_a_named_aggregator_is_left_alone():
    assert choose_aggregator({"aggregator": "argmax"}) == ({"aggregator": "argmax"}, None, False)


@pytest.mark.parametrize(
    ("sizes", "name"),
    [([180, 180, 180], "blend"), ([250, 250, 180], "blend"), ([250, 250, 250], "guided")],
)
def test_texts_that_are_alike_get_votes_unless_that_would_lose_a_label(sizes, name):
    def plan(aggregator):
        labels = {"label_column": "label", "labels": list("abcd"[: len(sizes)])}
        sizing = {"epsilon": 1, "max_tokens": 32, "num_records": 12}
        settings = Settings.of(aggregator=aggregator, **labels, **sizing)
        return CohortPlanner(settings, settings.budget(), Measured()).plan(sizes)

    chosen, _ = choose_plan(plan("guided"), plan("blend"), overlap=sum(sizes))
    assert chosen.settings.aggregation.name == name
