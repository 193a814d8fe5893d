import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinrun
from tests.checks.noise.trials import NOISES, STEADY_NOISES, contract_trial
from twinrun.checks.calibrate.contract import contract_text
from twinrun.checks.calibrate.globs import BAND, group_rows
from twinrun.checks.calibrate.limits import calibrate
from twinrun.contract import matches
from twinrun.sources import collect

SIGNAL = np.random.default_rng(0).standard_normal(2000)


def launch(seed, scales):
    random = np.random.default_rng(seed + 1)
    return {name: SIGNAL + scale * random.standard_normal(2000) for name, scale in scales.items()}


def calibrated(runs, margin=3, exclude=()):
    return calibrate([collect(run) for run in runs], margin, exclude)


def contract_for(runs, **options):
    return tomllib.loads(contract_text(calibrated(runs, **options)))


def test_like_noise_gives_one_rule_at_the_stated_margin():
    runs = [launch(seed, {f"layer.{i}": 1e-4 for i in range(40)}) for seed in range(4)]
    [rule] = contract_for(runs, margin=5)["rule"]
    assert rule == {"match": "*", "relative_l2": pytest.approx(5 * 2**0.5 * 1e-4, rel=0.1)}
    assert "Margin: 5x" in contract_text(calibrated(runs, margin=5))


def test_growing_noise_keeps_early_limits_tight_and_exact_rows_exact():
    scales = {
        f"{phase}latent_{step:02}": 1e-6 * 1.3**step * (step > 0)
        for phase in ("", "steady_")
        for step in range(20)
    }
    contract = contract_for([launch(seed, scales) for seed in range(4)])
    assert len(contract["rule"]) <= 8
    baseline = launch(0, scales)
    assert twinrun.compare(baseline, launch(9, scales), contract=contract).passed
    changed = launch(9, scales | {"latent_00": 1e-12, "latent_01": 2e-5})
    rows = twinrun.compare(baseline, changed, contract=contract).rows
    assert [row.name for row in rows if not row.passed] == ["latent_00", "latent_01"]


@given(
    st.dictionaries(
        st.text("ab_019*?[]:", min_size=1, max_size=5),
        st.sampled_from([0, 1, 1.5, 2.5, 100]),
        max_size=25,
    )
)
def test_each_row_falls_to_a_rule_that_suits_it(limits):
    groups = group_rows(limits)
    for name, limit in limits.items():
        group = next((group for group in groups if matches(name, group.glob)), None)
        if limit:
            assert name in group.names
            assert max(limits[other] for other in group.names) <= BAND * limit
        else:
            assert group is None


def test_repeatable_launches_give_exact_equality():
    assert contract_for([{"x": SIGNAL}, {"x": SIGNAL.copy()}]) == {}


def test_rounding_has_room_in_a_noisy_job_but_ids_have_none():
    loss, ids = np.float32(0.3), np.arange(100)
    half = np.where(SIGNAL > 1, -65504, SIGNAL).astype(np.float16)
    runs = [
        launch(seed, {"x": 1e-6}) | {"loss": loss, "ids": ids, "half": half} for seed in range(4)
    ]
    contract = contract_for(runs)

    def failures(**moved):
        rows = twinrun.compare(runs[0], runs[1] | moved, contract=contract).rows
        return [row.name for row in rows if not row.passed]

    flipped = half.copy()
    flipped[0] = np.nextafter(half[0], np.float16(9))
    assert failures(loss=np.nextafter(loss, np.float32(1)), half=flipped) == []
    moved = failures(loss=loss * np.float32(1.00001), ids=ids + (ids == 9), half=half + 0.01)
    assert moved == ["half", "ids", "loss"]


def test_reruns_meet_the_contract_from_a_snapshot_and_a_change_does_not(tmp_path):
    for kind in STEADY_NOISES:
        assert contract_trial(0, NOISES[kind], tmp_path) == (False, True)


@pytest.mark.parametrize("hide", [lambda x: 128 + 10 * x, lambda x: np.where(SIGNAL > 1, -1e9, x)])
def test_chaos_is_refused_behind_an_offset_or_a_mask(hide):
    [row] = calibrated([hide(launch(seed, {"x": 1})["x"]) for seed in range(4)]).rows
    assert "as much as the signal" in row.refusal


def test_scalars_get_a_wider_margin_and_say_so():
    text = contract_text(calibrated([{"loss": 1 + 1e-6 * k} for k in (0, 1, 3, 2)]))
    assert "widened to" in text


def test_chaos_is_refused_unless_left_ungated():
    scales = {"calm": 1e-6, 'wild "one"': 1}
    runs = [launch(seed, scales) for seed in range(3)]
    assert [row.name for row in calibrated(runs).rows if row.refusal] == ['wild "one"']
    contract = contract_for(runs, exclude=('wild "*',))
    rows = twinrun.compare(runs[0], launch(9, scales), contract=contract).rows
    assert [row.status for row in rows] == ["within", "not_judged"]


def test_nans_are_allowed_only_where_every_launch_has_them():
    runs = [launch(seed, {"a": 1e-6, "b": 1e-6, "c": 0}) for seed in range(4)]
    for run in runs:
        run["b"][0] = run["c"][0] = np.nan
    contract = contract_for(runs[:3])
    assert twinrun.compare(runs[0], runs[3], contract=contract).passed
    assert {rule["match"] for rule in contract["rule"] if "equal_nan" in rule} == {"b", "c"}
    runs[1]["a"][0] = np.nan
    assert [row.name for row in calibrated(runs).rows if row.refusal] == ["a"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("other", [{"a": SIGNAL}, {"a": SIGNAL, "b": SIGNAL[1:]}])
def test_launches_of_another_form_are_an_error(order, other):
    with pytest.raises(twinrun.TwinrunError, match="Give complete launches"):
        calibrated([{"a": SIGNAL, "b": SIGNAL}, other][::order])
