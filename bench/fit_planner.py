"""Fits the planner's constants (src/families/sm90_cost.hpp) to the CSV of sweep.py. Needs scipy."""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from tilewright._core import planner

Floats = NDArray[np.float64]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    points, measured, problems = planner.Points(), [], defaultdict(list)
    for file in parser.parse_args().files:
        for *problem, config, us in csv.reader(file.read_text().splitlines()):
            format, activations, *sizes = problem
            points.add(format, activations, *map(int, sizes), config)
            problems[tuple(problem)].append(len(measured))
            measured.append(float(us))

    # One row of candidates per problem, padded with its first.
    width = max(map(len, problems.values()))
    index = np.array([row + row[:1] * (width - len(row)) for row in problems.values()])
    real = np.array([np.arange(width) < len(row) for row in problems.values()])
    times = np.log(measured)[index]
    regret = times - times.min(axis=1, keepdims=True)
    start = np.array(planner.costs)

    def estimates(change: Floats) -> Floats:
        return np.log(points.estimates((start * np.exp(change)).tolist()))[index]

    def loss(change: Floats, noise: float, accuracy: float) -> float:
        """The time lost by a slightly noisy choice, plus the error on close candidates."""
        guess = estimates(change)
        chosen = real * np.exp((guess.min(axis=1, keepdims=True) - guess) / noise)
        lost = np.average(regret, weights=chosen, axis=1).mean()
        error = np.average((guess - times) ** 2, weights=real * np.exp(-3 * regret))
        return float(lost + accuracy * error + 1e-4 * change @ change)

    # The times first, and then the choices.
    fitted = np.zeros_like(start)
    for weights in ((0.03, 5), (0.008, 0.7)):
        fitted = minimize(loss, fitted, weights, "L-BFGS-B", options={"maxiter": 60}).x
    for name, change in (("now", np.zeros_like(start)), ("fitted", fitted)):
        lost = np.take_along_axis(regret, estimates(change).argmin(axis=1)[:, None], axis=1)
        print(f"{name}: {np.exp(lost.mean()):.3f}x the best, at worst {np.exp(lost.max()):.2f}x")
    print(", ".join(f"{value:.3g}" for value in start * np.exp(fitted)))


if __name__ == "__main__":
    main()
