"""From a tile's file to its pixels, through a cache. Pillow's libjpeg decodes without the GIL."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from enum import IntEnum
from pathlib import Path

import numpy as np
from PIL import Image

from hoplab.apps.atlas.tiles import Piece, Tiles

CHANNELS = 4  # Red, green, blue and a spare byte: Pillow's own layout, so nothing is repacked.
LARGEST_TILE_SIDE = 4096  # 64 MiB decoded, in each thread.
ENTRY_BYTES = 600  # The key and the array's header, which outweigh a tile that has shrunk to a few pixels.
DAMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)  # What Pillow raises.


class Source(IntEnum):
    """Where a piece's pixels came from."""

    DECODED = 0
    CACHED = 1
    MISSING = 2
    CORRUPT = 3


class Cache:
    """Decoded tiles. The one that was used longest ago makes room. Safe from any thread."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.held_bytes = 0
        self._tiles: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            if key in self._tiles:
                self._tiles.move_to_end(key)
            return self._tiles.get(key)

    def put(self, key: Hashable, pixels: np.ndarray) -> None:
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = pixels
                self.held_bytes += pixels.nbytes + ENTRY_BYTES
            self._evict()

    def resize(self, limit_bytes: int) -> None:
        with self._lock:
            self.limit_bytes = limit_bytes
            self._evict()

    def _evict(self) -> None:
        while self.held_bytes > self.limit_bytes:
            self.held_bytes -= self._tiles.popitem(last=False)[1].nbytes + ENTRY_BYTES


def read_piece(tiles: Tiles, piece: Piece, shrink: int, cache: Cache) -> tuple[Source, np.ndarray | None]:
    """The piece's pixels, which are the cache's own and not to be written to. None for a bad tile."""
    level = tiles.level(shrink)
    reduction = shrink // level.shrink
    for name in level.paths(piece.row, piece.column):
        path = Path(tiles.folder, name)
        try:
            facts = path.stat()
            key = str(path), facts.st_mtime_ns, facts.st_size, reduction  # A mended file is read again.
            source, pixels = Source.CACHED, cache.get(key)
            if pixels is None:
                source, pixels = Source.DECODED, decode(path, reduction, tiles.tile_size)
                cache.put(key, pixels)
            return source, _crop(pixels, piece)
        except FileNotFoundError:
            continue
        except DAMAGE:
            return Source.CORRUPT, None
    return Source.MISSING, None


def decode(path: Path, reduction: int, largest: tuple[int, int]) -> np.ndarray:
    """A JPEG file at 1/`reduction` of its size. Down to an eighth, libjpeg skips the detail itself."""
    with Image.open(path, formats=["JPEG"]) as image:
        width, height = image.size
        if width > largest[0] or height > largest[1]:
            raise ValueError("larger than the map's other tiles")
        drafted = image.draft(None, (max(1, width // reduction), max(1, height // reduction)))
        remaining = reduction // round(width / drafted[1][2]) if drafted else reduction
        if image.mode != "RGB" or remaining > 1:
            return np.asarray(image.convert("RGBX").reduce(remaining))
        # Decoding straight into the array saves two copies, which would hold the GIL.
        pixels = np.empty((image.height, image.width, CHANNELS), np.uint8)
        image.im = surface = Image.frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1).im
        image.load()
        return pixels if image.im is surface else np.asarray(image.convert("RGBX"))


def _crop(pixels: np.ndarray, piece: Piece) -> np.ndarray:
    bottom, right = piece.top + piece.height, piece.left + piece.width
    lacking = max(bottom - pixels.shape[0], right - pixels.shape[1])
    if lacking > 1:
        raise ValueError("smaller than the map's other tiles")
    if lacking == 1:  # Some cutters round a level's size down.
        pixels = np.pad(pixels, ((0, 1), (0, 1), (0, 0)), mode="edge")
    return pixels[piece.top : bottom, piece.left : right]
