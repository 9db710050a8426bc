from hypothesis import given, settings
from hypothesis import strategies as st

from golden.judge.drift import pairing
from golden.model.events import Event, Kind
from golden.model.records import Call
from golden.store.light import Batch


def batches(numbers, size):
    events = [Event(Kind.LEAVE, "M", f"M.{number}", 0, "M", 0, "", "", {}, {}) for number in numbers]
    return [Batch(Call(""), events[start : start + size]) for start in range(0, len(events), size)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(gaps=st.tuples(*[st.sets(st.integers(0, 199), max_size=12)] * 2), sizes=st.tuples(*[st.integers(1, 70)] * 2))
def test_runs_that_are_longer_than_the_window_pair_all_that_they_share(gaps, sizes):
    ours, theirs = ([number for number in range(200) if number not in gap] for gap in gaps)
    window, pairing._WINDOW = pairing._WINDOW, 32
    try:
        pairs = list(pairing.paired(batches(ours, sizes[0]), batches(theirs, sizes[1]), lambda *_: None))
    finally:
        pairing._WINDOW = window

    assert [pair.ours.place for pair in pairs if pair.ours] == [f"M.{number}" for number in ours]
    assert [pair.theirs.place for pair in pairs if pair.theirs] == [f"M.{number}" for number in theirs]
    assert sum(bool(pair.ours and pair.theirs) for pair in pairs) == len({*ours} & {*theirs})
