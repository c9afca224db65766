"""The demo lake, drawn from formulas, so that it is the same lake at every resolution."""

import numpy as np

from hoplab.apps.estuary.faults import whole
from hoplab.apps.estuary.lake import Lake

WIDTH_KM, HEIGHT_KM = 19.2, 12.8
FEWEST_COLUMNS, MOST_COLUMNS = 24, 4096
# Bells that add up to the basin, and take the islands out of it: x, y and radius in km, and height.
BELLS = (
    *((2.2, 10.6, 1.5, 0.8), (4.6, 8.6, 2.3, 0.9), (8.6, 7.2, 3.2, 1.0), (12.6, 5.6, 3.0, 1.0)),
    *((15.6, 3.4, 1.8, 0.8), (17.5, 1.9, 1.2, 0.7), (12.6, 10.4, 1.6, 0.8), (6.2, 3.2, 1.9, 0.7)),
    *((7.6, 7.6, 0.9, -1.5), (12.2, 5.0, 0.75, -1.5), (10.2, 8.9, 0.5, -0.9), (9.6, 3.0, 1.0, -0.5)),
)
SHORE = 0.3  # The bells' height there.
RIVERS = [(2200, 10600, 2600), (12600, 10600, 900), (17400, 2000, -3500)]
WIND = (4.0, 2.0)
STEP_S_A_KM = 800  # The outlet's current then crosses about half a cell in a step.


def demo_lake(columns: int) -> Lake:
    cell_km = WIDTH_KM / whole("columns", columns, FEWEST_COLUMNS, MOST_COLUMNS)
    x, y = np.meshgrid(np.arange(columns) + 0.5, np.arange(round(HEIGHT_KM / cell_km))[::-1] + 0.5)
    x, y = cell_km * x, cell_km * y
    for wave, sway in ((1.3, 0.25), (3.1, 0.11), (6.7, 0.05)):  # Bays and headlands.
        x, y = x + sway * np.sin(wave * y + wave), y + sway * np.sin(wave * x + 2 * wave)
    height = sum(top * np.exp(-((x - a) ** 2 + (y - b) ** 2) / radius**2) for a, b, radius, top in BELLS)
    depth = np.where(height > SHORE, 1.5 + 8 * (height - SHORE), np.nan)
    return Lake(depth, 1000 * cell_km, step_s=STEP_S_A_KM * cell_km, wind=WIND, inflow=RIVERS)
