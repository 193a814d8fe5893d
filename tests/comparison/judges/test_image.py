import numpy as np
import pytest
from skimage.metrics import structural_similarity

import twinrun
from twinrun.render.text import render_text


def clip(frames=5):
    """Time, height, width, channel."""
    t, y, x, c = np.ogrid[:frames, :24, :32, :3]
    return (127 + 100 * np.sin(y / 3 + t) * np.cos(x / 4 + c)).astype("u1")


def judge(old, new, **keys):
    return twinrun.compare(old, new, contract={"rule": [{"judge": "image", **keys}]})


@pytest.mark.parametrize("axes", ["THWC", "TCHW", "CTHW", "NCTHW", "NTCHW"])
def test_the_worst_frame_is_found_in_any_layout(axes):
    new = clip()
    new[3] //= 2
    expected = structural_similarity(clip()[3], new[3], channel_axis=-1)

    def laid_out(frames):
        frames = frames.transpose(["THWC".index(axis) for axis in axes.lstrip("N")])
        return frames[None] if "N" in axes else frames

    report = judge(laid_out(clip()), laid_out(new))
    figures = report.rows[0].meaning.figures
    assert (report.verdict, figures.parts, figures.below) == ("fail", 5, 1)
    assert figures.least == pytest.approx(expected)
    assert "frame 3: SSIM" in render_text(report)


@pytest.mark.parametrize("scaled", [lambda x: x, lambda x: x / 255, lambda x: x / 127.5 - 1])
def test_dither_passes_and_noise_fails_on_any_scale(scaled):
    random = np.random.default_rng(0)
    for size, verdict in ((1, "pass"), (25, "fail")):
        noisy = (clip() + random.integers(-size, size + 1, clip().shape)).astype("u1")
        assert judge(scaled(clip()), scaled(noisy)).verdict == verdict


def test_swapped_colours_fail():
    assert judge(clip()[0], clip()[0, ..., ::-1]).verdict == "fail"


def test_axes_settle_a_shape_that_leaves_doubt():
    old = clip(3).transpose(3, 0, 1, 2)[None]
    new = old.copy()
    new[0, :, 2] = 0
    assert 'axes = "NCTHW"' in judge(old, new).rows[0].message
    assert judge(old, new, axes="NCTHW").rows[0].meaning.figures.worst[0].index == (2,)
    assert "does not fit" in judge(old, new, axes="CHW").rows[0].message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (clip(), clip() / 255, "different scales"),
        (np.ones(99), np.ones(99), "a height and a width"),
        (np.ones((9, 9), "i8"), np.ones((9, 9), "i8"), "uint8"),
        (np.ones((5, 99)), np.ones((5, 99)), "at least 7 by 7"),
    ],
)
def test_what_is_no_picture_is_refused(old, new, words):
    (row,) = judge(old, new).rows
    assert row.status == "error"
    assert words in row.message


def test_the_scale_of_the_levels_does_not_change_the_figure():
    old = clip(1)[0]
    old[:12], old[0, :2, 0] = 127, (0, 255)
    new = old.copy()
    new[1:12] += 2
    levels, signed = (judge(f(old), f(new)) for f in (np.asarray, lambda x: x / 127.5 - 1))
    assert signed.passed
    least = levels.rows[0].meaning.figures.least
    assert signed.rows[0].meaning.figures.least == pytest.approx(least)


@pytest.mark.parametrize(("offset", "outlier"), [(100, 0), (0, 1e3), (0, -65504)])
def test_a_range_that_blinds_ssim_is_refused(offset, outlier):
    old, new = clip() / 255 + offset, clip()[::-1] / 255 + offset
    old[:, :9] = new[:, :9] = offset + outlier
    assert "SSIM would pass any picture" in judge(old, new).rows[0].message
    assert judge(old, old.copy()).passed


def test_a_flat_picture_is_judged():
    grey = np.full((24, 32), 0.5)
    assert judge(grey, grey + 0.001).passed
