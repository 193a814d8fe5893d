import ml_dtypes
import numpy as np
import pytest

from tests.sources.reading import arrays_of, lists_of, outcome, refusal_of
from twinrun.base.errors import TwinrunError
from twinrun.sources.hints import Hint, parse_hint

A = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("*.bin=float16:2x3x4", Hint("*.bin", "float16", (2, 3, 4))),
        (" name=x:k = BF16 : [2, -1] ", Hint("name=x:k", "bfloat16", (2, -1))),
        ("a=torch.float8_e5m2", Hint("a", "float8_e5m2")),
    ],
)
def test_hints(text, hint):
    assert parse_hint(text) == hint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("float32", "lacks a glob"),
        ("*=bflaot16", "Did you mean 'bfloat16'"),
        *(
            (f"*=uint8:{shape}", "not a list of sizes")
            for shape in ("", "2x", "-1x-1", "1.5", "-2")
        ),
    ],
)
def test_bad_hints(text, cause):
    with pytest.raises(TwinrunError, match=cause):
        parse_hint(text)


def test_raw_files(tmp_path):
    path = tmp_path / "x.bin"
    A.tofile(path)
    assert "--read-as" in refusal_of(path)
    for hint in ("*.bin=float32:2x3", "x=float32:-1x3"):
        assert lists_of(tmp_path, hint) == {"x": A.tolist()}
    assert lists_of(path, "*=float32") == {"x": A.ravel().tolist()}
    assert "has 24 bytes, and float32:2x2 needs 16" in refusal_of(path, "*=float32:2x2")
    assert "a multiple of 16" in refusal_of(path, "*=float32:-1x4")
    assert "packed" in refusal_of(path, "*=int4")
    path.write_bytes(b"")
    assert "empty" in refusal_of(path, "*=float32")


def test_a_wide_hint_leaves_other_files_alone(tmp_path):
    np.save(tmp_path / "typed.npy", A)
    (tmp_path / "run.log").write_text("four")
    (tmp_path / "cut.npy").write_bytes(b"\x93NUM")
    (tmp_path / "like_a_pickle.bin").write_bytes(b"\x80\x02}q\0\0")
    arrays, errors = outcome(tmp_path, "*=uint8")
    assert {name: array.dtype.name for name, array in arrays.items()} == {
        "typed": "float32",
        "like_a_pickle": "uint8",
    }
    assert list(errors) == ["cut"]


def test_types_that_numpy_did_not_record(tmp_path):
    half, eighth = A.astype(ml_dtypes.bfloat16), A.astype(ml_dtypes.float8_e4m3fn)
    np.savez(tmp_path / "t.npz", half=half.T, bits=half.view(np.uint16), eighth=eighth, plain=A)
    arrays, errors = outcome(tmp_path)
    assert (list(arrays), list(errors)) == (["t:bits", "t:plain"], ["t:half", "t:eighth"])
    assert "bfloat16 has another size" in outcome(tmp_path, "*=bfloat16")[1]["t:eighth"]
    assert lists_of(tmp_path, "t:eighth=float8_e4m3fn", "*.npz=bfloat16") == {
        "t:half": A.T.tolist(),
        **dict.fromkeys(("t:bits", "t:eighth", "t:plain"), A.tolist()),
    }


@pytest.mark.parametrize(
    ("descr", "data", "values"),
    [
        ("<i2", b"\1\0\2\0", [1, 2]),
        ("<c4", np.arange(4, dtype="<f2").tobytes(), [1j, 2 + 3j]),
        ("<f16", np.array([1, 2], np.longdouble).tobytes(), [1, 2]),
    ],
    ids=["short", "complex32", "long double"],  # A long double's padding differs by process.
)
def test_old_headers_and_rare_types(tmp_path, descr, data, values):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2L,), }}\n".encode()
    (tmp_path / "t.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + data)
    assert lists_of(tmp_path) == {"t": values}


def test_structured_arrays_compare_field_by_field(tmp_path):
    table = np.zeros((2, 2), [("id", "u1"), ("box", ">f4", (2,)), ("name", "U2")])
    table["id"], table["box"] = [[1, 2], [3, 4]], np.arange(8).reshape(2, 2, 2)
    np.save(tmp_path / "t.npy", table.T)
    assert lists_of(tmp_path) == {f"t:{name}": table.T[name].tolist() for name in table.dtype.names}


def test_several_saves_to_one_handle(tmp_path):
    with open(tmp_path / "t.npy", "wb") as file:
        for value in (A, {"k": A + 1}, A + 2):
            np.save(file, value)
    assert lists_of(tmp_path) == {
        name: (A + i).tolist() for i, name in enumerate(("t:0", "t:1.k", "t:2"))
    }


def test_large_pickled_arrays_in_a_compressed_npz(tmp_path):
    big = np.arange(200_000)
    np.savez_compressed(tmp_path / "t.npz", nest={"a": big, "b": big[::-1]})
    arrays = arrays_of(tmp_path)
    assert np.array_equal(arrays["t:nest.a"], big)
    assert np.array_equal(arrays["t:nest.b"], big[::-1])


@pytest.mark.parametrize("descr", ["'<M8[0s]'", "'<m8[s/0]'", "[('a', '<M8[0s]')]"])
def test_time_units_that_would_crash_numpy(tmp_path, descr):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': (0,), }}".encode()
    (tmp_path / "t.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header)
    assert "header is damaged" in refusal_of(tmp_path / "t.npy")
