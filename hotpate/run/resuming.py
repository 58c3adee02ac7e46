"""What a run notes at its start, and how a resumed one is held to it.

A resumed run takes its settings, prompts and plan from the state, and never works them out again:
were a later version to plan other cohorts, a unit could move to one with its budget unspent.
"""

import hashlib
import json
import secrets
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

from hotpate.accounting.budget import Budget
from hotpate.accounting.cost import Cost
from hotpate.config.kinds import flag
from hotpate.config.settings import Settings
from hotpate.decoding.model import LanguageModel, Templates, templates_by_label
from hotpate.errors import SettingsError
from hotpate.mechanisms.aggregators import AGGREGATORS
from hotpate.run.facts import Facts
from hotpate.run.reading import PARTITION, Units
from hotpate.teachers.prompts.template import Template

# These say where the model runs and how the file is stored, and may change.
_MOVABLE = (
    *("device", "memory_limit", "engine_args", "url", "ranks", "allow_remote_host", "timeout"),
    *("encoding", "sheet", "no_header", "skip_rows", "no_quotes"),
    *("student_model", "student_url", "student_tokenizer", "api_key_variable"),
    *("processes", "public_text", "unit", "allow_batch_effects"),
)


def _fixed(settings: Settings) -> dict[str, Any]:
    values = {name: value for name, value in settings.flat().items() if name not in _MOVABLE}
    return dict(json.loads(json.dumps(values | {"aggregator": settings.aggregation.name})))


def fingerprint(units: Units, key: bytes) -> str:
    """Of the units as read, so a file that was sorted or saved again still matches."""
    digest = hashlib.blake2b(key=key)
    for each in units.values():
        digest.update(json.dumps(sorted((unit.identity, unit.texts) for unit in each)).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Terms:
    """What a run is held to from its start."""

    settings: Settings
    templates: Templates
    budget: Budget

    def opening_facts(
        self,
        given: dict[str, Any],
        *,
        has_ledger: bool,
        default_ledger: str | None,
        key: bytes,
        data: str | None,
        model: LanguageModel,
    ) -> Facts:
        seed = self.settings.sampling.seed
        return Facts(
            name=secrets.token_hex(8),
            seed=secrets.randbits(48) if seed is None else seed,
            has_ledger=has_ledger,
            warnings=[],
            settings=_fixed(self.settings),
            given=[name for name, value in given.items() if value is not None],
            templates=self._stored_templates,
            budget=astuple(self.budget),
            key=key.hex(),
            data=data,
            model=str(model.name),
            is_int8=model.backend.dtype == "int8",
            is_batch_invariant=True,
            partition=PARTITION,
            default_ledger=default_ledger,
        )

    def turned_to(self, settings: Settings, facts: Facts) -> Self:
        """With another aggregator or cap, before the run has a plan. It notes that in `facts`."""
        templates = self.templates if settings.prompt.template else templates_by_label(settings)
        terms = replace(self, settings=settings, templates=templates)
        facts.settings, facts.templates = _fixed(settings), terms._stored_templates
        return terms

    @property
    def _stored_templates(self) -> list[tuple[str | None, tuple[str, str, str]]]:
        return [(label, astuple(template)) for label, template in self.templates.items()]

    @classmethod
    def continued(cls, facts: Facts, asked: Settings, given: dict[str, Any]) -> Self:
        """The run's own settings. A default that has changed since it began is no change."""
        before, now = facts.settings, _fixed(asked)
        named = {*facts.given, *(name for name, value in given.items() if value is not None)}
        usual = _fixed(Settings.of(epsilon=asked.privacy.epsilon))
        for name in sorted(named - {*_MOVABLE, "template"}):
            if now[name] != before.get(name, usual[name]):
                raise changed(flag(name))
        taken = {name: asked.flat()[name] for name in (*_MOVABLE, "template")}
        # Code comes from the caller, and never from a name in the state.
        if before["aggregator"] not in AGGREGATORS:
            taken["aggregator"] = asked.aggregation.aggregator
        settings = Settings.of(**{**before, **taken})
        templates = {label: Template(*parts) for label, parts in facts.templates}
        if (taken["template"] or before["template"]) and templates != templates_by_label(settings):
            raise changed("the template")
        epsilon, delta, cap, set_aside = facts.budget
        return cls(settings, templates, Budget(epsilon, delta, Cost(*cap), set_aside))


def changed(what: str) -> SettingsError:
    return SettingsError(
        f"{what} has changed since this run began; "
        "put it back to resume, or start a new run in another --out"
    )
