"""Small videos, written by FFmpeg."""

import av
import numpy as np

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 16, 32, 3), np.uint8)


def write_video(path, frames=FRAMES, codec="ffv1", pixels="bgr0", audio=False, **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=10)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        sound = container.add_stream("aac", rate=8000, layout="mono") if audio else None
        for frame in frames:
            layout = "rgb24" if frame.dtype == np.uint8 else "rgb48le"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format=layout)))
        container.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 16000), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(sound.encode(silence) + sound.encode())
    return path
