"""Records into units, and units into cohorts and teachers.

A unit's label, cohort, teacher and place in a prompt are functions of that unit and a secret key,
and of nothing else. So one unit more or less changes one prompt of one cohort. Copies of a text are
told apart by number: one copy more takes the next number, and leaves the others theirs.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from ..data.records import Record
from ..data.tables import fold

Layout = Literal["solo", "pooled"]

# The most that one unit changes a histogram of votes: a solo unit adds a vote, a pooled one moves
# a vote. The L1 sensitivity and the squared L2 sensitivity are both this number.
SENSITIVITY: dict[Layout, int] = {"solo": 1, "pooled": 2}

_HASH_BYTES = 16


@dataclass(frozen=True, repr=False, slots=True)
class Unit:
    """What the promise protects: a record, or one user's records."""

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
    return _bucket(key, "sample", unit.identity, one_in) == 0


def cohorts_of(units: Iterable[Unit], key: bytes, shares: Fraction) -> dict[int, list[Unit]]:
    """Cohort i gets a unit with probability 1 / `shares`. A fractional last cohort gets less."""
    cohorts = defaultdict(list)
    for unit in units:
        cohorts[_bucket(key, "cohort", unit.identity, shares)].append(unit)
    return dict(cohorts)


def teachers_of(
    cohort: Iterable[Unit], key: bytes, layout: Layout, pooled_teachers: int
) -> list[tuple[str, ...]]:
    """The texts that each teacher reads. A pooled teacher may get none."""
    ordered = sorted(cohort, key=lambda unit: _uniform(key, "place", unit.identity))
    if layout == "solo":
        return [unit.texts for unit in ordered]
    pools: list[list[str]] = [[] for _ in range(pooled_teachers)]
    for unit in ordered:
        pools[_bucket(key, "teacher", unit.identity, pooled_teachers)] += unit.texts
    return [tuple(pool) for pool in pools]
