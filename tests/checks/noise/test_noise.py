import ml_dtypes
import numpy as np
import pytest

import twinrun
from tests.checks.noise.trials import NOISES, STEADY_NOISES, noise_trial
from twinrun.checks.noise.gaps import MANY, Gaps
from twinrun.checks.noise.statistics import Noise, Usual
from twinrun.render.text import render_text
from twinrun.report.document import read_report, strict_json

SIZE = 2000
SIGNAL = np.random.default_rng(0).standard_normal(SIZE)


@pytest.fixture
def random():
    return np.random.default_rng(1)


@pytest.fixture
def launch(random):
    def run(**scales):
        return {
            name: SIGNAL + scale * random.standard_normal(SIZE) for name, scale in scales.items()
        }

    return run


def judge(launches, candidate, **options):
    return twinrun.compare(launches[0], candidate, noise=launches[1:], **options)


def statuses(report):
    return {row.name: row.status for row in report.rows}


@pytest.mark.parametrize("kind", NOISES)
def test_reruns_pass_and_a_change_is_found(kind):
    """Where a few launches say little of the noise, the change must be larger."""
    times = 3 if kind in STEADY_NOISES else 100
    assert [noise_trial(seed, NOISES[kind], times) for seed in range(2)] == [(False, True)] * 2


@pytest.mark.parametrize("count", [2, 3, 4, 8])
def test_the_ratio_is_the_distance_over_the_noise(launch, count):
    launches = [launch(same=0, near=1e-4, far=1e-4) for _ in range(count)]
    report = judge(launches, launch(same=0, near=1e-4, far=1e-4 * 199**0.5))
    assert statuses(report) == {"far": "differs", "near": "within", "same": "identical"}
    assert [row.noise.ratio for row in report.rows] == pytest.approx([10, 1, 0], rel=0.1)
    assert any("one noise run" in warning for warning in report.warnings) == (count == 2)
    assert "x the noise, limit 2." in render_text(report)


def test_noisy_late_chunks_do_not_hide_an_early_change(launch):
    scales = {f"chunk_{step}": 1e-7 * 3**step for step in range(12)} | {"exact": 0}
    candidate = launch(**scales | {"chunk_0": 5e-7, "exact": 1e-12})
    report = judge([launch(**scales) for _ in range(4)], candidate)
    assert [row.name for row in report.rows if not row.passed] == ["chunk_0", "exact"]
    assert "agree exactly" in render_text(report)


def test_noise_in_one_direction_widens_the_limit(random):
    def run():
        return {f"t{i}": SIGNAL * (1 + 1e-5 * random.standard_normal()) for i in range(40)}

    launches = [run() for _ in range(4)]
    assert all(judge(launches, run()).passed for _ in range(3))
    assert "more --noise runs narrow that" in render_text(judge(launches, run()))
    assert judge(launches, run() | {"t3": SIGNAL * 1.01}).verdict == "fail"


def test_one_wild_element_is_found_under_dense_noise(random):
    def run():
        return (100 + random.integers(0, 2, 200_000)).astype(np.uint8)

    candidate = run()
    candidate[5] = 200
    report = judge([run() for _ in range(4)], candidate)
    assert report.verdict == "fail"
    assert "one element is off by" in render_text(report)


def test_rare_flips_of_a_level_are_noise_even_where_none_was_seen(random):
    levels = random.integers(50, 200, SIZE).astype(np.uint8)

    def run():
        return {f"frame_{i}": levels + (random.random(SIZE) < 0.5 / SIZE) for i in range(40)}

    launches = [run() for _ in range(4)]
    reports = [judge(launches, run()) for _ in range(3)]
    assert all(report.passed for report in reports)
    assert any(row.differing and row.noise.relative_l2 == 0 for r in reports for row in r.rows)
    assert judge(launches, run() | {"frame_0": levels + 1}).verdict == "fail"


def test_rounding_excuses_a_loss_but_never_an_id_or_a_repeatable_job(launch):
    loss, ids = np.float32(0.3), np.arange(SIZE)
    moved = {"loss": np.nextafter(loss, np.float32(1)), "ids": ids + (ids == 9)}
    for scale, expected in ((1e-6, "within"), (0, "differs")):
        launches = [launch(x=scale) | {"loss": loss, "ids": ids} for _ in range(4)]
        found = statuses(judge(launches, launch(x=scale) | moved))
        assert (found["loss"], found["ids"]) == (expected, "differs")


def test_a_race_that_comes_and_goes_is_noise_at_the_level_of_rounding(launch):
    def run(a, b):
        return {name: values.astype(np.float32) for name, values in launch(a=a, b=b).items()}

    launches = [run(0, 0), run(0, 0), run(3e-7, 0), run(0, 0)]
    assert judge(launches, run(3e-7, 3e-7)).passed
    assert statuses(judge(launches, run(0, 1e-5)))["b"] == "differs"


