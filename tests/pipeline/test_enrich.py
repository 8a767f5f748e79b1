"""What `run` and `enrich` withhold, believe and refuse, on one day by the robust method."""

import shutil
from datetime import timedelta

import polars as pl
import pytest

from hyperlocal_spark import api
from hyperlocal_spark.warehouse import Warehouse, tables
from tests.bids import DAY, as_table, bid, bystanders, geoid, inside, save_grid, save_logs, stay

NEXT = DAY + timedelta(1)
OVERRIDES = ["graph.max_device_requests=50"]
OPTED_OUT_GPP = "DBABL~BVQVAAAAAg"
JUNK_SSPS = 1200


def at_home(device, number, day=DAY):
    return stay(device, f"23.0.{number}.1", 100, inside(number, number), day)


CASES = {
    "bystanders": bystanders(),
    "willing": at_home("willing", 0),
    "flagged": [bid("flag", "23.9.0.1", 80_000, ssp="west", lmt=1)],
    "flagged elsewhere": at_home("flag", 1),
    "flagged elsewhere, and unusable": [bid("flag", "10.0.0.1", 50)],
    "flagged elsewhere, on a known ip": [bid("flag", "23.0.0.1", 5000)],
    "gpp with no address": [bid("gpp", None, 80_000, ssp="west", gpp=OPTED_OUT_GPP)],
    "gpp elsewhere": at_home("gpp", 2),
    "placeholder": [bid("many", f"23.0.3.{1 + n // 3}", n, inside(3, 3, n * 1e-5)) for n in range(60)],
    "placeholder, flagged": [bid("many", "23.9.0.2", 7, lmt=1)],
    "to be forgotten": at_home("leaver", 4),
    "to be forgotten, and unusable": [bid("leaver", "10.0.0.1", 50)],
    "false fix": [bid("stranger", "23.0.4.1", 9000, inside(8, 0), geo_type=2)],
    "unusable": [bid("willing", "10.0.0.1", 50)],
}
ROWS = [
    row | {"request_id": f"{case}:{n}", "app": "chess"} for case, rows in CASES.items() for n, row in enumerate(rows)
]
JUNK = [bid(None, "junk", 5, ssp=f"junk {n}", request_id=f"junk:{n}") for n in range(JUNK_SSPS)]
SILENCED = ["flagged elsewhere", "flagged elsewhere, on a known ip", "gpp elsewhere"]
WITHOUT_CONSENT = [
    *SILENCED,
    "flagged",
    "flagged elsewhere, and unusable",
    "gpp with no address",
    "placeholder, flagged",
]


@pytest.fixture(scope="module")
def folder(spark, key, tmp_path_factory):
    folder = tmp_path_factory.mktemp("enrich")
    logs, grid = save_logs(folder / "logs", ROWS), save_grid(folder / "grid.parquet")
    api.run_day(spark, DAY, logs, folder / "w", key, api.load_settings(overrides=OVERRIDES), boundaries=[grid])
    return folder


@pytest.fixture(scope="module")
def answers(spark, key, folder):
    settings = api.load_settings(overrides=OVERRIDES)
    enriched = api.enrich_day(spark, DAY, folder / "logs", folder / "w", key, settings, keep=["app"])
    return by_case(pl.DataFrame(enriched.toArrow()))


@pytest.fixture
def enrich(hyperlocal, folder, tmp_path, monkeypatch):
    """Runs the command, from a new working folder."""
    monkeypatch.chdir(tmp_path)

    def run(*options, day=DAY, logs=folder / "logs", warehouse=folder / "w", out="out"):
        arguments = ("--date", day, "--logs", logs, "--warehouse", warehouse, "--out", out, "--set", *OVERRIDES)
        return hyperlocal("enrich", *arguments, *options)

    return run


def by_case(rows):
    """Each case's distinct (area, source, kept app)."""
    found = rows.group_by(case=pl.col("request_id").str.split(":").list.first()).agg(
        pl.struct("area_id", "location_source", "app").unique()
    )
    return {case: {tuple(each.values()) for each in answers} for case, answers in found.rows()}


