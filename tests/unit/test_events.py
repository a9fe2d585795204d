from mlxq import Result
from mlxq.events import Follower


def result(text):
    return Result(id="a", model="m", text=text, finish_reason="stop")


def told(events):
    return [event.text or event.type for event in events]


def texts(*parts):
    return [("1-1", "reset", "") if part is None else ("1-1", "text", part) for part in parts]


def test_the_result_makes_up_for_what_the_stream_lacks_or_has_wrong():
    assert told(Follower().events(texts("a"), result("abc"))) == ["a", "bc", "end"]
    assert told(Follower().events(texts("x"), result("abc"))) == ["x", "reset", "abc", "end"]


def test_a_returning_reader_starts_over_only_if_what_it_has_is_void():
    (first,) = Follower().events(texts("ab"), None)
    assert told(Follower(first.id).events(texts("ab", "c"), None)) == ["c"]
    assert told(Follower(first.id).events(texts("ab", None, "xyz"), None)) == ["reset", "xyz"]
    assert told(Follower("nonsense").events(texts("ab"), None)) == ["reset", "ab"]
