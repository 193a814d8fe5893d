"""Element types, by the names that NumPy, ml_dtypes and torch share."""

from functools import cache
from typing import TYPE_CHECKING, Any

from twinrun.tensors.lazy import np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    DType = np.dtype[Any]
else:
    Array = DType = Any

ElementType = str | DType
"""A name means that type in native byte order. Readers prefer it, since it needs no NumPy."""
STRING = "string"
"""The dtype of text. Its blocks are object arrays of str, which are only equal or not."""
PLAIN_CODES = {
    **{f"u{size}": f"uint{8 * size}" for size in (1, 2, 4, 8)},
    **{f"i{size}": f"int{8 * size}" for size in (1, 2, 4, 8)},
    **{f"f{size}": f"float{8 * size}" for size in (2, 4, 8)},
}
"""The names of the usual types, by NumPy's code."""
_PLAIN_SIZES = {name: int(code[1]) for code, name in PLAIN_CODES.items()} | {"bfloat16": 2}


def numpy_dtype(dtype: ElementType) -> DType:
    """Raises TypeError for an unknown name."""
    return _named(dtype) if isinstance(dtype, str) else dtype


@cache
def _named(name: str) -> DType:
    try:
        return np.dtype(object if name == STRING else name)
    except TypeError:
        import ml_dtypes  # noqa: F401  Registers bfloat16, fp8 and the rest with NumPy.

        return np.dtype(name)


@cache
def dtype_name(dtype: DType) -> str:
    """`dtype.name`, which NumPy computes anew, slowly, on every access."""
    return dtype.name


def item_size(dtype: ElementType) -> int:
    return (isinstance(dtype, str) and _PLAIN_SIZES.get(dtype)) or numpy_dtype(dtype).itemsize


def is_integer(name: str) -> bool:
    return name.startswith(("int", "uint", "bool"))


def canonical(block: Array) -> Array:
    """A contiguous block made aligned and native-endian, with every true bool stored as 1."""
    dtype = block.dtype
    if dtype.kind == "b":
        return block.view(np.uint8).astype(np.bool_)
    if not dtype.isnative:
        return block.byteswap().view(dtype.newbyteorder())
    return block if block.flags.aligned else block.copy()


def as_words(block: Array) -> Array:
    """NumPy copies ml_dtypes' types one call at a time, and plain integers in bulk."""
    return block.view(f"u{block.itemsize}") if block.dtype.isbuiltin == 2 else block


def as_strings(items: Any) -> Array:
    """Strings or bytes, in an array or in lists, as an object array of str."""
    array = np.array(items, object, order="C")
    array.reshape(-1)[:] = [_as_text(item) for item in array.flat]
    return array


def _as_text(item: str | bytes) -> str:
    """What is not UTF-8 is spelled as escapes, which a report can hold."""
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return str(item) if item.isascii() else item.encode(errors="backslashreplace").decode()
