from unittest.mock import patch

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.runtime import parcels
from hyperlocal_spark.runtime.caching import beside
from hyperlocal_spark.runtime.parcels import Shipment

ROWS = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.none() | st.text(), st.lists(st.integers(0, 9))))


@given(ROWS, st.integers(1, 300), st.sampled_from([1, 300, 2**20]))
def test_wrapping_loses_no_row_and_parts_no_key(rows, buckets, batch_bytes):
    table = pl.DataFrame(rows, {"key": pl.Int64, "text": pl.String, "list": pl.List(pl.Int32)}, orient="row")
    with patch.object(parcels, "BYTES_PER_BATCH", batch_bytes):
        wrapped = pa.Table.from_batches(parcels._wrap(Shipment("rows", table, pl.col("key")), buckets))
    assert set(wrapped["bucket"].to_pylist()) == set(range(buckets))
    for number in {key % buckets for key, *_ in rows}:
        unwrapped = parcels._unwrap(wrapped.filter(pc.field("bucket") == number).to_batches())
        assert unwrapped["rows"].rows() == [row for row in rows if row[0] % buckets == number]


@pytest.mark.parametrize("buckets", [1, 3, 500])
def test_no_batch_is_much_over_its_size(buckets):
    table = pl.select(key=pl.int_range(3_000_000))
    sizes = [batch.nbytes for batch in parcels._wrap(Shipment("rows", table, pl.col("key")), buckets)]
    assert max(sizes) < 1.1 * parcels.BYTES_PER_BATCH < table.estimated_size() < sum(sizes)


def test_a_step_sees_all_the_rows_of_a_key(spark):
    packed = parcels.pack_as(
        spark.range(0, 1000, numPartitions=3).selectExpr("id % 10 AS key"), "keys", pl.col("key"), 4
    )
    counted = parcels.exchange(packed, lambda tables: [Shipment("counts", tables["keys"].group_by("key").len())], 4)
    assert sorted(parcels.unpack(counted, "key long, len long").collect()) == [(key, 100) for key in range(10)]


def test_a_lane_holds_its_own_tables_alone_and_keeps_their_buckets(spark):
    keys = spark.range(0, 100, numPartitions=3).selectExpr("id % 10 AS key")
    packed = parcels.together(*(parcels.pack_as(keys, name, pl.col("key"), 4) for name in "abcd"))
    lanes = parcels.gather_apart(packed, 4, ["a", "c"], ["absent"], ["d"])
    held = [set(lane.selectExpr("name", "bucket", "spark_partition_id()").collect()) for lane in lanes]
    assert held == [{(name, at, at) for name in names for at in range(4)} for names in ("ac", "", "d", "b")]


def test_parcels_that_were_gathered_apart_meet_by_bucket(spark):
    keys = spark.range(0, 1000, numPartitions=3).selectExpr("id % 10 AS key")
    left, right = (parcels.gather(parcels.pack_as(keys, name, pl.col("key"), 4), 4) for name in ("left", "right"))
    pairs = parcels.Pending(beside(left, right), lambda tables: tables["left"].join(tables["right"], "key"))
    counted = parcels.collect_rows(pairs.then(lambda rows, _: rows.group_by("key").len()))
    assert sorted(counted.rows()) == [(key, 100 * 100) for key in range(10)]
