"""Shows the data's owner how a file is read. It adds no noise, so none of it may be released."""

import bisect
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from hotpate.config.settings import Settings
from hotpate.decoding.backend_choice import open_tokenizer
from hotpate.decoding.model import Templates, prompt_builders, templates_by_label
from hotpate.decoding.progress import Progress
from hotpate.errors import PRIVATE_DATA
from hotpate.planning.choice import choose_aggregator
from hotpate.run.checks import needs_a_unit
from hotpate.run.reading import read
from hotpate.stages.data import Units
from hotpate.teachers.data.records import Data
from hotpate.teachers.errors import InputError
from hotpate.teachers.prompts.builder import PromptBuilder
from hotpate.teachers.prompts.partition import teachers_of, units_by_label
from hotpate.tools.fields import distributions

_PROMPTS_SHOWN = 2
# A real run hashes with a secret key, so its pools and its ties between labels will differ.
_KEY = bytes(32)


def inspect(data: Data, given: dict[str, Any]) -> dict[str, Any]:
    """Returns what `inspect --json` prints. It needs neither --labels nor --describe."""
    settings = Settings.of(epsilon=math.inf, **choose_aggregator(given).options)
    settings = settings.but(describe=settings.prompt.describe or "<your description>")
    if settings.data.labels:
        settings.check_for_generation()
    templates = templates_by_label(settings)
    with Progress(quiet=False).waiting("Reading") as tick:
        reading = read(data, settings, tick)
    units = units_by_label(reading.records, settings.data.labels, _KEY)
    used = sum(len(unit.texts) for members in units.values() for unit in members)
    labels = Counter(dict.fromkeys(settings.data.labels or (), 0))
    labels.update(record.label for record in reading.records if record.label is not None)
    roles = [
        "text",
        *["label"] * bool(settings.data.label_column),
        *["user"] * bool(settings.privacy.user_column),
    ]
    return {
        "private": False,
        "warning": PRIVATE_DATA,
        "format": reading.format,
        "columns": reading.header,
        "text_column": None if settings.shape.fields else reading.text_column,
        "unit": settings.privacy.unit_name,
        "unused_columns": reading.unused_columns,
        "needs_a_unit": needs_a_unit(settings, reading.unused_columns),
        "counts": {
            "records": len(reading.records),
            "units": sum(map(len, units.values())),
            "without_text": reading.without_text,
            "misshapen": reading.misshapen,
            "undeclared_label": reading.undeclared,
            "under_a_user_s_other_label": len(reading.records) - used,
            "repeated": len(reading.records) - len({record.text for record in reading.records}),
        },
        "labels": dict(labels),
        "shape": settings.shape.name,
        "fields": distributions([record.text for record in reading.records], settings.shape),
        **_inspect_prompts(settings, templates, units),
        "records": [{role: getattr(record, role) for role in roles} for record in reading.records],
    }


def _inspect_prompts(settings: Settings, templates: Templates, units: Units) -> dict[str, Any]:
    try:
        model_facts, tokenizer = open_tokenizer(settings.engine)
    except InputError as error:  # the rest of the inspection is still useful
        return {"cut_short": None, "prompts": [], "model_problem": str(error)}
    builders = prompt_builders(settings, templates, tokenizer, model_facts)
    cut_short, prompts = 0, []
    for label, members in units.items():
        teachers = [unit.texts for unit in members]
        if settings.aggregation.layout == "pooled":
            pools = max(1, len(members) // settings.size.pool_size)
            teachers = teachers_of(members, _KEY, "pooled", pools)
        cut_short += sum(_not_read_whole(builders[label], texts) for texts in teachers)
        prompts += [builders[label].prompt(texts) for texts in teachers[:_PROMPTS_SHOWN]]
    shown = [tokenizer.decode(prompt) for prompt in prompts[:_PROMPTS_SHOWN]]
    return {"cut_short": cut_short, "prompts": shown, "model_problem": None}


def _not_read_whole(builder: PromptBuilder, texts: Sequence[str]) -> int:
    """How many of one teacher's texts are cut short or left out of its prompt."""
    if builder.fits(texts):
        return 0
    lengths = range(1, len(texts) + 1)
    return len(texts) - bisect.bisect_left(lengths, True, key=lambda n: not builder.fits(texts[:n]))
