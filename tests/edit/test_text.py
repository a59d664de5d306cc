import pytest

from nnconv import EditError
from nnconv.edit.text import parse_shape, parse_size, parse_value


@pytest.mark.parametrize(
    "text", ["1,3,28", "[1, 3, 28]", "(1,3,28,)", "1x3x28", " 1 3 28 ", "1\xd73\xd728"]
)
def test_spellings_of_a_shape(text):
    assert parse_shape(text, "x") == [1, 3, 28]


def test_free_sizes():
    assert parse_shape("None, -1, ?, max_length", "x") == ["x_0", "x_1", "x_2", "max_length"]
    assert parse_shape("[]", "x") == []


@pytest.mark.parametrize("text", ["[1,3", "1,3]", "1,,3", "1.0,3", "[[1,3]]", "1e3", "1;3"])
def test_what_is_no_shape(text):
    with pytest.raises(EditError, match="is not a size"):
        parse_shape(text, "x")


@pytest.mark.parametrize("text", ["3.0", "2,3", "N,3", "", "9" * 5000])
def test_what_is_no_size(text):
    with pytest.raises(EditError, match="is not a size"):
        parse_size(text)


def test_values_keep_their_kind():
    values = map(parse_value, ["255.0", "255", "1,2.0", "same", '"1"', ""])
    assert repr(list(values)) == "[255.0, 255, [1, 2.0], 'same', '1', '']"