@pytest.mark.parametrize(("scale", "verdict"), [(1, "inconclusive"), (100, "fail")])
def test_chaos_never_passes(launch, scale, verdict):
    report = judge([launch(calm=1e-6, wild=1) for _ in range(4)], launch(calm=1e-6, wild=scale))
    assert (report.verdict, report.rows[0].status) == (verdict, "within")
    assert ("as large as the signal" in render_text(report)) == (verdict == "inconclusive")


@pytest.mark.parametrize(("scale", "verdict"), [(0.15, "pass"), (0.25, "inconclusive")])
def test_chaos_starts_where_noise_is_a_quarter_of_the_signal(launch, scale, verdict):
    assert judge([launch(x=scale) for _ in range(4)], launch(x=scale)).verdict == verdict


def test_other_rows_unevenness_counts_for_more_where_many_elements_differ():
    points = np.random.default_rng(0).standard_normal((4, 20))
    l2 = np.linalg.norm(points[:, None] - points, axis=-1)

    def limit(differing):
        gaps = Gaps(l2, l2 / 10, np.where(l2 > 0, differing, 0))
        return Noise(gaps, SIZE).limit(0.002, Usual(median=0.25, high=0.25))

    assert limit(MANY) > 1.25 * limit(MANY - 1)


def test_a_scalar_far_outside_one_noise_run_does_not_pass():
    assert judge([1.0, 1.000001], 1.0001).verdict == "inconclusive"
    assert judge([1.0, 1.000001], 1.1).verdict == "fail"


@pytest.mark.parametrize("inner", [0, 1e-6])
@pytest.mark.parametrize(
    ("place", "verdict"), [(0, "pass"), (1, "pass"), (0.5, "inconclusive"), (5, "fail")]
)
def test_separate_modes(launch, random, inner, place, verdict):
    gap = 1e-2 * random.standard_normal(SIZE)
    launches = [launch(x=inner)["x"] + mode * gap for mode in (0, 1, 0, 1)]
    report = judge(launches, launch(x=inner)["x"] + place * gap)
    assert (report.verdict, report.noise.modes) == (verdict, ((0, 2), (1, 3)))
    assert "separate modes" in render_text(report)


@pytest.mark.parametrize(
    ("shifts", "suspect"), [((0, 1, 1, 1), "the baseline"), ((0, 0, 1, 0), "the noise run #2")]
)
def test_noise_runs_of_the_new_code_are_suspected(launch, shifts, suspect):
    *launches, new = ({"x": launch(x=1e-6)["x"] + 0.01 * shift} for shift in (*shifts, 1))
    assert judge(launches, new).warnings[0].startswith(f"{suspect} stands apart")


@pytest.mark.parametrize("inner", [0, 1e-6])
@pytest.mark.parametrize("broken", [0, -1])
def test_a_broken_noise_run_does_not_vouch_for_a_broken_candidate(launch, inner, broken):
    good = [launch(x=inner)["x"] for _ in range(4)]
    launches = [*good[:3], broken * SIGNAL]
    assert judge(launches, broken * SIGNAL).verdict == "inconclusive"
    assert judge(launches, good[3]).passed


def test_one_of_several_chaotic_results_does_not_pass(launch):
    launches = [launch(x=1) for _ in range(4)]
    assert judge(launches, launches[2]).verdict == "inconclusive"


@pytest.mark.parametrize(("spread", "verdict"), [(15, "inconclusive"), (0.5, "pass")])
def test_a_common_grey_does_not_hide_unrelated_pictures(random, spread, verdict):
    *launches, rerun = random.normal(128, spread, (5, SIZE)).astype(np.uint8)
    assert judge(launches, rerun).verdict == verdict


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_hides_neither_chaos_nor_a_change(launch, mask):
    def run(**scales):
        return {
            name: np.where(SIGNAL > 1, mask, values).astype(np.float32)
            for name, values in launch(**scales).items()
        }

    launches = [run(calm=1e-5, exact=0, race=race, wild=1) for race in (0, 0, 3e-7, 0)]
    found = statuses(judge(launches, run(calm=1e-5, exact=1e-4, race=3e-7, wild=1)))
    assert found == {"calm": "within", "exact": "differs", "race": "within", "wild": "inconclusive"}


def test_rounding_never_excuses_much_of_the_signal(launch):
    def run(scale):
        return launch(x=1e-6) | {"scale": np.full(1, scale, ml_dtypes.float8_e5m2)}

    assert statuses(judge([run(1) for _ in range(4)], run(1.5)))["scale"] == "differs"


