import json
import os
import pickle

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import twinrun
from tests.sources.reading import arrays_of, lists_of, outcome, refusal_of
from twinrun.base.errors import TwinrunError
from twinrun.comparison.pairing import pair_up
from twinrun.sources import collect

A = np.arange(3.0)


def write_npy(path, array=A):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.save(file, array)


def test_names_in_a_folder(tmp_path):
    for name in ("out/a b.NPY", "出力.npy", "my.v1.npy", "step.100", "plain", "really_npy.pt"):
        write_npy(tmp_path / name)
    torch.save({"layer": [{"weight": torch.ones(1)}], "loss": 0.5}, tmp_path / "out/ckpt.PT")
    assert set(arrays_of(tmp_path)) == {
        *("out/a b", "出力", "my.v1", "step.100", "plain", "really_npy"),
        *("out/ckpt:layer.0.weight", "out/ckpt:loss"),
    }
    assert [t.name for t in collect(tmp_path).tensors if t.is_number] == ["out/ckpt:loss"]


def test_a_single_file_and_memory(tmp_path):
    write_npy(tmp_path / "deep/x.npy")
    collection = collect(tmp_path / "deep/x.npy")
    assert (collection.single_file, [t.name for t in collection.tensors]) == (True, ["x"])
    assert lists_of(A) == lists_of(A.tolist()) == {"value": A.tolist()}
    assert lists_of({"loss": 0.5}) == {"loss": 0.5}


def test_a_name_that_is_not_utf8_reaches_the_report(tmp_path, cli):
    for side in "ab":
        write_npy(tmp_path / side / os.fsdecode(b"caf\xe9.npy"))
    result = cli("compare", "a", "b", "--json", "-")
    assert result.returncode == 0
    assert [row["name"] for row in json.loads(result.stdout)["rows"]] == ["caf\\udce9"]


def test_litter_is_passed_over_and_other_files_are_listed(tmp_path):
    for name in ("._x.npy", ".DS_Store", "__pycache__/x.npy", ".twinrun/x.npy", ".twinrun-1.tmp"):
        write_npy(tmp_path / name)
    others = {"run.log": "", "config.json": '{"a": 1}', "easy.pth": "import os; os.getcwd()\n"}
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    os.mkfifo(tmp_path / "pipe")
    collection = collect(tmp_path)
    assert (collection.tensors, collection.unreadable, collection.warnings) == ([], [], [])
    assert sorted(map(os.path.basename, collection.not_compared)) == sorted([*others, "pipe"])


def test_numbers_alone_and_raw_bytes_are_skipped(tmp_path):
    torch.save({"loss": 0.5}, tmp_path / "numbers.pt")
    np.savez(tmp_path / "mixed.npz", x=A, words=np.array(["a"]))
    (tmp_path / "tokens.pkl").write_bytes(pickle.dumps({"ids": [1, 2], "jpeg": bytes(100)}))
    collection = collect(tmp_path)
    assert [tensor.name for tensor in collection.tensors] == [
        "mixed:x",
        "mixed:words",
        "tokens:ids",
    ]
    assert collection.not_compared == [str(tmp_path / "numbers.pt")]
    (numbers,) = collection.warnings
    assert "numbers.pt" in numbers
    assert [item.name for item in collection.skipped] == ["numbers.pt", "tokens:jpeg"]


@pytest.mark.parametrize("in_memory", [False, True])
def test_strings_that_differ_beside_tensors_are_noted(tmp_path, in_memory):
    def notes(**strings):
        old = {"x": torch.ones(2), "y": torch.ones(2), "model": "m", "said": ["a", "dog"]}
        torch.save(old, tmp_path / "old.pt")
        torch.save(old | strings, tmp_path / "new.pt")
        new = old | strings if in_memory else tmp_path / "new.pt"
        return [pair.notes for pair in pair_up(collect(tmp_path / "old.pt"), collect(new))]

    assert notes() == [(), ()]
    assert notes(said=["a", "cat", "sat"]) == [
        ("text beside it differs, and is not judged: said.1, said.2",),
        (),
    ]


def test_a_string_changes_no_name_and_a_long_one_is_told_of(tmp_path):
    torch.save({"a.b": torch.ones(1), "a": {"b": ""}, "essay": "a" * 5000}, tmp_path / "t.pt")
    collection = collect(tmp_path)
    assert [tensor.name for tensor in collection.tensors] == ["t:a.b"]
    (essay,) = collection.skipped
    assert (essay.name, essay.content.read().tobytes()) == ("t:essay", b"a" * 5000)


def test_links_are_followed_and_loops_end(tmp_path):
    write_npy(tmp_path / "run/sub/x.npy")
    write_npy(tmp_path / "elsewhere/y.npy")
    links = {
        "sub/up": "..",
        "top": "..",
        "other": "../elsewhere",
        "a.npy": "gone",
        "b.npy": "b.npy",
    }
    for name, target in links.items():
        (tmp_path / "run" / name).symlink_to(target)
    (tmp_path / "elsewhere/back").symlink_to("../run")
    arrays, errors = outcome(tmp_path / "run")
    assert (set(arrays), set(errors)) == ({"sub/x", "other/y"}, {"a", "b"})


def test_paths_that_are_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in ((tmp_path / "absent", "not exist"), ("", "not exist")):
        with pytest.raises(TwinrunError, match=cause):
            collect(path)
    with pytest.raises(TwinrunError, match="pipe or a device"):
        collect(tmp_path / "pipe")


