from hypothesis import given
from hypothesis import strategies as st

from mlxq_worker.engine.output.text import Text
from mlxq_worker.engine.prompt.tool_format import ToolFormat


@given(st.text("ab£ \n😀", max_size=30), st.integers(1, 4))
def test_characters_and_stop_strings_may_span_tokens(whole, size):
    text, data = Text(["£😀"], drop_leading_space=False), whole.encode()
    for start in range(0, len(data), size):
        text.add(data[start : start + size])
        assert "\ufffd" not in text.value
    assert text.value == whole.partition("£😀")[0]
    assert text.is_stopped == ("£😀" in whole)


def test_the_earliest_stop_string_wins():
    text = Text(["c", "b"], drop_leading_space=False)
    text.add(b"abc")
    assert text.value == "a"


def test_only_the_first_leading_space_is_dropped():
    text = Text([], drop_leading_space=True)
    for piece in (b"", b" a", b" b"):
        text.add(piece)
    assert text.value == "a b"


def test_neither_half_a_character_nor_the_start_of_a_stop_string_is_settled():
    text, seen = Text(["END"], drop_leading_space=False), []
    for piece in (b"a\xc2", b"\xa3E", b"Nx", b"EN", b"D!"):
        text.add(piece)
        seen.append(text.settled())
    assert seen == ["a", "a£", "a£ENx", "a£ENx", "a£ENx"]


@given(st.lists(st.text("abc", min_size=1, max_size=4), max_size=5), st.text("abc", max_size=20))
def test_the_settled_text_holds_back_exactly_what_may_become_a_stop_string(stops, whole):
    text = Text(stops, drop_leading_space=False)
    for end in range(1, len(whole) + 1):
        text.add(whole[end - 1].encode())
        assert text.is_stopped == any(stop in whole[:end] for stop in stops)
        if text.is_stopped:
            break
        begun = (at for at in range(end) if any(s.startswith(whole[at:end]) for s in stops))
        assert text.settled() == whole[: next(begun, end)]


def test_a_stop_string_counts_only_before_a_tool_call():
    def text_after(*pieces):
        text = Text(["END"], False, ToolFormat(opening="<call>").before_calls)
        for piece in pieces:
            text.add(piece)
        return text.value, text.is_stopped

    assert text_after(b"so E", b"ND <call>") == ("so ", True)
    assert text_after(b"so <ca", b"ll>END", b"END") == ("so <call>ENDEND", False)
