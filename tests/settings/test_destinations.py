"""What every command does with a path that it must not write to."""

import pytest

from hyperlocal_spark.warehouse import Warehouse
from tests.bids import save_grid
from tests.warehouse.invented import HOME, publish

DAY = ("--date", "2026-10-01")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working folder, with a warehouse `w` and boundaries `grid.parquet`."""
    monkeypatch.chdir(tmp_path)
    publish(Warehouse("w"), 1)
    save_grid(tmp_path / "grid.parquet", 1)
    return tmp_path


@pytest.mark.parametrize("uri", ["hdfs:/w", "dbfs:/w", "s3a:/bucket/w"])
def test_a_uri_with_one_slash_never_becomes_a_local_folder(here, hyperlocal, uri):
    before = set(here.iterdir())
    for command in (
        ["boundaries", "load", "grid.parquet", "--warehouse", uri],
        ["boundaries", "load", uri, "--warehouse", "w"],
        ["export", "--warehouse", "w", "--out", uri],
        ["evaluate", *DAY, "--logs", "logs", "--warehouse", "w", "--out", uri],
        ["evaluate", *DAY, "--logs", uri, "--warehouse", "w", "--out", "report"],
        ["forget", HOME, "--warehouse", "w", "--exports", uri],
        ["forget", HOME, "--warehouse", "w", "--key-file", uri],
    ):
        code, _, error = hyperlocal(*command)
        assert (code, "one slash" in error, set(here.iterdir())) == (2, True, before), command


@pytest.mark.parametrize("command", ["demo", "bundle"])
@pytest.mark.parametrize(("out", "cause"), [("file/{date}", "no day"), ("s3a://file/x", "not a URI")])
def test_a_command_with_no_day_takes_only_a_plain_local_folder(here, hyperlocal, command, out, cause):
    for name in ("file", "s3a:"):  # So that nothing long can start.
        (here / name).touch()
    code, _, error = hyperlocal(command, "--out", out)
    assert (code, cause in error) == (2, True)


@pytest.mark.parametrize(
    ("logs", "out", "refused"),
    [
        ("logs", "w/exports", True),
        ("logs", "link/exports", True),
        ("logs", "w2", False),
        ("logs", "x/../logs/{date}", True),
        ("logs/{date}", "logs/{date}/exports", True),
        ("logs/{date}", "logs/2020-01-31", True),
        ("logs/{date}", "logs/exports", False),
        ("{date:%Y/%m/%d}", "exports/{date:%Y/%m}", False),
        ("logs/{east,west}/*.csv", "logs/west", True),
        ("logs/*.csv", "logs/exports", False),
    ],
)
def test_a_folder_inside_the_warehouse_or_any_days_logs_is_refused(here, hyperlocal, logs, out, refused):
    (here / "link").symlink_to("w")
    code, _, error = hyperlocal("export", "--warehouse", "w", "--out", out, "--set", f"logs.path='{logs}'")
    assert (code, "is inside the" in error) == ((2, True) if refused else (0, False))


def test_evaluate_fills_in_the_day_before_it_judges_the_folder(here, hyperlocal):
    code, _, error = hyperlocal("evaluate", *DAY, "--logs", "logs", "--warehouse", "w", "--out", "logs/{date:%m/%d}")
    assert (code, f"{here}/logs/10/01 is inside the logs" in error) == (2, True)