def written(out="out"):
    return pl.read_parquet(f"{out}/part-*.parquet")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_device_that_opts_out_once_leaves_no_evidence(folder, key):
    homes = {key.of_text(f"23.0.{number}.1"): number for number in range(5)}
    for table in (tables.IP_EVIDENCE, tables.LOOKUP, tables.LOCATIONS, tables.NODES):
        keys = Warehouse(folder / "w").read_arrow(table, DAY)["ip_key"].to_pylist()
        assert {homes[each] for each in keys if each in homes} == {0, 3, 4}


def test_its_other_requests_are_counted_as_opt_out_device(folder):
    funnel = pl.DataFrame(Warehouse(folder / "w").read_arrow(tables.FUNNEL, DAY))
    assert funnel.filter(outcome="opt_out_device").select("ssp", "requests").rows() == [("east", 7)]
    assert funnel["requests"].sum() == len(ROWS)


@pytest.mark.proof
def test_evaluate_leaves_them_out_too(hyperlocal, folder, tmp_path):
    arguments = ("--date", DAY, "--logs", folder / "logs", "--warehouse", folder / "w", "--out", tmp_path)
    assert hyperlocal("evaluate", *arguments, "--set", *OVERRIDES, "--set", "evaluation.min_cell=1")[0] == 0
    (funnel,) = tmp_path.rglob("funnel.csv")
    assert pl.read_csv(funnel).filter(outcome="opt_out_device")["requests"].to_list() == [7]


@pytest.mark.parametrize("case", WITHOUT_CONSENT)
def test_a_row_without_consent_has_no_answer_and_no_kept_column(answers, case):
    assert answers[case] == {(None, None, None)}


def test_other_rows_keep_both_even_if_they_share_a_placeholder_with_an_opt_out(answers):
    assert answers["willing"] == {(geoid(0, 0), "fix", "chess")}
    assert answers["placeholder"] == {(geoid(3, 3), "fix", "chess")}
    assert answers["false fix"] == {(geoid(4, 4), "observed", "chess")}
    assert answers["unusable"] == {(None, None, "chess")}


def test_a_bidders_view_silences_the_device_too_and_only_for_the_day(enrich, tmp_path):
    cases = {"refusal": ("new", {"lmt": 1, "ssp": "west"}), "same device": ("new", {}), "yesterday's": ("flag", {})}
    bids = [
        bid(device, "23.0.0.1", 9, day=NEXT, request_id=case, app="chess", **others)
        for case, (device, others) in cases.items()
    ]
    assert enrich("--lookup-only", "--keep", "app", day=NEXT, logs=save_logs(tmp_path / "next", bids))[0] == 0
    assert by_case(written()) == {
        "refusal": {(None, None, None)},
        "same device": {(None, None, None)},
        "yesterday's": {(geoid(0, 0), "observed", "chess")},
    }


def test_forgetting_a_device_makes_no_false_fix_true_and_leaves_nothing_of_its_rows(enrich, hyperlocal, folder):
    warehouse = shutil.copytree(folder / "w", "w")
    assert hyperlocal("forget", "--device", "leaver", "--logs", folder / "logs", "--warehouse", warehouse)[0] == 0
    assert enrich("--keep", "app", warehouse=warehouse)[0] == 0
    answers = by_case(written())
    assert answers["false fix"] == {(None, None, "chess")}
    assert answers["to be forgotten"] == answers["to be forgotten, and unusable"] == {(None, None, None)}
    assert answers["willing"] == {(geoid(0, 0), "fix", "chess")}


@pytest.mark.parametrize(
    "bids",
    [[*ROWS, bid("late", "23.0.7.1", 60, inside(7, 7), geo_type=2)], [ROWS[0] | {"geo_type": 2}, *ROWS[1:]]],
    ids=["late", "changed"],
)
def test_logs_that_the_run_did_not_judge_are_refused(enrich, tmp_path, bids):
    code, _, message = enrich(logs=save_logs(tmp_path / "logs", bids))
    assert (code, list(tmp_path.glob("out/*.parquet"))) == (2, [])
    assert f"hyperlocal run --date {DAY}" in message


