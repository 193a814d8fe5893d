import av
import numpy as np
import pytest
from PIL import Image

import twinrun
from tests.sources.media import FRAMES, write_video
from tests.sources.reading import arrays_of, lists_of, refusal_of
from twinrun.sources import collect
from twinrun.sources.formats import videos

RGB = FRAMES[0]
DEEP = RGB.astype(np.uint16) * 256 + FRAMES[1]


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("t.png", RGB),
        ("t.PNG", np.dstack([RGB, RGB[..., 0]])),
        ("t.png", RGB[..., 0]),
        ("t.png", RGB[..., 0] > 127),
        ("t.png", DEEP[..., 0]),
        ("t.bmp", RGB),
        ("t.webp", RGB),
    ],
)
def test_lossless_pictures(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name, lossless=True)
    (tensor,) = collect(tmp_path).tensors
    assert (tensor.name, tensor.dtype) == ("t", pixels.dtype.name)
    assert np.array_equal(tensor.read(), pixels)


def test_jpeg(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "t.jpg")
    with Image.open(tmp_path / "t.jpg") as picture:
        assert lists_of(tmp_path) == {"t": np.asarray(picture).tolist()}


def test_a_palette_gives_colours(tmp_path):
    picture = Image.new("P", (1, 1))
    picture.putpalette([9, 8, 7])
    picture.save(tmp_path / "t.png")
    assert lists_of(tmp_path) == {"t": [[[9, 8, 7]]]}


def test_sixteen_bit_colour_keeps_its_low_bytes(tmp_path):
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *DEEP.shape[:2], "rgb48be"
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(DEEP, format="rgb48be"))
    (tmp_path / "t.png").write_bytes(bytes(packet))
    assert lists_of(tmp_path) == {"t": DEEP.tolist()}


@pytest.mark.parametrize("name", ["t.png", "t.gif"])
def test_every_frame_of_an_animation_counts(tmp_path, name):
    frames = FRAMES[:3] // 128 * 255
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / name, save_all=True, append_images=rest)
    assert lists_of(tmp_path) == {"t": frames.tolist()}


def test_a_video_fails_at_the_frame_that_changed_or_went(tmp_path):
    changed = FRAMES[:-1].copy()
    changed[10, 3, 4, 1] ^= 1
    baseline = write_video(tmp_path / "clip.mkv")
    assert twinrun.compare(baseline, write_video(tmp_path / "same.avi")).passed
    report = twinrun.compare(baseline, write_video(tmp_path / "changed.mkv", changed))
    assert [row.status for row in report.rows] == ["identical"] * 10 + ["differs", "missing"]
    assert (report.rows[10].name, report.rows[10].worst.index) == ("clip:frame_10", (3, 4, 1))


def test_frames_in_any_order_and_after_a_rewrite(tmp_path, monkeypatch):
    monkeypatch.setattr(videos, "_RECENT_BYTES", 0)
    for frames in (FRAMES, FRAMES[::-1]):
        tensors = collect(write_video(tmp_path / "t.mkv", frames)).tensors
        for index in (11, 9, 0, 5, 0):
            assert np.array_equal(tensors[index].read(), frames[index])


def test_a_deep_video_is_not_cut_to_eight_bits(tmp_path):
    path = write_video(tmp_path / "t.mkv", DEEP[None], pixels="gbrp16le")
    assert lists_of(path) == {"t:frame_0": DEEP.tolist()}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("t.mp4", "libx264", {"audio": True}),
        ("t.mp4", "libx264", {"movflags": "faststart"}),
        ("t.mkv", "libx264", {"audio": True}),
        ("t.mkv", "libx264", {}),
        ("t.webm", "libvpx-vp9", {}),
        ("t.avi", "mpeg4", {}),
    ],
)
def test_lossy_videos_whole_and_cut(tmp_path, name, codec, options):
    path = write_video(tmp_path / name, codec=codec, pixels="yuv420p", **options)
    with av.open(str(path)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(expected) == len(FRAMES)
    assert np.array_equal(list(arrays_of(path).values()), expected)
    whole = path.read_bytes()
    for percent in range(10, 90, 7):
        path.write_bytes(whole[: len(whole) * percent // 100])
        assert "cut short" in refusal_of(path)
