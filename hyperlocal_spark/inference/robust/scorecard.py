"""Probabilities learnt from the user's own logs: a starting guess, corrected by one table for each factor.

The corrections add up in log-odds, as in a logistic regression on categories. Each is kept with how much has been seen
of its category, so a day's examples add to the earlier days' and do not replace them. With none, the guess stands.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

STIFFNESS = 5.0  # A correction moves halfway to the data after about twenty-five examples.
MEMORY = 0.75  # What is left of a day's examples on the next.
MIN_EXAMPLES = 30  # Fewer would teach the many factors nothing but chance.
SWEEPS = 12
SUREST = 0.999

type Corrections = dict[str, list[list[float]]]  # For each factor: its corrections, and the information behind them.
type Floats = NDArray[np.float64]
type Categories = dict[str, NDArray[np.intp]]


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


def categorise(rows: pl.DataFrame, factors: Mapping[str, Factor]) -> Categories:
    numbers = rows.lazy().select(**{name: factor.number for name, factor in factors.items()}).collect()
    return {name: numbers[name].fill_null(0).to_numpy().astype(np.intp) for name in factors}


@dataclass(frozen=True)
class Scorecard:
    guess: pl.Expr
    factors: Mapping[str, Factor]
    corrections: Corrections = field(default_factory=dict)

    def probability(self, rows: pl.DataFrame, categories: Categories | None = None) -> pl.Series:
        """Scorecards with the same factors can share their `categories`."""
        return pl.Series(_logistic(self._odds(rows, categories or categorise(rows, self.factors))))

    def fitted(self, rows: pl.DataFrame, right: pl.Expr, weight: pl.Expr) -> Corrections:
        """Newton's method on one factor at a time, pulled toward the present corrections."""
        if len(rows) < MIN_EXAMPLES:
            return self.corrections
        categories = categorise(rows, self.factors)
        odds, outcomes, weights = self._odds(rows, categories), _values(rows, right), _values(rows, weight)
        before, after = self._tables(), self._tables()
        for _ in range(SWEEPS):
            for name, (table, information) in after.items():
                chance, category, (prior, known) = _logistic(odds), categories[name], before[name]
                information[:] = MEMORY * known + np.bincount(category, weights * chance * (1 - chance), len(table))
                pull = np.bincount(category, weights * (outcomes - chance), len(table))
                pull -= (STIFFNESS + MEMORY * known) * (table - prior) + STIFFNESS * (1 - MEMORY) * prior
                step = (pull / (information + STIFFNESS)).clip(-1, 1)
                table += step
                odds += step[category]
        return {name: tables.round(3).tolist() for name, tables in after.items()}

    def _tables(self) -> dict[str, Floats]:
        """Corrections from a release whose factor had another size are dropped."""
        known = {name: np.array(self.corrections.get(name, ()), float) for name in self.factors}
        return {
            name: known[name] if known[name].shape == (2, factor.size) else np.zeros((2, factor.size))
            for name, factor in self.factors.items()
        }

    def _odds(self, rows: pl.DataFrame, categories: Categories) -> Floats:
        guess = _values(rows, self.guess).clip(1 - SUREST, SUREST)
        odds = np.log(guess / (1 - guess))
        for name, (table, _) in self._tables().items():
            odds += table[categories[name]]
        return odds


def _values(rows: pl.DataFrame, value: pl.Expr) -> Floats:
    return rows.with_columns(_value=value)["_value"].cast(pl.Float64).to_numpy()


def _logistic(odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-odds))
