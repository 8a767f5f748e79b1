"""`evaluate` on the demo's second day, twice: as it is, and with the held-out fixes moved."""

import re
import shutil
from collections import Counter, defaultdict
from html.parser import HTMLParser
from types import SimpleNamespace

import networkx as nx
import numpy as np
import polars as pl
import pytest
import shapely
from polars.testing import assert_frame_equal

from hyperlocal_spark.cli import main
from hyperlocal_spark.evaluation import experiments, leave_one_out
from hyperlocal_spark.evaluation.report.files import SWEEPS, TABLES
from hyperlocal_spark.pipeline.demo import DAYS

DAY = DAYS[-1]
HOSTILE = {"alder": "<script>alert(1)</script>", "birch": "=1+1"}
METHODS = {
    "robust",
    "lookup",
    "paper-min-iat",
    "paper-num-moves",
    "nearest-fix",
    "prefix-majority",
    "incumbent",
    "robust-else-incumbent",
}


def evaluate(logs, folder, warehouse, demo, *options):
    """Runs the command, and keeps what it hid, the paper's graph, and every method's answers."""
    seen = SimpleNamespace(out=folder / "out", logs=logs)
    hide_fixes, predict, score_trials = experiments.hide_fixes, leave_one_out.predict, experiments.score_trials

    def watch_hiding(requests, hold_out):
        hidden = hide_fixes(requests, hold_out)
        before, after = (each.rows.collect() for each in (requests, hidden))
        seen.hidden = before.drop_nulls("lat").join(after, ["ms", "lat", "lon"], "anti").select("ms", "lat", "lon")
        return hidden

    def watch_graph(graphs, *arguments):
        seen.vertices, seen.edges = (pl.DataFrame(rows.toArrow()) for rows in (graphs[100].vertices, graphs[100].edges))
        return predict(graphs, *arguments)

    def watch_trials(trials, settings):
        seen.trials = trials.with_columns(pl.col("method").cast(pl.String))
        return score_trials(trials, settings)

    logs.write_parquet(folder / "logs.parquet")
    arguments = ["--date", DAY, "--logs", folder / "logs.parquet", "--warehouse", warehouse, "--out", seen.out]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiments, "hide_fixes", watch_hiding)
        patch.setattr(experiments, "score_trials", watch_trials)
        patch.setattr(leave_one_out, "predict", watch_graph)
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["evaluate", *map(str, (*arguments, "--key-file", demo / "secret", *options))])
    return seen


@pytest.fixture(scope="module")
def geoip(demo, tmp_path_factory):
    """Puts each /24 where its fixes were the day before."""
    fixes = pl.read_parquet(demo / "town" / "logs" / str(DAYS[0])).filter(pl.col("ip").str.contains(r"\."))
    networks = fixes.drop_nulls("lat").group_by(network=pl.col("ip").str.replace(r"\d+$", "0/24"))
    path = tmp_path_factory.mktemp("geoip") / "geoip.csv"
    networks.agg(latitude=pl.median("lat"), longitude=pl.median("lon")).write_csv(path)
    return path


@pytest.fixture(scope="module")
def full(demo, geoip, tmp_path_factory):
    logs = pl.read_parquet(demo / "town" / "logs" / str(DAY)).with_columns(pl.col("ssp").replace(HOSTILE))
    return evaluate(logs, tmp_path_factory.mktemp("full"), demo / "warehouse", demo, "--paper", "--incumbent", geoip)


def table(run, name):
    return pl.read_csv(run.out / f"{name}.csv", schema_overrides={"area_id": pl.String})


@pytest.mark.proof
def test_held_out_fixes_reach_no_method(full, demo, geoip, hyperlocal, tmp_path):
    # The day's own run saw every fix, so withdrawing it must change nothing either.
    warehouse = shutil.copytree(demo / "warehouse", tmp_path / "warehouse")
    assert hyperlocal("rollback", "--date", DAY, "--warehouse", warehouse)[0] == 0
    timed = full.logs.with_columns(ms=(pl.col("ts").dt.epoch("ms") % 86_400_000).cast(pl.Int32))
    marked = timed.join(full.hidden.unique().with_columns(north=0.02), ["ms", "lat", "lon"], "left")
    moved = marked.with_columns(pl.col("lat") + pl.col("north").fill_null(0)).drop("ms", "north")

    again = evaluate(moved, tmp_path, warehouse, demo, "--incumbent", geoip)

    both = full.trials.join(again.trials, ["method", "id"], suffix="_again")
    assert set(both["method"]) == METHODS
    assert len(both) > 0.9 * len(full.trials)  # A moved fix may leave the town, or no longer be plausible.
    assert (both["true_geoid"] != both["true_geoid_again"]).mean() > 0.8
    answers = ["geoid", "confidence", "source"]
    assert_frame_equal(both[answers], both.select(**{name: f"{name}_again" for name in answers}), check_exact=True)
    assert {path.stem for path in again.out.glob("*.csv")} == {name for name in TABLES if name not in SWEEPS}


