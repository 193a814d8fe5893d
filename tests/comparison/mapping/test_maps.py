import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import save_file

import twinrun
from tests.sources.reading import printed_map
from twinrun.cli.rendering import render
from twinrun.comparison.mapping.views import combine, copies_in
from twinrun.report.document import read_report, strict_json
from twinrun.tensors.tensor import ShardPlace, Tensor

rng = np.random.default_rng(0)
UP, NORM = rng.standard_normal((24, 36)), rng.standard_normal(5)
PARTIAL = rng.integers(-9, 9, (12, 4, 5)).astype(float)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, tensors):
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, **tensors)


def save_ranks(change=lambda rank, tensors: None, ranks=range(12)):
    """Twelve, so that rank 10 must follow rank 9."""
    save("whole/model", {"up": UP, "down": UP, "out": PARTIAL.sum(0), "norm": NORM})
    for rank in ranks:
        tensors = {"out": PARTIAL[rank], "norm": NORM.copy()}
        tensors |= {"up": np.split(UP, 12)[rank].copy(), "down": np.split(UP, 12, 1)[rank].copy()}
        change(rank, tensors)
        save(f"ranks/rank{rank}", tensors)


def compare_ranks(**extra):
    joins = {"up": 0, "down": -1, "out": "sum", "norm": "same"}
    entries = [
        {"from": f"rank{{r}}:{key}", "to": f"model:{key}", "join": join, **extra}
        for key, join in joins.items()
    ]
    return twinrun.compare("whole", "ranks", contract={"map": entries, "rule": [{"atol": 0.5}]})


def statuses(report):
    return {row.name.removeprefix("model:"): row.status for row in report.rows}


def test_ranks_join_and_the_report_records_the_map():
    save_ranks()
    report = compare_ranks(count=12)
    assert statuses(report) == dict.fromkeys(["up", "down", "out", "norm"], "identical")
    Path("r.json").write_bytes(strict_json(report))
    assert read_report(Path("r.json")).contract.maps == report.contract.maps
    assert twinrun.compare("whole", "ranks", contract="r.json").passed


def test_a_failure_names_the_shard():
    def spoil(rank, tensors):
        tensors["down"][5, 1] += rank == 10

    save_ranks(spoil)
    report = compare_ranks()
    assert [row.worst.index for row in report.rows if not row.passed] == [(5, 31)]
    for form in ("text", "markdown", "html", "junit"):
        assert "[5, 1] of rank10:down" in render(report, form).replace("\\", "")


def test_copies_must_be_equal_whatever_the_limits():
    def spoil(rank, tensors):
        tensors["norm"][2] += 1e-9 * (rank == 7)

    save_ranks(spoil)
    report = compare_ranks()
    assert (report.verdict, statuses(report)["norm"]) == ("fail", "differs")
    assert "rank7:norm against rank0:norm, at [2]" in render(report, "text")


@pytest.mark.parametrize(
    ("ranks", "count", "complaint"),
    [
        ([0, 1, 3], {}, "r = 2 is missing"),
        ([0, 1, 3], {"count": 3}, "r = 2 is missing"),
        (range(1, 12), {}, "r = 0 is missing"),
        (range(11), {"count": 12}, "count is 12, but it has 11 parts"),
    ],
)
def test_lost_ranks_cannot_pass(ranks, count, complaint):
    save_ranks(ranks=ranks)
    report = compare_ranks(**count)
    assert not any(row.passed for row in report.rows)
    assert complaint in next(row.message for row in report.rows if row.name == "model:norm")


def test_a_last_rank_that_lacks_a_row_or_is_unreadable_cannot_pass():
    save_ranks(lambda rank, tensors: rank == 11 and tensors.pop("norm"))
    assert statuses(compare_ranks())["norm"] == "error"
    Path("ranks/rank11.npz").write_bytes(b"PK\3\4")
    assert set(statuses(compare_ranks()).values()) == {"error"}


