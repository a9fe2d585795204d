import pytest

from mlxq_worker.engine.output.confidence import Decision, confidence_of


def confidence(text, *decisions, is_json=True):
    """Each decision is the text before it, and its options."""
    made = [
        Decision(len(before.encode()), [(piece.encode(), p) for piece, p in options.items()])
        for before, options in decisions
    ]
    return pytest.approx(confidence_of(text, made, is_json))


def test_each_leaf_has_a_json_pointer_and_forced_text_is_certain():
    text = r'{"a/b": [1, {"~": null}], "": {}, "c\"": "[{,", "d": []}'
    assert confidence(text) == dict.fromkeys(["/a~1b/0", "/a~1b/1/~0", "/", '/c"', "/d"], 1)


def test_another_spelling_of_the_same_text_is_no_doubt():
    options = {' "pub': 0.3, ' "': 0.3, ' "p': 0.1, " null": 0.2, ' "pa': 0.1}
    assert confidence('{"é": "pub"}', ('{"é":', options)) == {"/é": 0.7}


def test_where_a_string_ends_counts_and_so_do_the_rivals_that_are_not_listed():
    ending = '{"a": "x', {'",': 0.5, " y": 0.3}
    assert confidence('{"a": "x", "b": 1}', ending) == {"/a": 0.5, "/b": 1}


def test_one_token_that_decides_two_things_gives_each_its_share():
    ending = '["x', {'",': 0.4, '"]': 0.4, "y": 0.2}
    assert confidence('["x", "z"]', ending) == {"/0": 0.8, "/1": 0.5}


def test_a_number_that_might_have_gone_on_is_in_doubt_but_not_for_a_missing_neighbour():
    assert confidence("[12]", ("[12", {"]": 0.4, ",": 0.4, "5": 0.2})) == {"/0": 0.8}
    assert confidence("12", ("12", {"": 0.75, ".": 0.25})) == {"": 0.75}


def test_doubt_about_a_container_reaches_all_that_is_in_it():
    opening = '{"a":', {" {": 0.6, " null": 0.4}
    assert confidence('{"a": {"b": 1, "c": 2}}', opening) == {"/a/b": 0.6, "/a/c": 0.6}
    assert confidence('{"a": []}', ('{"a": [', {"]": 0.9, '"': 0.1})) == {"/a": 0.9}


def test_a_choice_that_begins_another_is_settled_by_the_end_token():
    decisions = ("", {"no": 0.8, "yes": 0.2}), ("no", {"": 0.5, "ne": 0.5})
    assert confidence("no", *decisions, is_json=False) == {"": 0.4}
    assert confidence("none", *decisions, is_json=False) == {"": 0.4}
