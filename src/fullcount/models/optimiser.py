"""Newton's method, keeping an old factor for as long as quasi-Newton updates make it pay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fullcount.arrays import Floats

MAX_ITERATIONS = 150

Solve = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Point:
    """A likelihood at some parameters, with each row's w(y - p) and wp(1 - p)."""

    parameters: Floats
    log_likelihood: float
    gradient: Floats
    residual: Floats
    variance: Floats


class Likelihood(Protocol):
    def at(self, parameters: Floats) -> Point: ...

    def curvature(self, point: Point) -> Solve:
        """Multiplication by the inverse of the information, or of something near it."""
        ...


@dataclass(frozen=True, eq=False)
class Maximum:
    point: Point
    converged: bool
    iterations: int
    decrement: float


def maximise(likelihood: Likelihood, point: Point, solve: Solve, tolerance: float) -> Maximum:
    """Climb from `point` until the Newton decrement, twice the gain still to come, is tolerable."""
    memory: list[tuple[Floats, Floats]] = []
    anchor, radius, last, decrement = point.parameters, 4.0, np.inf, np.inf
    for iteration in range(MAX_ITERATIONS):
        step = _direction(solve, memory, point.gradient)
        decrement = float(step @ point.gradient)
        if decrement > 0.02 * last and np.abs(point.parameters - anchor).max() > 0.1:
            solve, memory, anchor = likelihood.curvature(point), [], point.parameters
            step = solve(point.gradient)
            decrement = float(step @ point.gradient)
        if decrement < tolerance:
            return Maximum(point, True, iteration, decrement)
        # A full step can throw a rare cell far out while the whole likelihood still rises.
        if (longest := np.abs(step).max()) > radius:
            step, radius = step * (radius / longest), 2 * radius
        trial = _line_search(likelihood, point, step)
        if trial is None:
            return Maximum(point, False, iteration, decrement)
        moved, change = trial.parameters - point.parameters, point.gradient - trial.gradient
        if moved @ change > 0:
            memory.append((moved, change))
        point, last = trial, decrement
    return Maximum(point, False, MAX_ITERATIONS, decrement)


def _direction(solve: Solve, memory: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """The BFGS two-loop recursion."""
    shares = []
    for moved, change in reversed(memory):
        shares.append((moved @ gradient) / (moved @ change))
        gradient = gradient - shares[-1] * change
    step = solve(gradient)
    for (moved, change), share in zip(memory, reversed(shares), strict=True):
        step = step + (share - (change @ step) / (moved @ change)) * moved
    return step


def _line_search(likelihood: Likelihood, point: Point, step: Floats) -> Point | None:
    rounding = 1e-12 * abs(point.log_likelihood)
    for halvings in range(30):
        trial = likelihood.at(point.parameters + step / 2**halvings)
        if trial.log_likelihood >= point.log_likelihood - rounding:
            return trial
    return None
