"""From private units to a public plan, by the charges that all cohorts share."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from .accounting.budget import Budget
from .accounting.ledger import Run
from .clustering import Clustering
from .counting import Counter
from .noise import Noise
from .planning import Plan, Planner, declared_plan, expected_counter
from .reading import Units
from .run_state import RunState
from .settings import Settings
from .teachers.backends.base import Floats

Embed = Callable[[Sequence[str]], Floats]


def refuse_if_hopeless(settings: Settings, budget: Budget) -> None:
    """As far as public values show, and before anything is spent."""
    if settings.records is not None:
        declared_plan(settings, budget).feasible()
    else:
        Planner(settings, budget, expected_counter(settings, budget)).require_feasible_teachers()


def clustered(
    units: Units, settings: Settings, embed: Embed, state: RunState, run: Run, noise: Noise
) -> Units:
    """A resumed run keeps each unit in place, since rounding could move it to another cohort."""
    ordered = sorted(units[None], key=lambda unit: (unit.identity, unit.texts))
    if "clusters" not in state:
        vectors = embed([" ".join(unit.texts) for unit in ordered])
        clustering, account = Clustering.within(run.budget), run.shared_account()
        places = clustering.assign(vectors, len(settings.groups), account, noise)
        state.update(clusters=places.tolist())
    result: Units = {name: [] for name in settings.groups}
    for unit, place in zip(ordered, state["clusters"], strict=True):
        result[settings.groups[place]].append(unit)
    return result


def counted_plan(settings: Settings, units: Units, run: Run, noise: Noise) -> Plan:
    if settings.records is not None:
        return declared_plan(settings, run.budget)
    account = run.shared_account()
    earlier = account.spent().rho if run.budget.is_finite else 0.0
    counter = replace(Counter.within(run.budget), earlier_rho=earlier)
    sizes = counter.release([len(each) for each in units.values()], account, noise)
    return Planner(settings, run.budget, counter).plan(sizes)
