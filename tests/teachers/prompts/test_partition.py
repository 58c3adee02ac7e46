import random
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hotpate.teachers.data.records import Record
from hotpate.teachers.prompts.partition import (
    cohorts_of,
    equal_teachers_of,
    is_sampled,
    teachers_of,
    units_by_label,
)

KEY = b"k" * 32


def prompts(records, labels, layout, key=KEY, split=cohorts_of):
    """Every teacher, as its place and its texts. Solo teachers have no place within a cohort."""
    teachers = Counter()
    for label, units in units_by_label(records, labels, key).items():
        cohorts = split(units, key, Fraction(5, 2))
        for cohort in range(3):
            for place, texts in enumerate(teachers_of(cohorts.get(cohort, []), key, layout, 3)):
                teachers[label, cohort, place if layout == "pooled" else None, texts] += 1
    return teachers


def sliced(units, key, shares):
    """The classic mistake: shuffle, then cut into equal parts."""
    shuffled = random.Random(key).sample(units, len(units))
    return {cohort: shuffled[cohort::3] for cohort in range(3)}


def assert_one_unit_changes_one_prompt(records, labels, layout, key=KEY, split=cohorts_of):
    whole = prompts(records, labels, layout, key, split)
    for index, removed in enumerate(records):
        rest = [
            record
            for at, record in enumerate(records)
            if at != index and (removed.user is None or record.user != removed.user)
        ]
        neighbour = prompts(rest, labels, layout, key, split)
        gone, new = whole - neighbour, neighbour - whole
        assert gone.total() <= 1
        # A solo teacher is only ever removed; a pooled one is replaced where it stood.
        assert [place[:3] for place in new] == [place[:3] for place in gone if layout == "pooled"]


def datasets(users):
    row = st.builds(Record, st.text("abc", min_size=1, max_size=2), st.sampled_from("xyXz"), users)
    return st.lists(row, max_size=14)


@pytest.mark.parametrize("layout", ["solo", "pooled"])
@pytest.mark.parametrize("labels", [None, ("x", "y", "unused")])
@given(
    records=datasets(st.none()) | datasets(st.sampled_from("12345")),
    key=st.binary(min_size=32, max_size=32),
)
@example(records=[], key=KEY)
@example(records=[Record("a", "x")], key=KEY)
@example(records=[Record("a", "x"), Record("a", "x")], key=KEY)
@example(records=[Record("a", "x", "1"), Record("a", "y", "1")], key=KEY)
def test_one_unit_changes_at_most_one_prompt(records, key, labels, layout):
    assert_one_unit_changes_one_prompt(records, labels, layout, key)
    assert prompts(records, labels, layout, key) == prompts(records[::-1], labels, layout, key)


@pytest.mark.parametrize("layout", ["solo", "pooled"])
def test_a_sliced_partition_fails_that_check(layout):
    records = [Record(str(number)) for number in range(12)]
    assert_one_unit_changes_one_prompt(records, None, layout)
    with pytest.raises(AssertionError):
        assert_one_unit_changes_one_prompt(records, None, layout, split=sliced)


def test_duplicates_are_separate_teachers_and_a_user_is_one():
    assert prompts([Record("a")] * 3, None, "solo").total() == 3
    assert prompts([Record(text, user="1") for text in "abc"], None, "solo").total() == 1


def test_a_user_goes_to_their_commonest_declared_label_with_those_rows_only():
    rows = [("a", "x"), ("b", " Y"), ("c", "y"), ("d", "z"), ("e", "z"), ("f", "z")]
    units = units_by_label([Record(*row, user="1") for row in rows], ("x", "y"), KEY)
    assert units["x"] == []
    assert [sorted(unit.texts) for unit in units["y"]] == [["b", "c"]]


def test_cohorts_get_their_shares_and_depend_on_the_key():
    units = units_by_label([Record(str(number)) for number in range(5000)], None, KEY)[None]
    cohorts = cohorts_of(units, KEY, Fraction(5, 2))
    assert [len(cohorts[i]) for i in range(3)] == pytest.approx([2000, 2000, 1000], rel=0.07)
    assert cohorts != cohorts_of(units, b"j" * 32, Fraction(5, 2))


def test_a_key_gives_the_partition_that_stopped_runs_were_started_with():
    units = units_by_label(map(Record, "abcdefgha"), None, KEY)[None]

    def teachers(members, layout):
        return ["".join(texts) for texts in teachers_of(members, KEY, layout, 3)]

    cohorts = cohorts_of(units, KEY, Fraction(5, 2))
    assert ["".join(teachers(cohorts[i], "solo")) for i in range(3)] == ["ad", "gchfeb", "a"]
    assert teachers(units, "pooled") == ["aghd", "ca", "feb"]
    assert [unit.identity for unit in units if is_sampled(unit, KEY, Fraction(2))] == ["a", "h"]


def test_equal_teachers_share_no_unit_and_depend_on_the_key():
    units = units_by_label(map(Record, "abcdefgh"), None, KEY)[None]
    teachers = equal_teachers_of(units, KEY, teachers=3, size=2)
    assert [len(texts) for texts in teachers] == [2, 2, 2]
    assert len({text for texts in teachers for text in texts}) == 6
    assert teachers != equal_teachers_of(units, b"j" * 32, teachers=3, size=2)
