"""Probabilities learnt from the user's own logs: a starting guess, corrected by one table for each factor.

The corrections add up in log-odds, as in a logistic regression on categories. With few examples they stay near
yesterday's, and with none they are zero, which leaves the guess.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

STIFFNESS = 4.0  # A correction moves halfway to the data after about twenty examples.
MIN_EXAMPLES = 100  # Fewer would teach the many factors nothing but chance.
SWEEPS = 12

Corrections = dict[str, list[float]]


@dataclass(frozen=True)
class Factor:
    """A category, numbered from 0 to `size` - 1."""

    number: pl.Expr
    size: int

    def __mul__(self, other: Factor) -> Factor:
        return Factor(self.number.cast(pl.Int32) * other.size + other.number, self.size * other.size)


def banded(value: pl.Expr, bounds: Sequence[float]) -> Factor:
    """How many of the rising `bounds` the value exceeds; a null exceeds none."""
    return Factor(pl.sum_horizontal(value > bound for bound in bounds).cast(pl.Int8), len(bounds) + 1)


@dataclass(frozen=True)
class Scorecard:
    guess: pl.Expr
    factors: Mapping[str, Factor]
    corrections: Corrections = field(default_factory=dict)

    def probability(self, rows: pl.DataFrame) -> pl.Series:
        odds, categories = self._read(rows)
        for name, table in self._tables().items():
            odds += table[categories[name]]
        return pl.Series(_logistic(odds))

    def fitted(self, rows: pl.DataFrame, right: pl.Expr, weight: pl.Expr) -> Corrections:
        """Newton's method on one factor at a time, pulled toward the present corrections."""
        if len(rows) < MIN_EXAMPLES:
            return self.corrections
        odds, categories = self._read(rows)
        outcomes, weights = (rows.with_columns(_=each)["_"].cast(pl.Float64).to_numpy() for each in (right, weight))
        before, tables = self._tables(), self._tables()
        for name, table in tables.items():
            odds += table[categories[name]]
        for _ in range(SWEEPS):
            for name, table in tables.items():
                chance, category = _logistic(odds), categories[name]
                pull = np.bincount(category, weights * (outcomes - chance), len(table)) - STIFFNESS * (
                    table - before[name]
                )
                step = (pull / (np.bincount(category, weights * chance * (1 - chance), len(table)) + STIFFNESS)).clip(
                    -1, 1
                )
                table += step
                odds += step[category]
        return {name: table.round(3).tolist() for name, table in tables.items()}

    def _tables(self) -> dict[str, NDArray[np.float64]]:
        """Corrections from a release whose factor had another size are dropped."""
        known = {name: self.corrections.get(name, ()) for name in self.factors}
        return {
            name: np.array(known[name], float) if len(known[name]) == factor.size else np.zeros(factor.size)
            for name, factor in self.factors.items()
        }

    def _read(self, rows: pl.DataFrame) -> tuple[NDArray[np.float64], dict[str, NDArray[np.intp]]]:
        read = (
            rows.lazy()
            .select(_guess=self.guess.clip(0.001, 0.999), **{name: f.number for name, f in self.factors.items()})
            .collect()
        )
        guess = read["_guess"].cast(pl.Float64).to_numpy()
        return np.log(guess / (1 - guess)), {name: read[name].to_numpy().astype(np.intp) for name in self.factors}


def _logistic(odds: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-odds))
