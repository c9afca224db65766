"""Questions that one click sets up."""

from hoplab.algorithms import registry as algorithms
from hoplab.apis.registry import APIS
from hoplab.dashboard.chips import Option
from hoplab.dashboard.choice import COMPARISON_RANKS, Choice

FIRST_APIS = ("comm", "am", "bip", "pyzmq")  # Each compiles on first use, and a newcomer is waiting.


def presets() -> list[Option]:
    """Made anew each time, since a notebook may have added to the registries."""
    return [
        _preset("APIs on ping-pong", "Which API is fastest between two ranks?", Choice(api=FIRST_APIS)),
        _preset("Every API", "What does each design cost? The APIs tab says why.", Choice(api=tuple(APIS))),
        _preset(
            "Allreduce algorithms",
            "Which algorithm wins at which size?",
            Choice("allreduce", algorithm=tuple(algorithms.names("allreduce"))),
        ),
        _preset(
            "Alltoall on topologies",
            f"How much does the wiring matter? Simulated at {COMPARISON_RANKS} ranks.",
            Choice(
                "alltoall",
                origin=("simulated",),
                ranks=(COMPARISON_RANKS,),
                topology=("full", "ring", "mesh", "torus", "hypercube", "fattree"),
                algorithm=("pairwise",),
                size=(8, 2**16),
            ),
        ),
    ]


def _preset(label: str, question: str, choice: Choice) -> Option:
    return Option(choice.settled(), label, question)
