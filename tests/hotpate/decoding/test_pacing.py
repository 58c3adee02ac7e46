from hypothesis import given
from hypothesis import strategies as st

from hotpate.decoding.pacing import Backlog, Pace


def after(*lengths, repeats_votes=True):
    pace = Pace(max_tokens=64, repeats_votes=repeats_votes)
    for length in lengths:
        pace.note(length)
    return pace


def at(left, under_way, waiting, is_fully_funded=False):
    return Backlog(left, under_way, waiting, is_fully_funded)


def test_nothing_is_spare_until_records_prove_short():
    assert after().spare(at(640, [0], 9)) == 0
    assert after(64, 64).spare(at(512 - 10, [10], 7)) == 0
    assert after(10).spare(at(500, [0], 8)) > 3
    assert after(64, 64, *[10] * 20).spare(at(100, [20, 5], 0)) == 0  # these two may grow long


@given(lengths=st.lists(st.integers(1, 64), min_size=1, max_size=10), extra=st.integers(0, 99))
def test_records_that_the_plan_covered_are_all_written_whatever_is_taken_for_repeated_votes(
    lengths, extra
):
    pace, left = after(), 64 * len(lengths) + extra
    for done, length in enumerate(lengths, 1):
        for written in range(length):
            left -= 1 + int(
                pace.spare(at(left, [written], len(lengths) - done, is_fully_funded=True))
            )
        pace.note(length)
    assert left >= 0


def test_a_record_waits_only_where_that_leaves_steps_to_repeat_votes():
    assert after().has_room(at(1, [], 5))
    assert not after().has_room(at(384, [0], 5))
    assert after().has_room(at(384 + 256, [0], 5))
    assert after(repeats_votes=False).has_room(at(384, [0], 5))
    assert after(10, 10).has_room(at(384, [0], 3))
    assert after(64).has_room(at(320, [0], 4))  # there is nothing to wait for
    assert after(10).has_room(at(200, [0], 50))


def test_near_the_end_of_the_budget_records_go_one_at_a_time():
    assert not after(64, repeats_votes=False).has_room(at(127, [0], 5))
