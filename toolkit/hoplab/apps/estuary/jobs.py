"""Dealing the lake out to the ranks, and putting their answers together."""

from collections.abc import Sequence

import numpy as np

from hoplab.apps.estuary.faults import Ending, UnstableError, solver_error
from hoplab.apps.estuary.lake import Lake
from hoplab.apps.estuary.method import Method
from hoplab.apps.estuary.partition import split_cells
from hoplab.apps.estuary.records import Answer, Job, State, Steps

MOST_STEPS = 10_000_000
MARGIN = 0.5  # Of the Courant limit, for a flow that is still gathering speed.


def deal(lake: Lake, state: State, method: Method) -> Job:
    return Job(lake, state, method, split_cells(lake.wet, method.ranks, method.split))


def joined(job: Job, answers: Sequence[Answer]) -> State:
    fields = {name: np.empty_like(getattr(job.state, name)) for name in State.FIELDS}
    for rank, answer in enumerate(answers):
        for name, whole in fields.items():
            whole[job.owner == rank] = getattr(answer.state, name)
    drained_kg = job.state.drained_kg + sum(answer.state.drained_kg for answer in answers)
    return State(**fields, time_s=answers[0].state.time_s, drained_kg=drained_kg)


def steps_of(job: Job, answers: Sequence[Answer]) -> Steps:
    raise_trouble(job, answers)
    first = answers[0]
    assert first.iterations and first.residuals
    return Steps([answer.spent for answer in answers if answer.spent], first.iterations, first.residuals)


def raise_trouble(job: Job, answers: Sequence[Answer]) -> None:
    if not (troubles := [answer.trouble for answer in answers if answer.trouble]):
        return
    lake, method, first = job.lake, job.method, troubles[0]
    when = f"in the step to {first.time_s:,.6g} s"

    def where(cell: int) -> str:
        return "({:.0f}, {:.0f})".format(*(each[lake.wet][cell] for each in lake.centres))

    if first.ending == Ending.TOO_FAST:
        worst = max(troubles, key=lambda one: one.courant)
        raise UnstableError(
            f"unstable {when}: at {where(worst.fastest_cell)} the current crosses {worst.courant:.3g} cells "
            f"in a step, and the limit is 1. Lower step_s from {lake.step_s:g} to about "
            f"{float(f'{MARGIN * lake.step_s / worst.courant:.2g}'):g}."
        )
    if first.ending == Ending.DRY:
        cell = min(troubles, key=lambda one: one.least_depth).shallowest_cell
        raise UnstableError(
            f"{when}, the cell at {where(cell)}, {lake.depth[lake.wet][cell]:.3g} m deep at rest, ran dry, "
            "and the shore cannot move. Raise shallowest_m, or lessen the wind, the outflow or step_s."
        )
    name = method.solver if first.system == "surface" else method.plume_solver
    raise solver_error(
        first.ending, f"{when}, {name} for the {first.system}", first.residuals, method.tolerance
    )
