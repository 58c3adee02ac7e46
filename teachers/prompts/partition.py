"""Groups records into units, and assigns units to cohorts and teachers.

A unit's label, cohort, teacher and place in a prompt depend only on that unit and a secret key. So
adding or removing one unit changes one prompt of one cohort. Copies of a text are numbered to tell
them apart: a new copy takes the next number, and the others keep theirs.

Stopped runs resume on these hashes, so the same key must always give the same partition.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeVar

from ..data.records import Record
from ..data.tables import fold

T = TypeVar("T")
Layout = Literal["solo", "pooled"]

# The most that one unit changes a histogram of votes: a solo unit adds a vote, a pooled one moves
# a vote. The L1 sensitivity and the squared L2 sensitivity are both this number.
SENSITIVITY: dict[Layout, int] = {"solo": 1, "pooled": 2}

_HASH_BYTES = 16


@dataclass(frozen=True, repr=False, slots=True)
class Unit:
    """The unit of privacy: one record, or all of one user's records."""

    identity: str
    texts: tuple[str, ...]


def _uniform(key: bytes, purpose: str, identity: str) -> int:
    digest = hashlib.blake2b(
        identity.encode(), key=key, person=purpose.encode(), digest_size=_HASH_BYTES
    )
    return int.from_bytes(digest.digest())


def _bucket(key: bytes, purpose: str, identity: str, buckets: Fraction | int) -> int:
    scaled = _uniform(key, purpose, identity) * buckets.numerator
    return scaled // (buckets.denominator << 8 * _HASH_BYTES)


def units_by_label(
    records: Iterable[Record], labels: Sequence[str] | None, key: bytes, numbers_copies: bool = True
) -> dict[str | None, list[Unit]]:
    """Each declared label's units, or all under None. Undeclared labels' rows are left out."""
    groups: Sequence[str | None] = labels or (None,)
    units: dict[str | None, list[Unit]] = {label: [] for label in groups}
    declared = {fold(label): label for label in labels or ()}
    rows_by_user = defaultdict(list)
    copies: dict[str | None, Counter[str]] = defaultdict(Counter)
    for record in records:
        label = declared.get(fold(record.label)) if labels else None
        if label not in units:
            continue
        if record.user is None:
            earlier = copies[label][record.text]
            copies[label][record.text] += numbers_copies
            identity = f"{record.text}\0{earlier}" if earlier else record.text
            units[label].append(Unit(identity, (record.text,)))
        else:
            rows_by_user[record.user].append((label, record.text))
    for user, rows in rows_by_user.items():
        counts = Counter(label for label, _ in rows)
        chosen = max(counts, key=lambda one: (counts[one], _uniform(key, "label", f"{user} {one}")))
        texts = [text for label, text in rows if label == chosen]
        texts.sort(key=lambda text: _uniform(key, "place", text))
        units[chosen].append(Unit(user, tuple(texts)))
    return units


def is_sampled(unit: Unit, key: bytes, one_in: Fraction) -> bool:
    """Whether `unit` is in a sample that takes each unit with probability 1 / `one_in`."""
    return _bucket(key, "sample", unit.identity, one_in) == 0


def deal(
    items: Iterable[T],
    identity: Callable[[T], str],
    key: bytes,
    purpose: str,
    buckets: Fraction | int,
) -> dict[int, list[T]]:
    """Split `items` into buckets by a keyed hash, so that adding one item moves no other.

    Args:
        items: what to split. They keep their order within a bucket.
        identity: gives the text by which an item is hashed.
        key: the hash's key, of at most 64 bytes.
        purpose: a name of at most 16 bytes. Splits with different purposes are independent.
        buckets: how many there are. If this is fractional, the last bucket is that much smaller.

    Returns:
        The buckets that are not empty, by their number from 0.
    """
    dealt = defaultdict(list)
    for item in items:
        dealt[_bucket(key, purpose, identity(item), buckets)].append(item)
    return dict(dealt)


def cohorts_of(units: Iterable[Unit], key: bytes, shares: Fraction) -> dict[int, list[Unit]]:
    """Cohort i gets a unit with probability 1 / `shares`. A fractional last cohort gets less."""
    return deal(units, _identity, key, "cohort", shares)


def teachers_of(
    cohort: Iterable[Unit], key: bytes, layout: Layout, pooled_teachers: int
) -> list[tuple[str, ...]]:
    """The texts that each teacher reads. A pooled teacher may get none."""
    ordered = _shuffled(cohort, key)
    if layout == "solo":
        return [unit.texts for unit in ordered]
    pools = deal(ordered, _identity, key, "teacher", pooled_teachers)
    return [_texts(pools.get(teacher, ())) for teacher in range(pooled_teachers)]


def equal_teachers_of(
    units: Iterable[Unit], key: bytes, teachers: int, size: int
) -> list[tuple[str, ...]]:
    """The texts of teachers that read exactly `size` units each. The other units are left out.

    Not for a private run: it shuffles and slices, so one unit more can change every teacher.
    """
    ordered = _shuffled(units, key)
    return [_texts(ordered[first : first + size]) for first in range(0, teachers * size, size)]


def _shuffled(units: Iterable[Unit], key: bytes) -> list[Unit]:
    return sorted(units, key=lambda unit: _uniform(key, "place", unit.identity))


def _identity(unit: Unit) -> str:
    return unit.identity


def _texts(units: Iterable[Unit]) -> tuple[str, ...]:
    return tuple(text for unit in units for text in unit.texts)
