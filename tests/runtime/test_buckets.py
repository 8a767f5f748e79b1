import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.runtime import buckets
from hyperlocal_spark.runtime.buckets import Shape, apply, concat, count_buckets, from_spark, split
from hyperlocal_spark.runtime.caching import releasing_caches

NUMBERS = Shape({"id": pl.Int64, "value": pl.Int64}, key=pl.col("id"))
keys = st.none() | st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3)


@given(st.lists(keys, max_size=60), st.integers(1, 300))
def test_blocks_hold_every_row_once_keep_a_key_together_and_are_never_empty(ids, count):
    rows = pl.DataFrame({"id": ids, "value": range(len(ids))}, NUMBERS.columns)
    blocks = [batch[at : at + 1] for batch in buckets._wrap(rows, 0, NUMBERS.key, count) for at in range(len(batch))]
    parts = [buckets._unwrap([block], [NUMBERS])[0].with_columns(bucket=block["bucket"][0].as_py()) for block in blocks]
    assert all(map(len, parts))
    found = [row for part in parts for row in part.rows()]
    assert sorted((value, key) for key, value, _ in found) == list(enumerate(ids))
    assert all(bucket == key % count for key, _, bucket in found if key is not None)


def test_a_step_sees_all_the_rows_of_a_key_from_each_input(spark):
    def totals(first, second):
        return [pl.concat([first, second]).group_by("id").sum(), first.unique("id").with_columns(value=0)]

    with releasing_caches():
        rows = from_spark(spark.range(0, 1000, 1, 3).selectExpr("id % 10 AS id", "id AS value"), NUMBERS, 4)
        doubled = rows.map(lambda some: some.with_columns(pl.col("value") * 2))
        sums, zeros = split(totals, rows, doubled, gives=[NUMBERS, NUMBERS])
        both = apply(lambda some: some.group_by("id").max(), concat(sums, zeros), gives=NUMBERS)
        assert dict(both.to_spark().collect()) == {key: 3 * sum(range(key, 1000, 10)) for key in range(10)}


@pytest.mark.parametrize("rows", [0, 10**7, 10**9, 2 * 10**10])
def test_no_bucket_is_planned_to_exceed_two_million_rows(spark, rows):
    assert rows / count_buckets(spark, rows) <= 2_000_000
