import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.tensors.joined import join, tile
from twinrun.tensors.tensor import Tensor


@st.composite
def sharded(draw):
    """An array, and its shards after some cuts along any axes."""
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    dtype = draw(st.sampled_from([np.int64, np.float32, ml_dtypes.bfloat16]))
    whole = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    shards = [([0] * len(shape), whole)]
    for _ in range(draw(st.integers(1, 6))):
        corner, piece = shards.pop(draw(st.integers(0, len(shards) - 1)))
        axis = draw(st.integers(0, len(shape) - 1))
        cut = draw(st.integers(0, piece.shape[axis]))
        later = [place + cut * (each == axis) for each, place in enumerate(corner)]
        shards += zip((corner, later), np.split(piece, [cut], axis), strict=True)
    return whole, [(corner, Tensor.from_array(piece)) for corner, piece in shards]


@given(sharded(), st.data())
def test_any_range_of_any_sharding_reads_as_the_whole(case, data):
    whole, shards = case
    tensor = tile(whole.shape, shards)
    start = data.draw(st.integers(0, whole.size - 1))
    stop, size = data.draw(st.integers(start + 1, whole.size)), data.draw(st.integers(1, 12))
    blocks = [block.tolist() for block in tensor.values.blocks(start, stop, size)]
    wanted = whole.ravel()[start:stop].tolist()
    assert tensor.shape == whole.shape
    assert blocks == [wanted[first : first + size] for first in range(0, len(wanted), size)]


@given(sharded(), st.data())
def test_a_lost_or_doubled_shard_is_refused(case, data):
    whole, shards = case
    shards = [shard for shard in shards if shard[1].size]
    odd = shards.pop(data.draw(st.integers(0, len(shards) - 1)))
    for faulty in (shards, [*shards, odd, odd]):
        with pytest.raises(ValueError, match="gap, or overlap"):
            tile(whole.shape, faulty)


@pytest.mark.parametrize(
    ("other", "axis", "complaint"),
    [
        (np.zeros((2, 4)), 0, r"a is float64 \[2, 3], but b is float64 \[2, 4]"),
        (np.zeros((2, 3), np.float32), 0, "b is float32"),
        (np.zeros(2), 1, r"b is float64 \[2]"),
        (np.zeros((2, 3)), 2, "no axis 2"),
    ],
)
def test_parts_that_do_not_fit_are_named(other, axis, complaint):
    parts = [Tensor.from_array(np.zeros((2, 3)), key="a"), Tensor.from_array(other, key="b")]
    with pytest.raises(ValueError, match=complaint):
        join(parts, axis)
