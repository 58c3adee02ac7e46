import csv
from pathlib import Path

import pytest

import hotpate


@pytest.fixture
def small_run(tiny_folder, tmp_path, monkeypatch):
    """A quick run of the tiny model, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    usual = {"epsilon": 50, "describe": "Notes", "model": tiny_folder, "quiet": True}
    usual |= {"num_records": 2, "max_tokens": 3, "aggregator": "blend", "topics": "off"}
    return lambda data, **options: hotpate.generate(data, **usual | options)


@pytest.fixture
def table(tmp_path):
    """Saves rows as a CSV file."""

    def save(name, rows):
        with Path(tmp_path, name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        return name

    return save
