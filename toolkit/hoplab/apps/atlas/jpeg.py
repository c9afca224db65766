"""From a JPEG file's bytes to an array, by Pillow's libjpeg, which decodes without the GIL."""

import struct
from io import BytesIO

import numpy as np
from PIL import Image

from hoplab.apps.atlas.tiles import ceil_div

CHANNELS = 4  # Red, green, blue and a spare byte: Pillow's own layout, so nothing is repacked.
DAMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # What Pillow raises.
MOST_SCALE = 8  # Down to an eighth, libjpeg skips the detail itself.
CONTEXT_ROWS = 2  # A row's colours are blended with those of the rows below it.

_START = b"\xff\xd8"
_TABLES_AND_NOTES = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)}  # Markers, each with a length.
_USUAL_FRAME = b"\xff\xc0\x00\x11\x08"  # Baseline, with three colours of 8 bits. The size follows.
_PAIR = struct.Struct(">HH")


def decode(jpeg: bytes, reduction: int, largest: tuple[int, int], rows: int | None = None) -> np.ndarray:
    """The picture at 1/`reduction` of its size: all of that, or at least its first `rows`."""
    if (size_at := _find_size(jpeg)) is None:
        return _decode_any(jpeg, reduction, largest)
    height, width = _PAIR.unpack_from(jpeg, size_at)
    _check_size(width, height, largest)
    if rows is None or (needed := (rows + CONTEXT_ROWS) * reduction) >= height:
        return _decode_usual(jpeg, width, height, reduction)
    # Pillow cannot stop early, but libjpeg skips whatever lies below the height in the header.
    shortened = jpeg[:size_at] + _PAIR.pack(needed, width) + jpeg[size_at + _PAIR.size :]
    return _decode_usual(shortened, width, needed, reduction)[:rows]


def _find_size(jpeg: bytes) -> int | None:
    """Where a usual file has its height and width. `Image.open` would add a tenth to the decoding."""
    at = len(_START)
    while jpeg.startswith(_START) and at + len(_USUAL_FRAME) + _PAIR.size <= len(jpeg):
        if jpeg.startswith(_USUAL_FRAME, at):
            return at + len(_USUAL_FRAME)
        marker, length = _PAIR.unpack_from(jpeg, at)
        if marker not in _TABLES_AND_NOTES or length < 2:
            break
        at += 2 + length
    return None


def _check_size(width: int, height: int, largest: tuple[int, int]) -> None:
    if not (0 < width <= largest[0] and 0 < height <= largest[1]):
        raise ValueError("empty, or larger than the map's other tiles")


def _decode_usual(jpeg: bytes, width: int, height: int, reduction: int) -> np.ndarray:
    """Straight into the array, which saves two copies that would hold the GIL."""
    scale = min(reduction, MOST_SCALE)
    size = ceil_div(width, scale), ceil_div(height, scale)
    pixels = np.empty((size[1], size[0], CHANNELS), np.uint8)
    surface = Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", 0, 1)
    memory = surface.im
    surface.frombytes(jpeg, "jpeg", "RGBX", "", scale, 0)
    if reduction > scale or surface.im is not memory:
        return np.asarray(surface.reduce(reduction // scale))
    return pixels


def _decode_any(jpeg: bytes, reduction: int, largest: tuple[int, int]) -> np.ndarray:
    with Image.open(BytesIO(jpeg), formats=["JPEG"]) as image:
        width, height = image.size
        _check_size(width, height, largest)
        drafted = image.draft(None, (max(1, width // reduction), max(1, height // reduction)))
        remaining = reduction // round(width / drafted[1][2]) if drafted else reduction
        return np.asarray(image.convert("RGBX").reduce(remaining))
