"""Pictures of a report's findings. They come from the original files and are never stored."""

from msgspec import Struct, field

HEAT_COLOURS = (
    *("#14121d", "#2a1a55", "#431a70", "#5c1d7a", "#76227c", "#902879", "#ab3071", "#c53a65"),
    *("#db4a55", "#ec6244", "#f68035", "#fba02c", "#fcc13a", "#f9e063", "#fcfbb0"),
)
"""The first means no difference at all. The others are even steps up to a picture's peak."""
NOT_FINITE_COLOUR = "#2ee6e6"


class Picture(Struct, frozen=True):
    media_type: str
    data: bytes
    width: int
    height: int


class Heat(Struct, frozen=True):
    """The largest difference in each cell of a plane, on the scale of the row's figures."""

    picture: Picture
    axes: tuple[int, int]
    peak: float
    finite: bool
    """False when some cell has a NaN or an infinity on one side only."""


class AxisProfile(Struct, frozen=True):
    """The largest difference along one axis. Infinite where one side is not finite."""

    axis: int
    span: int
    """How many indices each value stands for."""
    values: list[float]


class FramePair(Struct, frozen=True):
    index: tuple[int | None, ...]
    """The frame's place in its tensor, with None for the axes that it spans."""
    baseline: Picture
    candidate: Picture
    difference: Heat
    count: int
    """How many frames the tensor has."""


class RowPictures(Struct, frozen=True):
    name: str
    profiles: list[AxisProfile]
    plane: Heat | None
    frames: list[FramePair]


class Pictures(Struct, kw_only=True):
    rows: list[RowPictures] = field(default_factory=list)
    inputs: dict[int, Picture] = field(default_factory=dict)
    """What an engine was shown, by the frame's index."""
    lacking: list[str] = field(default_factory=list)
    """Why some pictures could not be made."""
