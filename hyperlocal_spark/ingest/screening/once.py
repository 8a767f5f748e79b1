"""Working a value out once. Spark copies an expression to each place that names it, and computes every copy."""

from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

Once = Callable[[Column], Column]


class Steps:
    """Rows that gain a column for each value given to `once`. Spark keeps a costly one that is named twice."""

    def __init__(self, rows: DataFrame) -> None:
        self.rows = rows
        self._count = 0

    def once(self, value: Column) -> Column:
        self._count += 1
        name = f"hyperlocal_step_{self._count}"
        self.rows = self.rows.select("*", value.alias(name))
        return F.col(name)
