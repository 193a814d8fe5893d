"""Make an eight-second video that pans across four of scikit-image's sample photos.

python make_video.py VIDEO.mp4
"""

import sys
from importlib.metadata import distribution
from pathlib import Path

import av
from PIL import Image, ImageOps

PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png"]
WIDTH, HEIGHT = 640, 480
RATE = 10
FRAMES_A_PHOTO = 20
PIXELS_A_FRAME = 2


def pictures():
    margin = FRAMES_A_PHOTO * PIXELS_A_FRAME
    for name in PHOTOS:
        with Image.open(distribution("scikit-image").locate_file(f"skimage/data/{name}")) as photo:
            scene = ImageOps.fit(
                photo.convert("RGB"), (WIDTH + margin, HEIGHT), centering=(0.5, 0.2)
            )
        for left in range(0, margin, PIXELS_A_FRAME):
            yield scene.crop((left, 0, left + WIDTH, HEIGHT))


def main(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        # One thread, so that the pixels do not depend on the machine's cores.
        stream = container.add_stream("libx264", RATE, {"crf": "18", "threads": "1"})
        stream.width, stream.height = WIDTH, HEIGHT
        for picture in pictures():
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
