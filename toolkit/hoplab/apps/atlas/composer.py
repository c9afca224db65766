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
# Each message wakes the composer, which costs as much as a small piece: those travel together, up to these.
PARCEL_BYTES, PARCEL_PIECES = 256 * 1024, 32
CHECKS = np.array([(120, 120, 120, 255), (150, 150, 150, 255)], np.uint8)  # The placeholder's two greys.
CHECK_PIXELS = 16


class Order(NamedTuple):
    serial: int  # Later orders have higher ones.
    view: View
    sheet: int = 0  # Of the canvas.


class Label(NamedTuple):
    """Says where a piece goes. A message of labels is followed by one of their pixels, end to end."""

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


class Parcel:
    """The pieces that one decoder has yet to send."""

    def __init__(self, me: Any) -> None:
        self._me, self._composer = me, 0
        self._labels: list[Label] = []
        self._pixels: list[np.ndarray] = []

    def add(self, composer: int, label: Label, pixels: np.ndarray | None) -> None:
        self._composer = composer
        self._labels.append(label)
        if pixels is not None:
            self._pixels.append(pixels.ravel())
        if len(self._labels) == PARCEL_PIECES or sum(map(len, self._pixels)) >= PARCEL_BYTES:
            self.send()

    def send(self) -> None:
        if self._labels:
            parts = self._pixels or [np.empty(0, np.uint8)]
            self._me.send(np.array(self._labels, np.int64).ravel(), self._composer, LABEL_TAG)
            self._me.send(parts[0] if len(parts) == 1 else np.concatenate(parts), self._composer, PIXELS_TAG)
            self._labels, self._pixels = [], []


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
                self._canvas.pixels(order.view, order.sheet).fill(0)
            self._finish_if_whole()

    def run(self, me: Any) -> None:
        numbers = np.empty((PARCEL_PIECES, len(Label._fields)), np.int64)
        width, height = self._tiles.tile_size
        buffer = np.empty(PARCEL_BYTES + width * height * CHANNELS, np.uint8)
        while True:
            status = me.recv(numbers.ravel(), tag=LABEL_TAG)
            labels = [Label(*row) for row in numbers[: status.size // len(Label._fields)].tolist()]
            if labels == [LAST_LABEL]:
                return
            me.recv(rest := buffer, source=status.source, tag=PIXELS_TAG)
            for label in labels:
                if label.source in (Source.MISSING, Source.CORRUPT):
                    self.paint(label, None)
                else:
                    size = label.height * label.width * CHANNELS
                    self.paint(label, rest[:size].reshape(label.height, label.width, CHANNELS))
                    rest = rest[size:]

    def paint(self, label: Label, pixels: np.ndarray | None) -> None:
        """From any thread of this engine. A bad tile has no pixels."""
        pixels = _placeholder(label) if pixels is None else pixels
        with self._lock:
            if label.serial == self._order.serial:
                canvas = self._canvas.pixels(self._order.view, self._order.sheet)
                canvas[label.y : label.y + label.height, label.x : label.x + label.width] = pixels
                self._labels.append(label)
                self._finish_if_whole()

    def _finish_if_whole(self) -> None:
        if len(self._labels) == self._expected:
            labels = np.array(sorted(self._labels), np.int64).reshape(-1, len(Label._fields))
            pixels = None if self._canvas.shared else self._canvas.pixels(self._order.view, self._order.sheet)
            self._publish(Composed(self._order.serial, labels, pixels))
            self.idle_since = time.monotonic()


def _placeholder(label: Label) -> np.ndarray:
    rows, columns = np.ogrid[: label.height, : label.width]
    return CHECKS[(rows // CHECK_PIXELS + columns // CHECK_PIXELS) % 2]
