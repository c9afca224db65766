"""Lab 1: the α-β model. The curves are made up here, so that their true parameters are known."""

from typing import Any

import numpy as np

from hoplab.course.exercise import exercise, number, require
from hoplab.lab import Lab
from hoplab.units import format_size

SIZES = 2.0 ** np.arange(3, 25)
WIRES = ((1.2, 0.0001), (8.0, 0.004), (0.1, 0.00005), (50.0, 0.008))  # α in µs, β in µs a byte.


def _noise(seed: int, spread: float) -> np.ndarray:
    return 1 + np.random.default_rng(seed).uniform(-spread, spread, len(SIZES))


@exercise(
    "The half-bandwidth size",
    "A message of n bytes achieves the bandwidth n / (α + nβ). What does that tend to as n grows?",
    "Set n / (α + nβ) equal to 1 / (2β), and solve for n.",
)
def half_size(answer: Any, lab: Lab) -> str:
    for alpha, beta in WIRES:
        call = f"half_size({alpha}, {beta})"
        size = number(answer(alpha, beta), call)
        require(size > 0, f"{call} gives {size:g}, but a size is positive.")
        share = size * beta / (alpha + size * beta)
        require(
            abs(share - 0.5) < 0.001, f"{call} gives {size:g} bytes, which reach {share:.1%} of the peak."
        )
    return f"Messages of that size reach half of the peak on all {len(WIRES)} networks."


@exercise(
    "Fit a line",
    "Divide the equation α + nβ = t by t. Every point then has the target 1, and an equal say.",
    "np.polyfit takes weights, w, which multiply the errors. It returns the slope first.",
)
def fit_line(answer: Any, lab: Lab) -> str:
    for seed, (alpha, beta) in enumerate(WIRES):
        times = (alpha + SIZES * beta) * _noise(seed, 0.05)
        times[[0, -1]] *= 1.15  # Or two points would do as well as a fit.
        found = answer(SIZES.copy(), times)
        require(np.shape(found) == (2,), f"fit_line gives {found!r}, not the pair (alpha, beta).")
        for name, value, true in zip("αβ", found, (alpha, beta), strict=True):
            require(
                abs(number(value, "fit_line") / true - 1) < 0.05,
                f"On a noisy curve with α = {alpha} and β = {beta}, you find {name} = {value:.3g}.",
            )
    return f"α and β are within 5% on {len(WIRES)} noisy curves."


@exercise(
    "Find the change of protocol",
    "Try every cut that leaves at least three points on each side, and fit a line to each side.",
    "Score a cut by the sum of the squared relative errors of both lines, and keep the best.",
)
def switch_size(answer: Any, lab: Lab) -> str:
    # The second protocol's α and β, as multiples of the first's.
    changes = ((2**12, 3, 0.5), (2**15, 6, 0.9), (2**8, 1.6, 0.3), (2**17, 12, 0.2))
    for seed, ((alpha, beta), (cut, dearer, cheaper)) in enumerate(zip(WIRES, changes, strict=True)):
        times = np.where(cut > SIZES, alpha + SIZES * beta, dearer * alpha + SIZES * cheaper * beta)
        found = number(answer(SIZES.copy(), times * _noise(seed, 0.01)), "switch_size")
        require(found == cut, f"A second protocol begins at {format_size(cut)}, but you find {found:,.0f} B.")
    return f"You found the change on all {len(changes)} curves."


@exercise(
    "Cut a message into pieces",
    "The first piece arrives after `hops` rounds, and each further piece one round later.",
    "A round takes α + (n / k)β, and there are hops + k − 1. Try every k from 1 to 4,096, or use calculus.",
)
def best_pieces(answer: Any, lab: Lab) -> str:
    for size, hops in ((2**20, 7), (64, 7), (2**20, 1), (2**22, 31), (2**16, 3)):
        for alpha, beta in WIRES:
            call = f"best_pieces({size}, {hops}, {alpha}, {beta})"
            pieces = number(answer(size, hops, alpha, beta), call)
            require(pieces >= 1 and pieces.is_integer(), f"{call} gives {pieces:g}, not a count of pieces.")
            counts = np.append(np.arange(1, 4097), pieces)
            costs = (hops + counts - 1) * (alpha + size / counts * beta)
            require(
                costs[-1] <= 1.01 * costs.min(),
                f"{call} gives {pieces:g}. That makes {hops + pieces - 1:g} rounds, which the model puts at "
                f"{costs[-1]:,.1f} µs. Another count needs only {costs.min():,.1f} µs.",
            )
    return "Your count is within 1% of the model's best for every message, path and network tried."
