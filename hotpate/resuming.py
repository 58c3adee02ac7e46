"""What a run notes at its start, and how a resumed one is held to it.

A resumed run takes its settings, prompts and plan from the state, and never works them out again:
were a later version to plan other cohorts, a unit could move to one with its budget unspent.
"""

import hashlib
import json
import secrets
from dataclasses import asdict, astuple
from fractions import Fraction
from typing import Any

from .accounting.budget import Budget
from .accounting.cost import Cost
from .accounting.ledger import Run
from .aggregators import MECHANISMS
from .counting import Counter
from .errors import SettingsError
from .language_model import Templates, templates_by_label
from .planning import Group, Plan
from .reading import Units
from .run_state import RunState
from .settings import Settings, flag
from .teachers.template import Template

# These say where the model runs and how the file is stored, and may change.
_MOVABLE = (
    *("device", "memory_limit", "engine_args", "url", "ranks", "allow_remote_host", "timeout"),
    *("encoding", "sheet"),
)


def _fixed(settings: Settings) -> dict[str, Any]:
    values = {name: value for name, value in asdict(settings).items() if name not in _MOVABLE}
    return dict(json.loads(json.dumps(values)))


def fingerprint(units: Units, key: bytes) -> str:
    """Of the units as read, so a file that was sorted or saved again still matches."""
    digest = hashlib.blake2b(key=key)
    for each in units.values():
        digest.update(json.dumps(sorted((unit.identity, unit.texts) for unit in each)).encode())
    return digest.hexdigest()


def opening_facts(
    settings: Settings,
    given: dict[str, Any],
    templates: Templates,
    budget: Budget,
    has_ledger: bool,
) -> dict[str, Any]:
    return {
        "name": secrets.token_hex(8),
        "seed": secrets.randbits(48) if settings.seed is None else settings.seed,
        "has_ledger": has_ledger,
        "warnings": [],
        "settings": _fixed(settings),
        "given": [name for name, value in given.items() if value is not None],
        "templates": [[label, astuple(template)] for label, template in templates.items()],
        "budget": astuple(budget),
    }


def continued(
    state: RunState, asked: Settings, given: dict[str, Any]
) -> tuple[Settings, Templates, Budget]:
    """The run's own settings. A default that has changed since it began is no change."""
    before, now = state["settings"], _fixed(asked)
    named = {*state["given"], *(name for name, value in given.items() if value is not None)}
    usual = _fixed(Settings(epsilon=asked.epsilon))
    for name in sorted(named - {*_MOVABLE, "template"}):
        if now[name] != before.get(name, usual[name]):
            raise changed(flag(name))
    movable = {name: getattr(asked, name) for name in _MOVABLE}
    settings = Settings(**{**before, **movable, "template": asked.template})
    templates = {label: Template(*parts) for label, parts in state["templates"]}
    if (asked.template or before["template"]) and templates != templates_by_label(settings):
        raise changed("the template")
    epsilon, delta, cap, set_aside = state["budget"]
    return settings, templates, Budget(epsilon, delta, Cost(*cap), set_aside)


def refuse_older_copy(state: RunState, run: Run, receipt: dict[str, Any]) -> None:
    """A state and its own ledger, restored together from a backup, agree with each other."""
    spent = receipt.get("spent", {}).get("rho") or 0
    if spent > run.spent().rho or receipt.get("records", 0) > len(state.lines()):
        raise SettingsError(
            "the receipt shows more than the run's state and ledger do, so they are older copies, "
            "and would spend the budget twice; bring back the latest ones"
        )


def changed(what: str) -> SettingsError:
    return SettingsError(
        f"{what} has changed since this run began; "
        "put it back to resume, or start a new run in another --out"
    )


def plan_facts(plan: Plan) -> dict[str, Any]:
    return {
        "counter": plan.counter and asdict(plan.counter),
        "groups": [{**asdict(group), "shares": str(group.shares)} for group in plan.groups],
        "warnings": plan.warnings,
    }


def stored_plan(facts: dict[str, Any], settings: Settings, budget: Budget) -> Plan:
    kind = MECHANISMS[settings.aggregator]
    groups = tuple(
        Group(
            g["label"],
            g["size"],
            Fraction(g["shares"]),
            g["records"],
            g["mechanism"] and kind(**g["mechanism"]),
        )
        for g in facts["groups"]
    )
    counter = facts["counter"] and Counter(**facts["counter"])
    return Plan(settings, budget, counter, groups, tuple(facts["warnings"]))