def test_summed_integers_do_not_wrap():
    parts = {"x0": np.int8([100]), "x1": np.int8([100])}
    contract = {"map": [{"from": "x{r}", "to": "x", "join": "sum"}]}
    assert twinrun.compare({"x": np.int8([-56])}, parts, contract=contract).verdict == "fail"


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_entries_apply_in_order_and_a_list_keeps_its_own(write):
    q, k = rng.standard_normal((2, 3, 4, 5))
    write("a", **{"0.q": q, "0.k": k})
    write("b", **{"0.qk": np.concatenate([q, k]).transpose(2, 0, 1)})
    fuse = {"side": "baseline", "from": ["a:{n}.q", "a:{n}.k"], "to": "a:{n}.qk", "join": 0}
    for permute in (
        {"side": "baseline", "from": "a:0.qk", "permute": [2, 0, 1]},
        {"from": "b:0.qk", "permute": [1, 2, 0]},
    ):
        assert twinrun.compare("a.npz", "b.npz", contract={"map": [fuse, permute]}).passed
    fuse["from"].reverse()
    assert not twinrun.compare("a.npz", "b.npz", contract={"map": [fuse, permute]})


def test_a_placeholder_takes_the_shortest_text_and_braces_can_be_named():
    one = np.ones(1)
    assert twinrun.compare({"b.c/a": one}, {"a.b.c": one}, rename={"{x}.{y}": "{y}/{x}"})
    assert twinrun.compare({"a": one}, {"{a}": one}, rename=[("{{{x}}}", "{x}")], atol=1)


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ({"from": "z{n}", "to": "a"}, "fits no row of the candidate"),
        ({"from": ["a0", "z"], "to": "c", "join": 0}, "'z' fits no row"),
        ({"from": "a{n}", "to": "a"}, "a0 and a1 one name"),
        ({"from": "a0", "to": "a1"}, "a0 and a1 one name"),
        ({"from": "a{n}", "to": "b{m}"}, "which 'a{n}' lacks"),
        ({"from": "a{n", "to": "b"}, "lone brace"),
        ({"from": "{m}{n}", "to": "b"}, "cannot be read"),
        ({"from": "a{n}", "to": "b{n.real}"}, "cannot be read"),
        ({"from": "a0"}, "new name"),
        ({"from": "a0", "to": "b", "count": 2}, "needs join"),
        ({"from": "a0", "permute": [1, 1]}, "each axis once"),
    ],
)
def test_a_bad_map_is_refused(entry, complaint):
    run = {"a0": np.ones(2), "a1": np.ones(2)}
    with pytest.raises(twinrun.TwinrunError, match=complaint):
        twinrun.compare(run, run, contract={"map": [entry]})


def suggested(baseline, candidate):
    """The printed map, after checking that it was not applied."""
    report = twinrun.compare(baseline, candidate)
    assert report.verdict == "fail"
    return tomllib.loads(printed_map(render(report, "text")))


def layers(*names, shape=(8, 6), count=3):
    return {f"h.{n}.{name}": rng.standard_normal(shape) for n in range(count) for name in names}


@pytest.mark.parametrize(
    ("new_key", "flag"),
    [
        ("_orig_mod.{}".format, "--rename '{file}:_orig_mod.{key}' '{file}:{key}'"),
        (lambda key: key[2:], "--rename '{file}:{key}' '{file}:h.{key}'"),
        (
            lambda key: key.replace("mlp", "_orig_mod.mlp"),
            "--rename '{file}:{part}._orig_mod.{key}' '{file}:{part}.{key}'",
        ),
    ],
)
def test_a_rename_is_suggested(new_key, flag):
    plain = layers("mlp.weight", "mlp.bias")
    save_file(plain, "plain.safetensors")
    save_file({new_key(key): value for key, value in plain.items()}, "new.safetensors")
    assert flag in render(twinrun.compare("plain.safetensors", "new.safetensors"), "text")