@pytest.mark.proof
def test_table_3_is_what_a_plain_leave_one_out_finds(full, demo):
    graph = nx.Graph((edge["src"], edge["dst"], edge) for edge in full.edges.iter_rows(named=True))
    known = full.vertices.drop_nulls("lat").rows_by_key("id", named=True, unique=True)
    weights = {"min-iat": lambda edge: 1 / edge["min_iat"], "num-moves": lambda edge: edge["num_moves"]}
    guesses = []
    for node in known.keys() & graph:
        for kind in ("all", "mobile", "fixed"):
            heard = [
                (known[n], edge) for n, edge in graph[node].items() if n in known and kind in ("all", known[n]["kind"])
            ]
            if len(heard) > 1 or any(edge["min_iat"] <= 3600 for _, edge in heard):
                for name, weigh in weights.items():
                    total = sum(weigh(edge) for _, edge in heard)
                    mean = [sum(other[axis] * weigh(edge) for other, edge in heard) / total for axis in ("lon", "lat")]
                    guesses.append((known[node]["kind"], kind, name, *mean, known[node]["lon"], known[node]["lat"]))

    tree = shapely.STRtree(shapely.from_wkb(pl.read_parquet(demo / "town" / "boundaries.parquet")["geometry"]))
    coordinates = np.array([guess[3:] for guess in guesses])
    guessed, actual = (dict(tree.query(shapely.points(xy), "intersects").T) for xy in np.hsplit(coordinates, 2))
    outcomes = defaultdict(Counter)
    for row, area in actual.items():
        for target in ("all", guesses[row][0]):
            outcomes[target, *guesses[row][1:3]][bool(guessed.get(row) == area)] += 1

    cells = table(full, "table3").rows_by_key(["target", "neighbours", "weight"], named=True, unique=True)
    assert len(cells) == 18
    for name, cell in cells.items():
        if 0 < outcomes[name].total() < 10:
            assert cell["predictions"] is None
            continue
        assert cell["predictions"] == outcomes[name].total()
        assert cell["accuracy"] == pytest.approx(100 * outcomes[name][True] / outcomes[name].total(), abs=0.006)


@pytest.mark.proof
def test_the_papers_tables_agree_with_one_another(full):
    assert {path.stem for path in full.out.glob("*.csv")} == {*TABLES, *SWEEPS}
    core, within, beyond, several = (
        table(full, f"table{number}").filter(weight="num-moves")["predictions"] for number in (3, 4, 5, 6)
    )
    assert set((core - within - several).drop_nulls()) == {0}
    unlimited = table(full, "figure10").filter(target="all")["predictions"]
    assert unlimited.is_sorted()
    assert unlimited[-1] == core[0] + beyond[0] == table(full, "figure9").filter(radius_m=100)["predictions"][0]
    slack = table(full, "figure11").filter(target="all")["accuracy"]
    assert slack.is_sorted()
    assert slack[0] == table(full, "table3")["accuracy"][0]
    made_mobile = table(full, "figure8")["made_mobile"]
    assert made_mobile.is_sorted(descending=True)
    assert made_mobile[0] > made_mobile[-1] == 0
    assert table(full, "table2")["moves"][0] == table(full, "figure6")["moves"].sum() == full.edges["num_moves"].sum()


@pytest.mark.proof
def test_table_1_counts_the_consenting_requests_that_have_an_id(full):
    usable = full.logs.drop_nulls("nuid").filter(lmt=0, us_privacy="1YNN")
    overall = table(full, "table1").row(0, named=True)
    assert overall["requests"] == len(usable)
    assert overall["without_location"] == pytest.approx(100 * usable["lat"].is_null().mean(), abs=0.006)


@pytest.mark.proof
def test_every_method_is_asked_the_same_requests(full):
    overall = table(full, "comparison").filter(breakdown="all")
    assert set(overall["method"]) == METHODS
    assert overall["requests"].n_unique() == 1
    hit_rates = dict(overall.select("method", "hit_rate").rows())
    assert min(hit_rates.values()) > 0
    assert sorted(hit_rates, key=hit_rates.get)[-2:] == ["robust", "robust-else-incumbent"]