def test_files_with_one_stem_keep_their_suffixes(tmp_path):
    write_npy(tmp_path / "x.npy")
    torch.save(torch.ones(1), tmp_path / "x.pt")
    write_npy(tmp_path / "y.npy")
    (tmp_path / "y.json").write_text("{}")
    assert lists_of(tmp_path) == {"x.npy": A.tolist(), "x.pt": [1], "y": A.tolist()}


def test_keys_that_would_clash_are_spelled_out():
    nest = {0: 1, "0": 2, "a.b": 3, "a": {"b": 4, "c": 5}}
    expected = {"[0]": 1, "['0']": 2, "['a.b']": 3, "['a']['b']": 4, "a.c": 5}
    assert lists_of(nest) == lists_of(dict(reversed(nest.items()))) == expected


def test_names_that_still_clash_are_refused(tmp_path):
    write_npy(tmp_path / "a:b.npy")
    np.savez(tmp_path / "a.npz", b=A, c=A)
    arrays, errors = outcome(tmp_path)
    assert list(arrays) == ["a:c"]
    assert all(name in errors["a:b"] for name in ("a:b.npy", "a.npz"))
    assert "2 tensors" in outcome({object(): A, object(): A})[1]["[<object>]"]


def write_shards(folder, *groups):
    folder.mkdir()
    places = {}
    for number, keys in enumerate(groups, 1):
        name = f"model-{number:05}-of-{len(groups):05}.safetensors"
        save_file({key: np.full(2, ord(key)) for key in keys}, folder / name)
        places |= dict.fromkeys(keys, name)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return index


@pytest.mark.filterwarnings("ignore")
def test_checkpoints_sharded_differently_compare_by_tensor_name(tmp_path):
    from huggingface_hub import save_torch_state_dict

    weights = {f"layer.{i}.weight": torch.full((100,), float(i)) for i in range(6)}
    layouts = {"two": (1200, True), "three": (800, True), "one": (10**6, True), "bin": (800, False)}
    for name, (size, safe) in layouts.items():
        (tmp_path / name).mkdir()
        pattern = "model{suffix}." + ("safetensors" if safe else "bin")
        options = {"max_shard_size": size, "safe_serialization": safe, "filename_pattern": pattern}
        save_torch_state_dict(weights, tmp_path / name, **options)
    assert len(list((tmp_path / "three").iterdir())) == 4
    index = tmp_path / "two/model.safetensors.index.json"
    pairs = [(tmp_path / "two", tmp_path / name) for name in ("three", "one", "bin")]
    for baseline, candidate in [*pairs, (index, tmp_path / "one/model.safetensors")]:
        report = twinrun.compare(baseline, candidate)
        assert report.passed
        assert [row.name for row in report.rows] == [f"model:{key}" for key in weights]
    assert collect(tmp_path / "two").not_compared == []


def test_a_missing_shard_is_an_error_even_on_both_sides(tmp_path):
    for side in "ab":
        write_shards(tmp_path / side, "x", "y", "z")
        for number in (2, 3):
            (tmp_path / side / f"model-0000{number}-of-00003.safetensors").unlink()
    report = twinrun.compare(tmp_path / "a", tmp_path / "b")
    assert report.verdict == "error"
    assert [(row.name, row.status) for row in report.rows] == [
        ("model", "error"),
        ("model:x", "identical"),
    ]
    assert "model-00002-of-00003" in report.rows[0].message


def test_an_index_that_disagrees_with_its_shards(tmp_path):
    index = write_shards(tmp_path / "m", "xy", "z")
    save_file({"x": A, "z": A}, tmp_path / "m/model-00001-of-00002.safetensors")
    arrays, errors = outcome(index)
    assert list(arrays) == ["model:x"]
    assert "the shard lacks it" in errors["model:y"]
    assert "would all be named" in errors["model:z"]


@pytest.mark.parametrize("text", ["", '{"metad', '{"weight_map": {"x": "../a.safetensors"}}'])
def test_a_damaged_index(tmp_path, text):
    index = write_shards(tmp_path / "m", "x")
    index.write_text(text)
    assert "Copy or write the file again" in refusal_of(index)


def test_sglang_dumps_pair_without_their_index_and_keep_its_order(tmp_path):
    dumped = [("z", torch.ones(1)), ("a.b", {"k": torch.ones(2)}), ("z", torch.zeros(1)), ("n", 7)]
    for side, first in (("a", 8), ("b", 20)):
        (tmp_path / side).mkdir()
        for index, (name, value) in enumerate(dumped, first):
            path = tmp_path / side / f"step=0___rank=0___dump_index={index}___name={name}.pt"
            bare = side == "b" and name == "z"
            torch.save(value if bare else {"value": value, "meta": {"dump_index": index}}, path)
    report = twinrun.compare(tmp_path / "a", tmp_path / "b")
    assert report.passed
    assert [row.name for row in report.rows] == [
        f"step=0___rank=0___name={name}" for name in ("z", "a.b:k", "z#2", "n")
    ]


def test_sglangs_time_stamped_folders_pair_in_the_order_of_time(tmp_path):
    for value, stamp in enumerate(("20260102_090000_123456", "20260102_100000_000001")):
        write_npy(tmp_path / f"dump_{stamp}/dump_index=1___name=x.npy", np.array(value))
    assert lists_of(tmp_path) == {"dump/name=x": 0, "dump#2/name=x": 1}


def test_an_index_that_a_whole_file_has_outlived_is_skipped(tmp_path):
    index = write_shards(tmp_path / "m", "x", "y")
    for shard in index.parent.glob("model-*"):
        shard.unlink()
    save_file({"x": A}, index.with_name("model.safetensors"))
    assert lists_of(index.parent) == {"model:x": A.tolist()}
    assert [item.name for item in collect(index.parent).skipped] == [index.name]
