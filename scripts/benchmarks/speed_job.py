"""The jobs that speed.py and scale.py time: solo teachers, with the defaults."""

import csv
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

import hotpate

_DESCRIBE = "Customer support messages"
_MARKER = "MARKER"


def banking77_texts(data: Path) -> list[str]:
    """They are sorted by intent, so the first ones are on few themes, as a cohort's should be."""
    folder = data / "banking77" if (data / "banking77").is_dir() else data
    with (folder / "train.csv").open(newline="", encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file)]


def job_options(texts: list[str], model: str, records: int) -> dict[str, Any]:
    return {
        "data": texts,
        "epsilon": 8,
        "describe": _DESCRIBE,
        "model": model,
        "aggregator": "guided",
        "records": len(texts),
        "teachers": len(texts),
        "num_records": records,
        "quiet": True,
    }


def sampled_options(texts: list[str], model: str, size: int, records: int) -> dict[str, Any]:
    """Samples of `size` teachers, with the aggregator that most data gets."""
    changes = {"epsilon": 1, "teachers": size, "aggregator": "blend"}
    return job_options(texts, model, records) | changes | {"method": "teachers", "topics": "off"}


def prompts_of(texts: list[str], model: str) -> list[list[int]]:
    """The job's prompts as tokens, made from the one that `inspect` shows for a marker."""
    (prompt,) = hotpate.inspect([_MARKER], describe=_DESCRIBE, model=model)["prompts"]
    tokenizer = AutoTokenizer.from_pretrained(model)
    filled = (prompt.replace(_MARKER, " ".join(text.split())) for text in texts)
    return [tokenizer.encode(text, add_special_tokens=False) for text in filled]