def test_the_estimate_is_near_the_truth(demo):
    logs = pl.read_parquet(demo / "town" / "logs" / str(DAY)).filter(lmt=0, us_privacy="1YNN")
    beside = logs.join(pl.read_parquet(demo / "town" / "truth" / f"{DAY}.parquet"), "request_id")
    is_true = pl.all_horizontal((pl.col(axis) - pl.col(f"{axis}_right")).abs() < 0.001 for axis in ("lat", "lon"))
    logs = beside.remove(is_true)
    answers = pl.read_parquet(demo / "enriched" / "*.parquet").join(logs, "request_id", "semi").drop_nulls("geoid")
    areas = pl.read_parquet(demo / "town" / "boundaries.parquet")
    rows = answers.drop("lat", "lon").join(pl.read_parquet(demo / "town" / "truth" / f"{DAY}.parquet"), "request_id")
    shapes = dict(zip(areas["geoid"], shapely.from_wkb(areas["geometry"]), strict=True))
    right = shapely.intersects_xy([shapes[geoid] for geoid in rows["geoid"]], rows.select("lon", "lat").to_numpy())
    estimate = pl.read_csv(demo / "evaluation" / "estimate.csv").row(0, named=True)
    assert estimate["precision"] == pytest.approx(100 * right.mean(), abs=5)
    assert estimate["low"] < 100 * right.mean() < estimate["high"]
    assert estimate["coverage"] == pytest.approx(100 * len(answers) / len(logs), abs=5)


def test_each_source_is_shown_with_its_trust_and_the_reason(demo):
    sources = pl.read_csv(demo / "evaluation" / "sources.csv").filter(pl.col("fixes") > 1000)
    assert set(sources.filter(ssp="alder", source="labelled GPS, with accuracy, with age")["trust"]) == {"trusted"}
    jittered = sources.filter(ssp="elm", source="labelled GPS").row(0, named=True)
    assert (jittered["trust"], jittered["reason"] in (demo / "evaluation" / "report.html").read_text()) == (
        "false",
        True,
    )


@pytest.mark.proof
def test_a_few_requests_with_no_fix_get_a_report_that_says_so(demo, tmp_path):
    logs = pl.read_parquet(demo / "town" / "logs" / str(DAY)).filter(pl.col("lat").is_null()).head(5)
    run = evaluate(logs, tmp_path, demo / "warehouse", demo)
    assert "too few trustworthy fixes" in (run.out / "report.html").read_text()
    assert table(run, "table3")["predictions"].to_list() == [0] * 18


@pytest.mark.proof
def test_the_funnel_adds_up(full):
    assert table(full, "funnel")["requests"].sum() == len(full.logs)


@pytest.mark.proof
def test_an_ssps_name_stays_text(full):
    tags, texts, parser = set(), set(), HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.add
    parser.feed((full.out / "report.html").read_text())
    assert "script" not in tags
    assert set(HOSTILE.values()) <= texts
    for name in ("comparison", "funnel", "table1", "figure4", "figure5", "figure6"):
        cells = set(table(full, name).select(pl.col(pl.String)).to_numpy().ravel())
        assert "'=1+1" in cells
        assert "=1+1" not in cells


@pytest.mark.proof
def test_the_report_needs_no_network_and_names_no_one(full):
    page = (full.out / "report.html").read_text()
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    assert "simulated IPs" in page
    words = set(re.findall(r"[\w.:-]+", "".join(path.read_text() for path in full.out.iterdir())))
    assert words.isdisjoint({*full.logs["ip"], *full.logs["nuid"]})
    assert table(full, "areas")["devices"].min() >= 10


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("network,city\n71.0.0.0/16,Alva\n", "lacks the columns"),
        ("network,latitude,longitude\n71.0.0.0/16,-98.8,36.6\n", "not decimal degrees"),
    ],
)
def test_a_bad_incumbent_is_refused_before_anything_is_written(demo, hyperlocal, tmp_path, content, complaint):
    (tmp_path / "geoip.csv").write_text(content)
    code, _, errors = hyperlocal(
        *("evaluate", "--date", DAY, "--logs", demo / "town" / "logs" / "{date}", "--warehouse", demo / "warehouse"),
        *("--key-file", demo / "secret", "--out", tmp_path / "out", "--incumbent", tmp_path / "geoip.csv"),
    )
    assert code == 2
    assert complaint in errors
    assert not (tmp_path / "out").exists()
