import pytest

from hotpate.teachers.backends.http import endpoint


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """A failed request is retried almost at once."""
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE", 0.001)
