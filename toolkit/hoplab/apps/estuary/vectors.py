"""Arithmetic on one rank's part of a vector."""

from hoplab.native.pointers import Floats, vectorised


@vectorised
def dot(rows: int, x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(rows):
        total += x[i] * y[i]
    return total


@vectorised
def add(rows: int, y: Floats, factor: float, x: Floats) -> float:
    """y += factor·x. Returns y·y, which costs nothing to a caller who ignores it."""
    total = 0.0
    for i in range(rows):
        y[i] = value = y[i] + factor * x[i]
        total += value * value
    return total


@vectorised
def turn(rows: int, direction: Floats, keep: float, towards: Floats) -> None:
    """direction = towards + keep·direction"""
    for i in range(rows):
        direction[i] = towards[i] + keep * direction[i]


@vectorised
def scale(rows: int, y: Floats, factor: float, x: Floats) -> None:
    """y = factor·x"""
    for i in range(rows):
        y[i] = factor * x[i]