def test_names_alone_earn_no_suggestion():
    other = {f"module.{key}": value for key, value in layers("weight").items()}
    assert twinrun.compare(layers("weight"), other).suggested_map is None


def test_the_split_across_ranks_is_suggested_even_around_a_fault():
    def spoil(rank, tensors):
        tensors["up"] *= -1 if rank == 0 else 1

    save_ranks(spoil)
    contract = suggested("whole", "ranks")
    assert {entry["count"] for entry in contract["map"]} == {12}
    found = statuses(twinrun.compare("whole", "ranks", contract=contract))
    assert found == dict.fromkeys(["down", "out", "norm"], "identical") | {"up": "differs"}


def test_a_conversion_is_suggested_as_few_entries():
    """Other names, fused in an order that is not the alphabet's, and transposed."""
    old = layers("q", "k", "v", "norm") | layers("proj", shape=(6, 6)) | layers("fc", shape=(4, 6))
    new = {}
    for n in range(3):
        new[f"h.{n}.qkv"] = np.concatenate([old[f"h.{n}.{name}"] for name in "qkv"])
        new[f"blk.{n}.ln"] = old[f"h.{n}.norm"]
        new |= {f"h.{n}.{name}": old[f"h.{n}.{name}"].T for name in ("proj", "fc")}
    save("old", old), save("new", new)
    for sides in (["old.npz", "new.npz"], ["new.npz", "old.npz"]):
        contract = suggested(*sides)
        assert len(contract["map"]) == 4
        assert twinrun.compare(*sides, contract=contract).passed


def test_shards_that_record_their_places_join_on_any_mesh():
    """Two replicas of a matrix that is cut both ways."""
    corners = [(0, 0), (12, 0), (0, 18), (12, 18)] * 2
    shards = [
        replace(
            Tensor.from_array(UP[row : row + 12, column : column + 18], key=f"rank{rank}"),
            shard=ShardPlace(UP.shape, (row, column), False, 8),
        )
        for rank, (row, column) in enumerate(corners)
    ]
    whole = combine(shards, 0, None)
    assert np.array_equal(whole.read(), UP)
    assert [len(copies) for copies in copies_in(whole)] == [2] * 4
    with pytest.raises(ValueError, match="record 8 ranks"):
        combine(shards[:2], 0, None)


def test_a_conversion_that_renames_and_transposes_is_suggested_around_a_wrong_layer():
    old = layers("up.weight", shape=(40, 6)) | layers("out.weight", shape=(6, 6))
    new = {key.replace("h.", "block.").replace("weight", "kernel"): old[key].T for key in old}
    new["block.1.up.kernel"] = -new["block.1.up.kernel"]
    contract = suggested(old, new)
    assert len(contract["map"]) == 2
    report = twinrun.compare(old, new, contract=contract)
    assert [row.name for row in report.rows if not row.passed] == ["h.1.up.weight"]


@pytest.mark.parametrize("joined", [True, False], ids=["ranks", "stages"])
@pytest.mark.parametrize("notes", ["aa", "ab", "ba"])
def test_a_string_counts_in_each_file_that_a_map_gives_one_name(joined, notes):
    keys = "ww" if joined else "uw"
    files = {f"parts/p{at}": {keys[at]: NORM, "note": notes[at]} for at in range(2)}
    files["whole/model"] = {**dict.fromkeys(keys, NORM), "note": "a"}
    for path, content in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(f"{path}.pkl").write_bytes(pickle.dumps(content))
    entry = {"from": "p{at}:{key}", "to": "model:{key}"} | ({"join": "same"} if joined else {})
    report = twinrun.compare("whole", "parts", contract={"map": [entry]})
    assert report.passed
    assert report.caveats == ["model:note differs but was not judged"] * (notes != "aa")
    assert notes != "aa" or "text beside" not in str([row.notes for row in report.rows])
