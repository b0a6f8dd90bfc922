import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.executors.packed import Packed


@given(st.lists(st.lists(st.none() | st.text(), max_size=5), max_size=4), st.integers(0, 3))
def test_a_value_comes_back_whole_from_a_block_that_holds_its_texts_as_a_column(columns, start):
    arrays = [pa.array(column, pa.large_string())[start:] for column in columns]
    expected = [column[start:] for column in columns]
    inner = Packed.of({"texts": arrays, "again": arrays[:1], "other": {1, 2}})
    block = Packed.of([(7, inner)]).to_block()
    assert block["texts"].to_pylist() == [expected]

    [(position, sent)] = Packed.from_block(block).value()
    for value in (sent.value(), Packed.from_bytes(sent.to_bytes()).value()):
        assert [array.to_pylist() for array in value["texts"]] == expected
        assert (position, value["again"], value["other"]) == (7, arrays[:1], {1, 2})


def test_neither_a_text_nor_what_a_slice_leaves_out_is_in_the_pickle():
    numbers = pa.array(range(100_000))
    packed = Packed.of([pa.array(["x" * 100_000], pa.large_string()), numbers[:2]])
    assert len(packed.rest) < 1000
