"""Standard test functions for emulators. They have no noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy.stats import qmc

from .data import split
from .spec import Case, Data


@dataclass(frozen=True)
class Simulator:
    function: Callable[..., Any]
    ranges: Sequence[tuple[float, float]]  # of each argument

    def sample(self, rows: int, test_rows: int, seed: int) -> tuple[Any, Any]:
        """X in its own units, and y: a Latin hypercube of `rows`, and then uniform test rows."""
        rng, features = np.random.default_rng(seed), len(self.ranges)
        design = qmc.LatinHypercube(features, rng=rng).random(rows)
        X = qmc.scale([*design, *rng.random((test_rows, features))], *np.transpose(self.ranges))
        return X, self.function(*X.T)

    def load(self, case: Case, folder: Path | None, draw: int) -> Data:
        return split(case, *self.sample(case.rows, case.test_rows, draw))


def branin(a, b):
    valley = b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def hartmann_3(*x):
    depths = [1, 1.2, 3, 3.2]
    steepness = [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]]
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    offsets = np.transpose(x)[:, None] - 1e-4 * np.array(centres)
    return -exp(-np.sum(steepness * offsets**2, axis=2)) @ depths


def borehole(radius, reach, upper, upper_head, lower, lower_head, length, conductivity):
    """The flow of water between two aquifers."""
    rock = log(reach / radius) * (1 + upper / lower)
    resistance = rock + 2 * length * upper / (radius**2 * conductivity)
    return 2 * pi * upper * (upper_head - lower_head) / resistance


def piston(mass, area, start_volume, spring, pressure, ambient, gas):
    """The time of one cycle."""
    force = pressure * area + 19.62 * mass - spring * start_volume / area
    energy = pressure * start_volume * ambient / gas
    volume = area / (2 * spring) * (sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * pi * sqrt(mass / (spring + area**2 * energy / volume**2))


def friedman(a, b, c, d, e):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def currin(a, b):
    rational = np.polyval([2300, 1900, 2092, 60], a) / np.polyval([100, 500, 4, 20], a)
    return (1 - exp(-0.5 / b)) * rational


def ishigami(a, b, c):
    return sin(a) + 7 * sin(b) ** 2 + 0.1 * c**4 * sin(a)


def otl_circuit(base_1, base_2, feedback, collector_1, collector_2, gain):
    """The midpoint voltage of a push-pull circuit, from five resistances and the current gain."""
    base_voltage, load = 12 * base_2 / (base_1 + base_2), gain * (collector_2 + 9)
    currents = (base_voltage + 0.74) * load + 11.35 * feedback
    return (currents + 0.74 * feedback * load / collector_1) / (load + feedback)


def robot_arm(*x):
    """The reach of four segments, from their angles and then their lengths."""
    angles, lengths = np.cumsum(x[:4], axis=0), np.array(x[4:])
    return np.abs(np.sum(lengths * exp(1j * angles), axis=0))


def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    slant = cos(np.radians(sweep))
    shape = (aspect / slant**2) ** 0.6 * taper**0.04 * (100 * thickness / slant) ** -0.3
    strength = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * strength + area * paint


UNIT = [(0, 1)]

# The search was designed on the first half. The second only checks it.
# fmt: off
HALVES = {
    "development": {
        "Branin": Simulator(branin, [(-5, 10), (0, 15)]),
        "Hartmann 3": Simulator(hartmann_3, 3 * UNIT),
        "Friedman": Simulator(friedman, 5 * UNIT),
        "piston": Simulator(piston, [
            (30, 60), (0.005, 0.02), (0.002, 0.01), (1_000, 5_000), (90_000, 110_000), (290, 296),
            (340, 360),
        ]),
        "borehole": Simulator(borehole, [
            (0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1_110), (63.1, 116), (700, 820),
            (1_120, 1_680), (9_855, 12_045),
        ]),
    },
    "unseen": {
        "Currin": Simulator(currin, 2 * UNIT),
        "Ishigami": Simulator(ishigami, 3 * [(-pi, pi)]),
        "OTL circuit": Simulator(otl_circuit, [
            (50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300),
        ]),
        "robot arm": Simulator(robot_arm, 4 * [(0, 2 * pi)] + 4 * UNIT),
        "wing weight": Simulator(wing_weight, [
            (150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
            (1_700, 2_500), (0.025, 0.08),
        ]),
    },
}
# fmt: on
