import hashlib
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest

from twinrun.base.errors import TwinrunError
from twinrun.runners.inputs import Preprocessing, open_inputs, read_pictures

PIXELS = Preprocessing(dtype="uint8", layout="nhwc")


def numbered(number):
    """Ten stripes that spell `number` in binary, and survive compression."""
    stripes = np.repeat([255 * (number >> bit & 1) for bit in range(10)], 16)
    return np.broadcast_to(stripes[None, :, None], (32, 160, 3)).astype(np.uint8, order="C")


def number_in(picture):
    return sum(int(picture[16, 16 * bit + 8, 0] > 127) << bit for bit in range(10))


def numbers(path, **options):
    samples = open_inputs(path, preprocess=PIXELS, **options)
    return [number_in(sample.arrays["input"][0]) for sample in samples]


def write_video(path, ticks, rate=30, picture=numbered, prepare=lambda stream: None, **colour):
    """H.264 with B-frames and sparse keyframes. Frame k is shown at ticks[k] / rate."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"g": "25", "bf": "2", "preset": "veryfast"})
        stream.height, stream.width = picture(0).shape[:2]
        prepare(stream)
        for number, tick in enumerate(ticks):
            frame = av.VideoFrame.from_ndarray(picture(number), "rgb24")
            frame = frame.reformat(format="yuv420p", **colour)
            frame.pts, frame.time_base = tick, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module", params=["mp4", "mkv", "ts", "h264"])
def video(request, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / f"clip.{request.param}", range(90))


def test_frames_are_exact_and_carry_their_time(video):
    inputs = open_inputs(video, frames=[89, 0, 26, 26, 49], preprocess=PIXELS)
    samples = list(inputs)
    assert [number_in(sample.arrays["input"][0]) for sample in samples] == [0, 26, 49, 89]
    assert [sample.source_time * 30 for sample in samples] == pytest.approx(
        [0, 26, 49, 89], abs=0.02
    )
    assert (inputs.count, samples[1].name, samples[1].picture_size) == (4, "frame_26", (32, 160))
    assert [sample.sha256 for sample in inputs] == [
        hashlib.sha256(sample.arrays["input"].tobytes()).hexdigest() for sample in samples
    ]


def test_start_and_fps_apply_before_frames_are_counted(video):
    assert numbers(video, start=1, fps=10, frames=[0, 2, 19]) == [30, 36, 87]
    assert numbers(video, start=2.9) == [87, 88, 89]
    assert numbers(video, fps=30) == numbers(video) == list(range(90))


def test_a_frame_past_the_end_is_an_error_after_the_others(video):
    samples = iter(open_inputs(video, start=1, fps=10, frames=[19, 20]))
    assert next(samples).index == 19
    with pytest.raises(
        TwinrunError, match="no frame 20: its frames from 1 s at 10 fps are 0 to 19"
    ):
        next(samples)
    with pytest.raises(TwinrunError, match="ends before 3 s"):
        list(open_inputs(video, start=3))


def test_a_picture_is_found_again_by_its_time(video):
    samples = list(open_inputs(video, fps=7, frames=[1, 5, 20], preprocess=PIXELS))
    pictures = read_pictures(samples[0].path, [sample.source_time for sample in samples])
    for sample, picture in zip(samples, pictures, strict=True):
        np.testing.assert_array_equal(picture, sample.arrays["input"][0])


def test_a_variable_rate_uses_each_frames_own_time(tmp_path):
    video = write_video(tmp_path / "clip.mkv", [0, 1, 2, 10, 11, 30], rate=10)
    assert [sample.source_time for sample in open_inputs(video)] == [0, 0.1, 0.2, 1, 1.1, 3]
    assert numbers(video, fps=1) == [0, 3, 4, 5]


@pytest.mark.parametrize(("matrix", "tag"), [("ITU709", 1), ("ITU601", 6)])
def test_colours_follow_the_videos_own_matrix(tmp_path, matrix, tag):
    green = np.full((32, 32, 3), (20, 200, 40), np.uint8)
    video = write_video(
        tmp_path / "clip.mp4",
        range(2),
        picture=lambda _: green,
        prepare=lambda stream: setattr(stream.codec_context, "colorspace", tag),
        dst_colorspace=matrix,
    )
    np.testing.assert_allclose(next(read_pictures(str(video), [0])), green, atol=4)


def test_a_rotated_video_is_turned_upright(tmp_path):
    video = write_video(
        tmp_path / "clip.mp4", range(2), prepare=lambda stream: stream.set_display_rotation(90)
    )
    picture = next(read_pictures(str(video), [1 / 30]))
    # A quarter turn anticlockwise takes the lit stripe from the left to the bottom.
    assert picture.shape == (160, 32, 3)
    assert picture[-8, 16, 0] > 200


def test_memory_does_not_grow_with_the_frames(tmp_path):
    video = write_video(tmp_path / "clip.mp4", range(300))

    def peak(count):
        tracemalloc.start()
        try:
            assert sum(1 for _ in open_inputs(video, frames=range(count))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(300) < 2 * peak(30)


def test_a_name_with_a_colon_is_a_file(tmp_path, monkeypatch):
    write_video(tmp_path / "cam:1.mp4", range(2))
    monkeypatch.chdir(tmp_path)
    assert numbers("cam:1.mp4") == [0, 1]


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_a_file_that_is_no_video_is_named(tmp_path, content):
    (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(TwinrunError, match=r"cannot decode .*clip\.mp4"):
        list(open_inputs(tmp_path / "clip.mp4"))


def test_damage_is_an_error_and_never_shifts_the_frames(tmp_path):
    video = write_video(tmp_path / "clip.ts", range(90))
    whole = video.read_bytes()
    middle = len(whole) // 376 * 188
    video.write_bytes(whole[:middle] + whole[middle + 188 * 12 :])
    with pytest.raises(TwinrunError, match=r"clip\.ts is damaged"):
        numbers(video)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frames": []}, "--frames takes"),
        ({"frames": [-1]}, "--frames takes"),
        ({"start": -1}, "--start is -1"),
        ({"start": float("nan")}, "--start is nan"),
        ({"fps": 0}, "--fps is 0"),
        ({"fps": float("inf")}, "--fps is inf"),
    ],
)
def test_bad_sampling_is_refused_before_decoding(tmp_path, options, message):
    (tmp_path / "clip.mp4").touch()
    with pytest.raises(TwinrunError, match=message):
        open_inputs(tmp_path / "clip.mp4", **options)
