import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmlbench.errors import InputError
from dmlbench.sheets import read_sheet
from dmlbench.sheets.headers import read_header
from dmlbench.sheets.rows import sheets_of


def written(folder, content):
    (folder / "sheet.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / "sheet.csv"


@given(st.integers(1, 60))
def test_cells_and_line_numbers_do_not_depend_on_the_size_of_a_block(tmp_path, characters):
    file = written(tmp_path, 'Title\n\nName;Note\na;"one\ntwo"\n\n;\nname;note\nb;5" nail\nc\nd;"x;""y"""\n')
    parts = sheets_of(file, read_header(file, ["name"]), characters)
    rows = [tuple(row) for part in parts for row in part.cells.itertuples()]
    assert rows == [(5, "a", "one\ntwo"), (9, "b", '5" nail'), (10, "c", ""), (11, "d", 'x;"y"')]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_numbers_come_back_to_the_last_bit(tmp_path, values, mark):
    file = written(tmp_path, "name;value\n" + "".join(f"a;{value!r}\n" for value in values).replace(".", mark))
    sheet = read_sheet(file, ["name", "value"])
    assert sheet.numbers("value").tolist() == sheet.matrix(["value"], mark).ravel().tolist() == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,value\na,1_000", "line 2: value = '1_000' is not a number"),
        ("name,value\na,1e999", "is not a number"),
        ("name,value,Value\na,1,2", "two columns named 'value'"),
        ("name,value\né,1".encode("cp1252"), "not text in UTF-8"),
        ("", "no column 'name'"),
    ],
)
def test_a_fault_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_sheet(written(tmp_path, content), ["name", "value"]).numbers("value")