def test_the_same_rows_in_other_files_are_the_same_logs_and_rows_left_out_are_reported(enrich, tmp_path):
    save_logs(tmp_path / "logs/a", ROWS[:9:-1])
    save_logs(tmp_path / "logs/b", [*ROWS[:10], bid("willing", "23.0.0.1", 5, day=NEXT, lmt=1)])
    code, _, said = enrich(logs=tmp_path / "logs")
    assert (code, len(written())) == (0, len(ROWS))
    assert "logs.neighbouring_days" in said


@pytest.mark.proof
def test_folders_that_follow_a_local_day_lose_no_row(hyperlocal, enrich, folder, tmp_path):
    hours = range(-20, 52)  # Of three days in New York, from midnight in UTC.
    for local_day in (-1, 0, 1):
        bids = [
            bid("a", "23.0.0.1", hour * 3600, inside(0, 0), request_id=str(hour))
            for hour in hours[24 * (local_day + 1) :][:24]
        ]
        save_logs(tmp_path / f"logs/{DAY + timedelta(local_day)}", bids)
    options = ("--warehouse", "w", "--boundaries", folder / "grid.parquet", "--method", "paper-num-moves")
    assert hyperlocal("run", "--date", DAY, "--logs", "logs/{date}", *options)[0] == 0
    assert enrich(logs="logs/{date}", warehouse="w")[0] == 0
    assert sorted(map(int, written()["request_id"])) == list(range(24))


def test_one_address_far_down_a_kept_column_refuses_it(enrich, tmp_path):
    bids = [bid("a", "23.0.0.1", n, day=NEXT, app="chess" if n < 5000 else "23.4.5.6") for n in range(5001)]
    code, _, message = enrich("--lookup-only", "--keep", "app", day=NEXT, logs=save_logs(tmp_path / "logs", bids))
    assert (code, list(tmp_path.glob("out/**/part-*"))) == (2, [])
    assert ("--keep app" in message, "23.4.5.6" in message) == (True, False)


def test_junk_ssp_names_on_unused_rows_stop_no_run_and_are_all_counted(spark, key):
    logs = spark.createDataFrame(as_table([*at_home("a", 0), *JUNK]))
    with api.releasing_caches():
        funnel = pl.DataFrame(api.count_outcomes(api.read_requests(logs, DAY, key)).toArrow())
    assert dict(funnel.group_by("outcome").agg(pl.sum("requests")).rows()) == {"used": 3, "bad_ip": JUNK_SSPS}
    assert (funnel.filter(outcome="used")["ssp"].item(), len(funnel) < 200) == ("east", True)


def test_out_holds_one_day_and_only_our_own_files_are_ever_deleted(enrich, tmp_path):
    code, summary, _ = enrich(out="x/{date}")
    assert (code, names(tmp_path / "x"), f"x/{DAY}" in summary) == (0, [str(DAY)], True)

    out = tmp_path / f"x/{DAY}"
    theirs = [out / name for name in ("counterpart-notes.csv", "part-00000-of-spark.csv")]
    for path in theirs:
        path.write_text("mine")
    before, tomorrow = (
        names(out),
        {"day": NEXT, "logs": save_logs(tmp_path / "next", at_home("a", 0, NEXT)), "out": out},
    )
    code, _, message = enrich("--lookup-only", **tomorrow)
    assert (code, names(out), str(DAY) in message, "--replace" in message) == (2, before, True, True)

    assert enrich("--lookup-only", "--replace", **tomorrow)[0] == 0
    assert written(out)["ts"].dt.date().to_list() == [NEXT] * 3
    assert [path.read_text() for path in theirs] == ["mine", "mine"]


@pytest.mark.parametrize("inner", ["w", "logs"])
def test_out_may_not_lie_in_the_warehouse_or_the_logs(enrich, folder, tmp_path, inner):
    warehouse, logs = (shutil.copytree(folder / name, tmp_path / name) for name in ("w", "logs"))
    code, _, message = enrich(warehouse=warehouse, logs=logs, out=f"{inner}/enriched")
    assert (code, "inside" in message, (tmp_path / inner / "enriched").exists()) == (2, True, False)