def test_limits_decide_and_tight_ones_are_named(launch):
    launches, rerun, changed = [launch(x=1e-4) for _ in range(4)], launch(x=1e-4), launch(x=1e-2)
    tight = judge(launches, rerun, relative_l2=1e-5)
    assert (tight.verdict, tight.rows[0].broken[0].limit) == ("fail", "relative_l2")
    assert "tighter than the noise for x" in tight.warnings[0]
    loose = judge(launches, changed, relative_l2=0.1)
    assert (loose.verdict, loose.warnings) == ("pass", [])
    assert loose.rows[0].noise.ratio > 50


@pytest.mark.parametrize(
    ("spoil", "limit"),
    [
        (lambda x: x.astype(np.float32), "dtype"),
        (lambda x: x[1:], "shape"),
        (lambda x: np.where(x > 3, np.nan, x), "nan"),
        (lambda x: np.where(x > 3, np.inf, x), "infinity"),
    ],
)
def test_structural_failures_stay_failures(launch, spoil, limit):
    report = judge([launch(x=1e-3) for _ in range(4)], {"x": spoil(launch(x=1e-3)["x"])})
    assert (report.verdict, report.rows[0].broken[0].limit) == ("fail", limit)


def test_a_missing_tensor_stays_missing(launch):
    report = judge([launch(x=1e-3, y=1e-3) for _ in range(4)], launch(x=1e-3))
    assert statuses(report) == {"x": "within", "y": "missing"}


@pytest.mark.parametrize(
    ("bad", "verdict"),
    [
        ({"y": SIGNAL}, "error"),
        ({"x": SIGNAL[1:]}, "error"),
        ({"x": SIGNAL.astype(np.float16)}, "error"),
        ({"x": np.where(SIGNAL > 3, np.nan, SIGNAL)}, "inconclusive"),
    ],
)
def test_a_bad_noise_run_neither_passes_a_row_nor_hides_a_change(launch, bad, verdict):
    launches = [launch(x=1e-6), bad, launch(x=1e-6), launch(x=1e-6)]
    for given in (launches, launches[:2]):
        report = judge(given, launch(x=1e-6))
        assert report.verdict == verdict
        assert "noise run #1" in report.rows[0].message
    assert judge(launches, launch(x=1e-4)).verdict == "fail"


def test_the_sides_themselves_are_no_noise_runs(launch, tmp_path):
    old, new, other = (tmp_path / f"{name}.npz" for name in ("old", "new", "other"))
    for path in (old, new, other):
        np.savez(path, **launch(x=1e-6))
    (tmp_path / "link.npz").symlink_to(new)
    with pytest.raises(twinrun.TwinrunError, match="is the candidate"):
        judge([old, other, tmp_path / "link.npz"], new)
    with pytest.raises(twinrun.TwinrunError, match="is the baseline itself"):
        judge([old, old], new)
    assert judge([old, old, other, other], new).noise.runs == [str(other)]
    (tmp_path / "copy.npz").write_bytes(new.read_bytes())
    assert "proves nothing" in judge([old, other, tmp_path / "copy.npz"], new).warnings[0]


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_magnitude_does_not_matter(launch, scale):
    launches = [launch(x=1e-6)["x"] * scale for _ in range(5)]
    assert judge(launches[:4], launches[4]).passed
    assert judge(launches[:4], launches[4] * 1.0001).verdict == "fail"


def test_the_report_survives_json(launch, tmp_path):
    def run(**scales):
        return launch(**scales) | {"empty": np.zeros(0), "zero": np.zeros(3)}

    launches = [run(a=0, b=1e-6, c=1, d=1e-6) for _ in range(4)]
    report = judge(launches, run(a=1e-6, b=1e-3, c=1, d=1e-6) | {"zero": np.ones(3)})
    (tmp_path / "report.json").write_bytes(strict_json(report))
    assert render_text(read_report(tmp_path / "report.json")) == render_text(report)


def test_a_judge_takes_its_rows_from_the_noise_and_the_first_line_says_so(launch):
    report = judge([launch(x=1e-6) for _ in range(3)], launch(x=1e-3), judge="embeddings")
    assert report.passed
    assert "--noise has no bearing on the rows that the embeddings judge" in report.caveats[0]


def test_a_map_joins_the_candidate_before_it_meets_the_noise(launch):
    launches = [launch(x=1e-6) for _ in range(4)]
    contract = {"map": [{"from": "rank{rank}", "to": "x", "join": 0}]}
    for scale, verdict in ((1e-6, "pass"), (1e-5, "fail")):
        shards = dict(zip(("rank0", "rank1"), np.split(launch(x=scale)["x"], 2), strict=True))
        assert judge(launches, shards, contract=contract).verdict == verdict
