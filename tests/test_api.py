import pytest
from graphframes import GraphFrame

from hyperlocal_spark import api
from tests.bids import DAY, as_table, bid, geoid, inside, save_grid, save_logs


@pytest.mark.proof
def test_any_graph_can_be_voted_on_and_longitudes_go_the_short_way(spark):
    vertices = spark.createDataFrame(
        [(1, 52.0, 179.0), (2, 52.0, -177.0), (3, None, None)], "id long, lat double, lon double"
    )
    edges = spark.createDataFrame(
        [(1, 3, 1, 10.0), (3, 2, 1, 10.0), (1, 2, 1, 1.0)], "src long, dst long, num_moves long, min_iat double"
    )
    assert api.infer_positions(GraphFrame(vertices, edges)).collect() == [(3, 52, pytest.approx(-179))]


@pytest.mark.proof
def test_the_stages_run_on_dataframes_and_leave_nothing_cached(spark, key, tmp_path):
    logs = spark.createDataFrame(as_table([bid("a", "23.0.0.1", 0, inside(2, 3)), bid("a", "23.0.0.2", 60)]))
    spark.catalog.clearCache()
    with api.releasing_caches():
        positions = api.infer_positions(api.build_graph(api.read_requests(logs, DAY, key)))
        located = api.assign_block_groups(positions, api.read_block_groups(spark, save_grid(tmp_path / "grid.parquet")))
        assert located.select("id", "geoid").collect() == [(key.of_text("23.0.0.2"), geoid(2, 3))]
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_the_callers_session_is_left_as_it_was_found(spark, key, tmp_path):
    def state():
        properties = {name: value for name, value in spark.conf.getAll.items() if "lastCommitVersion" not in name}
        return properties, spark.sql("SHOW USER FUNCTIONS").collect(), spark.sql("SHOW VIEWS").collect()

    spark = spark.newSession()
    spark.sql("SELECT 1")  # Delta sets some properties when a session analyses its first query.
    before, logs = state(), save_logs(tmp_path / "logs", [bid("a", "23.0.0.1", 0, inside(2, 3))])
    api.run_day(spark, DAY, logs, tmp_path / "w", key, boundaries=[save_grid(tmp_path / "grid.parquet")])
    assert api.enrich_day(spark, DAY, logs, tmp_path / "w", key).count() == 1
    assert state() == before
