"""The demo map: shaded relief, from a seed. Each pixel depends on its place alone, so tiles join."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

Field = Callable[[int, int, int, int], np.ndarray]  # Of x, y, width and height.

OCTAVES = 10  # The coarsest has features of about 2,000 pixels: islands.
RIDGED_OCTAVES = range(3, 8)  # Folded into crests and valleys, like ranges of mountains.
PERSISTENCE = 0.53  # Each octave's height beside the last. Just over a half leaves crags at every zoom.
RELIEF = 260.0  # From a slope, in heights a pixel, to its light or shade.
# Heights and their colours: deep sea, shallows, beach, meadow, forest, scrub, rock and snow.
TINTS = (
    (-0.90, (16, 48, 92)),
    (-0.30, (30, 84, 134)),
    (-0.06, (62, 134, 170)),
    (-0.002, (132, 190, 200)),
    (0.002, (214, 204, 160)),
    (0.03, (136, 168, 98)),
    (0.20, (78, 128, 72)),
    (0.44, (140, 142, 92)),
    (0.68, (138, 116, 94)),
    (0.88, (158, 150, 146)),
    (0.98, (242, 244, 248)),
)
STEPS = 1024  # Colours for each unit of height.
_HEIGHTS = np.arange(-STEPS, STEPS) / STEPS
_COLOURS = np.array(
    [np.interp(_HEIGHTS, [at for at, _ in TINTS], [rgb[band] for _, rgb in TINTS]) for band in range(3)],
    np.float32,
)


def paint(seed: int, x: int, y: int, width: int, height: int) -> Image.Image:
    """Any part of an endless landscape, lit from the north-west."""
    heights = _heights(seed, 0, x, y, width + 1, height + 1)
    here = heights[:-1, :-1]
    slope = (heights[1:, 1:] - here) * np.where(here > 0, np.float32(RELIEF), np.float32(RELIEF / 8))
    light = 0.98 + 0.6 * slope / (1 + np.abs(slope))  # Even a cliff keeps some detail.
    steps = ((here + 1) * STEPS).astype(np.intp)
    bands = (np.minimum(band.take(steps, mode="clip") * light, 255).astype(np.uint8) for band in _COLOURS)
    return Image.merge("RGB", [Image.fromarray(band) for band in bands])


def _heights(seed: int, octave: int, x: int, y: int, width: int, height: int) -> np.ndarray:
    """The land at one sample in 2**octave pixels: the next coarser octave, smoothed, plus detail."""
    box, noise = (x, y, width, height), partial(_noise, seed * (OCTAVES + 1) + octave)
    if octave == OCTAVES:
        return 1.15 * _doubled(noise, *box) + 0.06
    coarse = _doubled(partial(_heights, seed, octave + 1), *box)
    if octave in RIDGED_OCTAVES:
        detail = 1.2 - 4.5 * np.abs(_doubled(partial(_doubled, noise), *box))
    else:
        detail = _doubled(noise, *box)
    roughness = np.clip(0.45 + 1.5 * coarse, 0.45, 1.3)  # Peaks are craggy, and plains smooth.
    return coarse + detail * roughness * PERSISTENCE ** (OCTAVES - octave)


def _doubled(field: Field, x: int, y: int, width: int, height: int) -> np.ndarray:
    """A field at twice its resolution, by Chaikin's corner cutting."""
    values = field(x // 2 - 1, y // 2 - 1, width // 2 + 3, height // 2 + 3)
    for _ in range(2):
        values = np.ascontiguousarray(values.T)
        near, far = 0.75 * values[1:-1], 0.25 * values
        values = np.stack([near + far[:-2], near + far[2:]], axis=1).reshape(-1, values.shape[1])
    return values[y % 2 :, x % 2 :][:height, :width]


def _noise(seed: int, x: int, y: int, width: int, height: int) -> np.ndarray:
    """From -1 to 1, by hashing each place with MurmurHash3's finishing steps."""
    columns, rows = (np.arange(at, at + count).astype(np.uint32) for at, count in ((x, width), (y, height)))
    bits = (columns * np.uint32(0x9E3779B1)) ^ ((rows + np.uint32(seed << 20)) * np.uint32(0x27D4EB2F))[
        :, None
    ]
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits.view(np.int32).astype(np.float32) / 2**31
