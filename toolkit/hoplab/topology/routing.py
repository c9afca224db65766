"""Routes by arithmetic.

These are plain functions of integers, so that engines run them as they are and the simulator compiles the
very same source. Each writes the nodes after the source into `nodes[1:]` and returns the number of hops.
"""

from enum import IntEnum
from typing import Any


class Rule(IntEnum):
    DIRECT = 0
    MESH = 1
    TORUS = 2
    TREE = 3


def trace(rule: int, shape: Any, axes: int, source: int, target: int, nodes: Any) -> int:
    """Write the route between two ranks into `nodes`, both ends included."""
    nodes[0] = source
    if source == target:
        return 0
    if rule == Rule.DIRECT:
        nodes[1] = target
        return 1
    if rule == Rule.TREE:
        return up_and_down(shape[0], axes, source, target, nodes)
    return dimension_order(shape, axes, rule == Rule.TORUS, source, target, nodes)


def dimension_order(shape: Any, axes: int, wraps: bool, source: int, target: int, nodes: Any) -> int:
    """Correct the last coordinate first, the shorter way round, and upwards if both ways are equal."""
    node, hops, stride = source, 0, 1
    for axis in range(axes - 1, -1, -1):
        side = shape[axis]
        here, there = source // stride % side, target // stride % side
        upwards = 2 * ((there - here) % side) <= side if wraps else there > here
        while here != there:
            step = here + 1 if upwards else here - 1
            if step == side:
                step = 0
            elif step < 0:
                step = side - 1
            node += (step - here) * stride
            here = step
            hops += 1
            nodes[hops] = node
        stride *= side
    return hops


def up_and_down(arity: int, levels: int, source: int, target: int, nodes: Any) -> int:
    """Climb to a common ancestor, choosing each parent by a digit of the target ("d mod k"), then descend."""
    width = 1
    for _ in range(levels - 1):
        width *= arity
    top, span = 0, arity
    while source // span != target // span:
        top += 1
        span *= arity
    hops, span = 2 * top + 2, 1
    for level in range(top + 1):
        # A switch's high digits name the subtree that it serves; its low digits, the parents chosen so far.
        first = (arity + level) * width + target % span
        nodes[1 + level] = first + source // (span * arity) * span
        nodes[hops - 1 - level] = first + target // (span * arity) * span
        span *= arity
    nodes[hops] = target
    return hops
