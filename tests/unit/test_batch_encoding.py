import pytest

from mlxq_api.batches.validation import InvalidBatch, require_unicode


def test_a_file_that_ends_within_a_character_is_refused(tmp_path):
    (path := tmp_path / "input.jsonl").write_bytes('{}\n{"a": "é'.encode()[:-1])
    with pytest.raises(InvalidBatch) as caught:
        require_unicode(path)
    (problem,) = caught.value.problems
    assert (problem.line, "not UTF-8" in problem.message) == (2, True)


@pytest.mark.parametrize("shift", [0, 1])
def test_the_characters_of_a_very_long_line_are_read_whole(tmp_path, shift):
    (path := tmp_path / "input.jsonl").write_bytes(("a" * shift + "é" * (1 << 20)).encode())
    assert require_unicode(path) is None
