"""The three kinds of map: a folder of tiles, one large image to cut up, and the demo."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from filelock import FileLock
from PIL import Image, ImageOps
from platformdirs import user_data_path

from hoplab.apps.atlas import terrain
from hoplab.apps.atlas.folders import open_folder
from hoplab.apps.atlas.jpeg import CHANNELS, DAMAGE
from hoplab.apps.atlas.tiles import Tiles, ceil_div
from hoplab.errors import UsageError
from hoplab.native import system

Progress = Callable[[str], None]

VERSION = 1  # Of the folders made here, in their names.
TILE_SIDE = 512  # Opening a file then costs a tenth of decoding it, and a screen still has a dozen to share.
QUALITY = 90
DEMO_SEED = 7
DEMO_ROWS, DEMO_COLUMNS = 16, 28  # Seconds to make, and 50 screens to explore.
COPIES = 3  # Of an image in memory while it is cut up: as read, as RGB, and turned or halved.


def open_map(source: str | os.PathLike[str] | None, on_progress: Progress = lambda _: None) -> Tiles:
    if source is None:
        return open_folder(demo_folder(DEMO_ROWS, DEMO_COLUMNS, on_progress))
    if not isinstance(source, str | os.PathLike) or source == "":
        raise UsageError(
            f"{source!r:.60} is not a path. Give a folder of tiles, an image's file, or nothing."
        )
    try:
        path = Path(source).expanduser().resolve()
        facts = path.stat()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"cannot open {source}: {reason}. Give a folder of tiles or an image.") from None
    if path.is_dir():
        return open_folder(path)
    digest = hashlib.sha256(repr((str(path), facts.st_mtime_ns, facts.st_size)).encode()).hexdigest()
    return open_folder(_made_once(f"image-{digest[:16]}", partial(_cut, path, on_progress)))


def demo_folder(rows: int, columns: int, on_progress: Progress = lambda _: None) -> Path:
    make = partial(write_terrain, rows=rows, columns=columns, on_progress=on_progress)
    return _made_once(f"demo-{DEMO_SEED}-{rows}x{columns}", make)


def write_terrain(folder: Path, rows: int, columns: int, on_progress: Progress = lambda _: None) -> None:
    def write(row: int, column: int) -> None:
        tile = terrain.paint(DEMO_SEED, column * TILE_SIDE, row * TILE_SIDE, TILE_SIDE, TILE_SIDE)
        tile.save(folder / f"{row}_{column}.jpg", quality=QUALITY)

    on_progress("Making the demo map, once")
    _for_each_tile(write, rows, columns)


def _cut(path: Path, on_progress: Progress, folder: Path) -> None:
    on_progress(f"Cutting {path.name} into tiles, once")
    image = _read_image(path)
    for zoom in range((ceil_div(max(image.size), TILE_SIDE) - 1).bit_length(), -1, -1):
        columns, rows = (ceil_div(side, TILE_SIDE) for side in image.size)
        _for_each_tile(partial(_write_part, image, folder / str(zoom)), rows, columns)
        image = image.reduce(2)


def _write_part(image: Image.Image, folder: Path, row: int, column: int) -> None:
    x, y = column * TILE_SIDE, row * TILE_SIDE
    (folder / str(column)).mkdir(parents=True, exist_ok=True)
    part = image.crop((x, y, min(x + TILE_SIDE, image.width), min(y + TILE_SIDE, image.height)))
    part.save(folder / f"{column}/{row}.jpg", quality=QUALITY, subsampling=0)  # Thin lines keep their colour.


def _for_each_tile(write: Callable[[int, int], None], rows: int, columns: int) -> None:
    with ThreadPoolExecutor(len(system.cpus())) as threads:
        list(threads.map(lambda place: write(*place), product(range(rows), range(columns))))


def _read_image(path: Path) -> Image.Image:
    try:
        with _any_size(), Image.open(path) as image:
            needed_bytes = COPIES * CHANNELS * image.width * image.height
            if needed_bytes > psutil.virtual_memory().available:
                raise MemoryError
            ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except MemoryError:
        raise UsageError(
            f"{path} is too large to cut up in this machine's free memory. "
            "Cut it with `vips dzsave` or `gdal2tiles --xyz` into z/x/y.jpg, and give that folder."
        ) from None
    except DAMAGE as error:
        raise UsageError(f"cannot read {path} as an image: {error}. Give a JPEG, PNG or TIFF file.") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip such values at 255, and show a white sheet.
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0, neginf=0)
        values -= values.min()
        values *= 255 / (values.max() or 1)
        image = Image.fromarray(values.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@contextmanager
def _any_size() -> Iterator[None]:
    """Pillow refuses huge images, which are the point here. Free memory is the limit instead."""
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def _made_once(name: str, make: Callable[[Path], None]) -> Path:
    """A folder that is whole or absent, however the making ends and however many ask at once."""
    home = Path(os.environ.get("HOPLAB_DATA") or user_data_path("hoplab")).absolute() / "atlas"
    folder, draft = home / f"{name}-v{VERSION}", home / f"{name}.unfinished"
    if folder.is_dir():
        return folder
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home / f"{name}.lock"):
            if not folder.is_dir():
                try:
                    draft.mkdir(exist_ok=True)
                    make(draft)
                    draft.rename(folder)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        reason = error.strerror or error
        raise UsageError(
            f"cannot write tiles to {home}: {reason}. Set HOPLAB_DATA to another folder."
        ) from None
    return folder
