"""How a picture becomes the 8-bit array that a model is given."""

from dataclasses import dataclass

ImageShape = tuple[int, int, int]


@dataclass(frozen=True)
class View:
    """A shape and the way to it. `Card` explains `crop` and `white`.

    Attributes:
        original: The picture keeps its own size, and `shape` is for hosts that need a fixed one.
        full_decoding: Even a large JPEG is decoded whole before it is shrunk, as the digests that
            format 1 stored need.
    """

    shape: ImageShape
    crop: float | None = None
    white: int | None = None
    original: bool = False
    full_decoding: bool = False

    @classmethod
    def of(cls, view: "View | ImageShape") -> "View":
        return view if isinstance(view, View) else cls(view)
