import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubereduce_worker.pairs.columns import Pairs, to_column, to_python
from kubereduce_worker.pairs.groups import Groups
from kubereduce_worker.shuffle.layout import CorruptError, decode_blocks, decode_index, encode_block, encode_index


def stored(codec):
    groups = Groups.singletons(Pairs(to_column(["a", "b"]), to_column([1, 2])))
    return b"".join(map(bytes, encode_block(groups, codec)))


@given(st.sampled_from([None, "zstd"]), st.integers(1, 900))
def test_blocks_decode_wherever_their_bytes_are_cut(codec, size):
    data = stored(codec) * 2
    blocks = decode_blocks(data[at : at + size] for at in range(0, len(data), size))
    assert [to_python(block.decode().values) for block in blocks] == [[1, 2], [1, 2]]


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_any_changed_or_missing_byte_of_a_block_is_noticed(codec):
    data = stored(codec)
    for at in range(1, len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(CorruptError):
                list(decode_blocks([damaged]))


def test_any_changed_byte_of_an_index_is_noticed():
    index = encode_index([0, 10, 5])
    assert decode_index(index, range(3)).tolist() == [[72, 72], [72, 82], [82, 87]]
    changed = [index[:at] + bytes([index[at] ^ 1]) + index[at + 1 :] for at in range(len(index))]
    for damaged in (*changed, bytes(len(index)), index[:-1]):
        with pytest.raises(CorruptError):
            decode_index(damaged, range(3))
