import numpy as np
import pytest
from scipy.spatial.distance import cosine

import twinrun
from twinrun.render.text import render_text


def vectors(seed=0):
    return np.random.default_rng(seed).standard_normal((3, 1000, 64))


def test_one_wrong_vector_is_named():
    new = vectors()
    new[2, 777] = new[2, 778]
    report = twinrun.compare(vectors(), new.astype("f2"), judge="embeddings")
    figures = report.rows[0].meaning.figures
    assert (report.verdict, figures.parts, figures.below) == ("fail", 3000, 1)
    assert figures.least == pytest.approx(1 - cosine(*vectors()[2, 777:779]), abs=1e-3)
    assert "vector [2, 777]" in render_text(report)


def test_cosine_min_holds_for_each_vector():
    new = vectors() + vectors(1) / 4
    for limit, verdict in ((0.9, "pass"), (0.96, "fail")):
        rule = {"judge": "embeddings", "cosine_min": limit}
        assert twinrun.compare(vectors(), new, contract={"rule": [rule]}).verdict == verdict


@pytest.mark.parametrize("scale", [1e-200, 5, 1e200])
def test_a_change_of_length_passes_and_is_mentioned(scale):
    report = twinrun.compare(vectors(), vectors() * scale, judge="embeddings")
    assert report.passed
    assert "changed in length" in render_text(report).splitlines()[0]


def test_a_vector_of_zeros_equals_only_itself():
    padded = vectors()
    padded[0, 5] = 0
    assert twinrun.compare(padded, padded.astype("f4"), judge="embeddings").passed
    assert twinrun.compare(vectors(), padded, judge="embeddings").verdict == "fail"


def test_a_reference_sets_the_limit():
    old, new, bad = (vectors() + vectors(s) * size for s, size in ((1, 0.2), (2, 0.2), (3, 0.6)))
    options = {"judge": "embeddings", "reference": vectors()}
    assert twinrun.compare(old, new, **options).passed
    assert twinrun.compare(old, bad, **options).verdict == "fail"


@pytest.mark.parametrize("values", [np.arange(6), np.ones((4, 1)), np.ones((0, 8))])
def test_what_holds_no_vectors_does_not_pass(values):
    sides = [{"x": values.copy(), "y": vectors()} for _ in "ab"]
    assert not twinrun.compare(*sides, judge="embeddings").rows[0].passed


def test_vectors_that_are_all_alike_are_mentioned():
    old = vectors()[0] + 30
    report = twinrun.compare(old, old[::-1], judge="embeddings")
    assert report.caveats == ["the limit cannot tell one vector from the next"]
    assert not twinrun.compare(vectors(), vectors().astype("f2"), judge="embeddings").caveats
