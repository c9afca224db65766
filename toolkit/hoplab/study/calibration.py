"""A network profile of this machine, from single messages between two ranks."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from hoplab.kernels.cases import Samples
from hoplab.predict.fitting import fit_curve
from hoplab.predict.networks import Network, Regime
from hoplab.study import statistics
from hoplab.study.fitting import regimes_of
from hoplab.units import parse_sizes

if TYPE_CHECKING:
    from hoplab.cluster.pool import Pool

SIZES = parse_sizes("8B..8MiB")
ROUNDS = 21
LONG_BYTES = 16 * 1024  # From here on, the cost of a byte shows above that of a message.


def calibrate(pool: "Pool", transport: str | None, announce: Callable[[str], None]) -> Network:
    target = "hoplab.kernels.calibration:measure"
    return profile(pool.run(target, SIZES, ROUNDS, transport, ranks=2, on_progress=announce)[0])


def profile(samples: dict[str, list[Samples]], mood_ns: float | None = None) -> Network:
    """A lone message gives α and β. What an exchange takes beyond that is the CPU's share of sending."""
    if mood_ns is None:
        mood_ns = statistics.choose_mood([each for curve in samples.values() for each in curve])
    summaries = {
        name: [statistics.summarise(each, mood_ns) for each in curve] for name, curve in samples.items()
    }
    time_ns = {name: 1e3 * np.array([each.time_us for each in curve]) for name, curve in summaries.items()}
    sizes = np.array(SIZES)
    long = sizes >= LONG_BYTES
    lone = Network("", regimes_of(fit_curve(sizes, time_ns["alone"] / 1e3)))

    def with_cpu(start: int, size: int, alone_ns: float, both_ns: float) -> Regime:
        fitted = lone.regime(size)  # It says how the time divides into α and β, and the point how long it is.
        scale = alone_ns / fitted.alone_ns(size)
        regime = replace(
            fitted, from_bytes=start, startup_ns=scale * fitted.startup_ns, byte_ns=scale * fitted.byte_ns
        )
        if (excess_ns := both_ns - regime.alone_ns(size)) <= 0:
            return regime
        # On one host the ranks' own cores are the wire, so two messages that cross do not pass for free.
        # But sending cannot take longer than a whole lone message does.
        sending_ns = min(excess_ns, regime.alone_ns(size))
        return replace(regime, receive_byte_ns=regime.byte_ns, send_byte_ns=sending_ns / size)

    starts = [0, *(size * 3 // 4 for size in SIZES[1:])]
    mood = summaries["alone"][0].mood
    return Network(
        f"this machine, {mood}" if mood else "this machine",
        tuple(map(with_cpu, starts, SIZES, time_ns["alone"], time_ns["exchange"])),
        reduce_byte_ns=max(0.0, float(np.median(((time_ns["reduced"] - time_ns["alone"]) / sizes)[long]))),
        copy_byte_ns=float(np.median((time_ns["copy"] / sizes)[long])),
        source="Calibrated from single messages, exchanges and copies on two ranks, with shared buffers.",
    )
