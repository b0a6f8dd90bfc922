import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.executors.packed import pack, unpack


@given(st.lists(st.lists(st.none() | st.text(), max_size=5), max_size=4), st.integers(0, 3))
def test_a_value_comes_back_whole_from_a_block_that_holds_its_tables_as_columns(columns, start):
    tables = [pa.table({"text": pa.array(each, pa.large_string())})[start:] for each in columns]
    expected = [[{"text": text} for text in each[start:]] for each in columns]
    block = pack([(7, {"tables": tables, "other": {1, 2}})])
    assert [column.to_pylist() for column in block.columns[1:]] == [[rows] for rows in expected]

    [(position, value)] = unpack(block)
    assert [table.to_pylist() for table in value["tables"]] == expected
    assert (position, value["other"]) == (7, {1, 2})


def test_no_column_is_in_the_pickle():
    block = pack([pa.table({"text": ["x" * 100] * 1000, "number": range(1000)})])
    assert block["rest"].nbytes < 100
