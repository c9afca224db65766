"""The thread on rank 0 that receives a view's pieces and puts them together."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hoplab.apps.atlas.canvas import Canvas
from hoplab.apps.atlas.decoding import CHANNELS, Source
from hoplab.apps.atlas.tiles import Tiles, View

LABEL_TAG, PIXELS_TAG = 1, 2
CHECKS = np.array([(120, 120, 120, 255), (150, 150, 150, 255)], np.uint8)  # The placeholder's two greys.
CHECK_PIXELS = 16


class Order(NamedTuple):
    serial: int  # Later orders have higher ones.
    view: View


class Label(NamedTuple):
    """The message that goes before a piece's pixels, or stands alone for a bad tile."""

    serial: int
    row: int
    column: int
    x: int
    y: int
    width: int
    height: int
    source: int
    engine: int
    thread: int
    time_ns: int


LAST_LABEL = Label(*[-1] * len(Label._fields))  # Ends the composer.


class Composed(NamedTuple):
    serial: int
    labels: np.ndarray
    pixels: np.ndarray | None  # None if they are on the shared canvas.


class Composer:
    def __init__(self, tiles: Tiles, canvas: Canvas, publish: Callable[[Composed], None]) -> None:
        self._tiles, self._canvas, self._publish = tiles, canvas, publish
        self._lock = threading.Lock()
        self._order = Order(0, View(0, 0, 0, 0))
        self._labels: list[Label] = []
        self._expected = 0
        self.idle_since: float | None = time.monotonic()

    def begin(self, order: Order) -> None:
        """From now on, the pieces of earlier orders are dropped."""
        areas = [piece.width * piece.height for piece in self._tiles.pieces(order.view)]
        with self._lock:
            self._order, self._labels, self._expected, self.idle_since = order, [], len(areas), None
            if sum(areas) < order.view.width * order.view.height:
                self._canvas.pixels(order.view).fill(0)
            self._finish_if_whole()

    def run(self, me: Any) -> None:
        numbers = np.empty(len(Label._fields), np.int64)
        width, height = self._tiles.tile_size
        buffer = np.empty(width * height * CHANNELS, np.uint8)
        while True:
            sender = me.recv(numbers, tag=LABEL_TAG).source
            if (label := Label(*numbers.tolist())) == LAST_LABEL:
                return
            if label.source in (Source.MISSING, Source.CORRUPT):
                self._paint(label, _placeholder(label))
            else:
                size = me.recv(buffer, source=sender, tag=PIXELS_TAG).size
                self._paint(label, buffer[:size].reshape(label.height, label.width, CHANNELS))

    def _paint(self, label: Label, pixels: np.ndarray) -> None:
        with self._lock:
            if label.serial == self._order.serial:
                canvas = self._canvas.pixels(self._order.view)
                canvas[label.y : label.y + label.height, label.x : label.x + label.width] = pixels
                self._labels.append(label)
                self._finish_if_whole()

    def _finish_if_whole(self) -> None:
        if len(self._labels) == self._expected:
            labels = np.array(sorted(self._labels), np.int64).reshape(-1, len(Label._fields))
            pixels = None if self._canvas.shared else self._canvas.pixels(self._order.view)
            self._publish(Composed(self._order.serial, labels, pixels))
            self.idle_since = time.monotonic()


def _placeholder(label: Label) -> np.ndarray:
    rows, columns = np.ogrid[: label.height, : label.width]
    return CHECKS[(rows // CHECK_PIXELS + columns // CHECK_PIXELS) % 2]
