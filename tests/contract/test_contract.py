import json
from pathlib import Path

import numpy as np
import pytest

import twinrun
from twinrun.base.errors import TwinrunError
from twinrun.contract import Rule, make_criteria, matches
from twinrun.contract.globs import GlobIndex

TOML = '[[rule]]\nmatch = "*a"\natol = 1e-3\n\n[[rule]]\nmatch = "b"\nrmse = 2\n'
JSON = '{"rule": [\n{"match": "*a", "atol": 0.001},\n{"match": "b", "rmse": 2.0}]}'
YAML = "rule:\n  - match: '*a'\n    atol: 1e-3\n  - match: b\n    rmse: 2\n"
CLASSIC = {
    "latent": {"atol": 0.03, "rtol": 0.03, "relative_l2_max": 0.01},
    "pixels_normalized_minus1_plus1": {"max_abs": 0.03, "rmse": 0.01},
    "scope": "Saved chunks",
}


def load_contract(source):
    return make_criteria(source).contract


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "text"), [("c.toml", TOML), ("c.JSON", JSON), ("c.yml", YAML)])
def test_every_spelling_means_the_same(tmp_path, monkeypatch, name, text, newline, encoding):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).write_text(text, encoding, newline=newline)
    contract = load_contract(f"~/{name}")
    assert contract.rules == (Rule(match="*a", atol=0.001), Rule(match="b", rmse=2.0))
    assert contract.sha256 == "454c37fd36db57e566971b8a68c5ffcb312a4b9868b28b8b4821d105d4a60243"


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        (
            "c.toml",
            TOML.replace("rmse", "rsme"),
            r"line 7: unknown key 'rsme'. Did you mean 'rmse'",
        ),
        ("c.yaml", YAML.replace("rmse", "rsme"), r"line 5: unknown key 'rsme'"),
        ("c.json", JSON.replace("rmse", "rsme"), r"line 3: unknown key 'rsme'"),
        ("c.toml", TOML.replace("[rule]", "[rules]"), r"line 1: unknown key 'rules'.*'rule'"),
        ("c.toml", TOML + 'atol = "0.1"', r"line 8: rule\[1\].atol: expected `float`, got `str`"),
        ("c.toml", TOML + "atol = -1", r"line 8: .*>= 0"),
        ("c.toml", TOML + "atol = nan", r"line 8: .*>= 0"),
        ("c.toml", TOML + "atol = true", r"line 8: .*got `bool`"),
        ("c.toml", TOML + "atol = inf", r"line 5: .*atol must be finite"),
        ("c.toml", TOML + "atol = 0,1", r"not valid TOML.*line 8"),
        ("c.toml", TOML + "rescale = { form = [0, 1] }", r"line 8: .*Did you mean 'from'"),
        ("c.toml", TOML + "rescale = { from = [0, 1], to = [1, 1] }", r"line 8: .*low below high"),
        ("c.yaml", YAML.replace("'*a'", "*a"), r"line 2.*in quotes"),
        ("c.yaml", YAML + "    rmse: 9", r"'rmse' is given twice.*line 6"),
        ("c.yaml", YAML + "    atol:", r"line 6: .*atol has no value"),
        ("c.json", '{"rule": [{"atol": 1, "atol": 9}]}', r"'atol' is given twice"),
        ("c.yaml", "", r"holds no rules"),
        ("c.toml", "", r"holds no rules"),
        ("c.toml", "atol = 1", r"line 1: unknown key 'atol'. It belongs inside a 'rule' table"),
        ("c.toml", TOML + 'scope = "x"', r"line 8: .*'scope'. It belongs at the top"),
        ("c.toml", "[rule]\natol = 1", r"line 1: .*write \[\[rule]]"),
        ("c.toml", TOML + "rescale = { from = [0, 1e300], to = [0, 1e-300] }", "too far apart"),
        ("c.toml", "version = 2\n" + TOML, r"version 2.*Upgrade"),
        ("c.toml", '[detections]\nboxes = "b"\nbox_format = "xyxy"', r"line 1: .*name the logits"),
    ],
)
def test_a_bad_contract_names_the_line_and_the_cause(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(TwinrunError, match=complaint) as caught:
        load_contract(tmp_path / name)
    assert name in str(caught.value)


def test_limits_and_a_contract_do_not_mix():
    with pytest.raises(TwinrunError, match="both given"):
        make_criteria({"rule": [{}]}, atol=1)


@pytest.mark.parametrize("document", [CLASSIC, {"contract": CLASSIC, "rows": []}])
def test_a_classic_contract_is_taken_as_it_is(tmp_path, document):
    (tmp_path / "c.json").write_text(json.dumps(document))

    def verdict(pixels, change, latent=1.0):
        baseline = {"latent_0": np.array([latent]), "pixels_0": pixels}
        candidate = baseline | {"pixels_0": pixels + change}
        return twinrun.compare(baseline, candidate, contract=tmp_path / "c.json").verdict

    assert verdict(np.zeros(4, np.uint8), 1) == "pass"
    assert verdict(np.zeros(4, np.uint8), 2) == "fail"
    assert verdict(np.zeros(4), 0.005) == "pass"
    assert verdict(np.zeros(4), 0.5) == "fail"
    assert verdict(np.zeros(4), 0, latent=np.inf) == "fail"


def test_the_first_rule_that_fits_judges_and_the_rest_must_be_equal():
    baseline = {name: np.zeros(1) for name in ("x_1", "x_2", "y")}
    candidate = {name: np.ones(1) for name in baseline}
    rules = [{"match": "x_2", "atol": 0.5}, {"match": "x*", "atol": 1}]
    report = twinrun.compare(baseline, candidate, contract={"rule": rules})
    assert [(row.rule, row.passed) for row in report.rows] == [(1, True), (0, False), (None, False)]
    shadowed = twinrun.compare(baseline, candidate, contract={"rule": rules[::-1]})
    assert "rule 2 (match = 'x_2') judges nothing" in shadowed.warnings[0]


def test_a_rule_must_fit_a_row_before_selection():
    run = {"a": np.zeros(1), "b": np.zeros(1)}
    assert twinrun.compare(run, run, contract={"rule": [{"match": "b"}]}, exclude="b").passed
    with pytest.raises(TwinrunError, match=r"rule 1 .* fits no row"):
        twinrun.compare(run, run, contract={"rule": [{"match": "c"}]})


def test_limits_may_be_numpy_numbers():
    contract = load_contract({"rule": [{"atol": np.float32(0.5), "rmse": np.float64(2)}]})
    assert contract.rules == (Rule(atol=0.5, rmse=2.0),)


def test_a_report_with_no_limits_or_no_scope_is_a_contract_too():
    assert load_contract({"contract": {}, "rows": []}).rules == ()
    assert len(load_contract({"contract": CLASSIC | {"scope": None}}).rules) == 2


def test_a_stored_contract_keeps_its_digest():
    contract = load_contract(Path(__file__).parents[1] / "samples/contract-v1.toml")
    assert contract.sha256 == "274dfabb09223fcf9d178a45035075d08c47cfa430d5052baeb8f6893f5289a9"


def test_the_index_of_many_globs_finds_what_trying_each_would():
    random = np.random.default_rng(0)

    def texts(letters, count):
        return ["".join(random.choice(list(letters), random.integers(7))) for _ in range(count)]

    globs = [*texts("aab1**?[[]]!-", 600), "*[1]", "*a[01]", "*[12]b", "*[0-2]", "*[!1]"]
    index = GlobIndex(globs)
    for name in [*texts("aab1[]!-*", 200), *globs[:50]]:
        assert index.fitting(name) == [at for at, glob in enumerate(globs) if matches(name, glob)]


def test_judge_options_become_rules_with_the_globs_first():
    rules = make_criteria(judge=["image", "*a=b*=mask"], atol=1).contract.rules
    assert rules == (Rule(match="*a=b*", judge="mask"), Rule(judge="image", atol=1))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"judge": "logit"}, "Did you mean 'logits'"),
        ({"judge": ["mask", "image"]}, "both mask and image"),
        ({"judge": "mask", "contract": {"scope": "x"}}, "both given"),
        ({"contract": {"rule": [{"kl_max": 1}]}}, 'kl_max goes with judge = "logits" or'),
        ({"contract": {"rule": [{"judge": "mask", "axes": "HW"}]}}, 'goes with judge = "image"'),
        ({"contract": {"rule": [{"judge": "logits", "kl_max": float("inf")}]}}, "must be finite"),
        ({"contract": {"rule": [{"reference_factor": 0}]}}, "reference_factor"),
    ],
)
def test_a_key_that_would_be_ignored_is_refused(options, complaint):
    with pytest.raises(TwinrunError, match=complaint):
        make_criteria(**options)
