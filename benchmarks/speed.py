"""Times whole processes, one after another, and prints the figures of docs/speed.md. Run it on an idle machine."""

import argparse
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path

import inputs
from inputs import BOUNDARIES, DENSE, FIRST, HERE, HOT_IP, SECOND, find_home

from hyperlocal_spark.runtime.jars import fetch_jars, pinned_jars
from hyperlocal_spark.warehouse import Warehouse

HYPERLOCAL = [str(Path(sys.executable).with_name("hyperlocal"))]
PAPER, ROBUST = ("--method", "paper-min-iat"), ("--method", "robust")
EVENT_LOG = [f"--set=spark.eventLog.{setting}" for setting in ("enabled=true", "dir=out/events", "compress=false")]
A_HOME = "<a home>"  # Stands for an address that sent fixes, in the logs of the case.
BUCKETS = (24, 96, 192)  # The same small day in ever more, to tell what a task and a block cost.
WAREHOUSES = ("paper", "submitted", "openrtb", "robust", "small-paper", "small-robust", *inputs.SKEWS)


def daily(logs: str, warehouse: str, day: date = FIRST) -> list[str]:
    return ["--date", str(day), "--logs", f"{logs}/logs/{{date}}", "--warehouse", f"out/{warehouse}"]


def run(logs: str, warehouse: str, method: tuple[str, str], day: date = FIRST) -> list[str]:
    return [*HYPERLOCAL, "run", *daily(logs, warehouse, day), *method, *EVENT_LOG]


def enrich(logs: str, warehouse: str, day: date = FIRST) -> list[str]:
    return [*HYPERLOCAL, "enrich", *daily(logs, warehouse, day), "--out", "out/scratch", *EVENT_LOG]


def on_published_day(prefix: str, logs: str, warehouse: str, day: date) -> dict[str, list[str]]:
    where = ["--warehouse", f"out/{warehouse}"]
    return {
        f"{prefix}export": [*HYPERLOCAL, "export", *where, "--out", f"out/{warehouse}-exports"],
        f"{prefix}explain": [*HYPERLOCAL, "explain", A_HOME, "--date", str(day), *where],
        f"{prefix}evaluate": [*HYPERLOCAL, "evaluate", *daily(logs, warehouse, day), "--out", "out/scratch"],
        f"{prefix}forget": [*HYPERLOCAL, "forget", A_HOME, *where],
    }


def submit(job: str) -> list[str]:
    options = ["--master", "local[*]", "--driver-memory", "8g", "--jars", ",".join(map(str, fetch_jars(pinned_jars())))]
    options += ["--properties-file", str(HERE.parent / "conf/spark-defaults.conf")]
    return ["spark-submit", *options, str(HERE.parent / "jobs" / f"{job}.py")]


def peer(logs: str, engine: str) -> list[str]:
    arguments = [f"{logs}/logs/{FIRST}", "out/scratch", "--boundaries", BOUNDARIES, "--engine", engine]
    return [sys.executable, str(HERE / "sql_peer.py"), *arguments]


CASES = {
    "spark-sql": peer("big", "spark"),
    "duckdb": peer("big", "duckdb"),
    "paper": run("big", "paper", PAPER),
    "paper-enrich": enrich("big", "paper"),
    "submitted": [*submit("run"), *daily("big", "submitted"), *PAPER],
    "bare-parse": [sys.executable, str(HERE / "openrtb.py"), "parse", f"openrtb/logs/{FIRST}"],
    "openrtb": run("openrtb", "openrtb", PAPER),
    "robust-first": run("big", "robust", ROBUST),
    "robust": run("big", "robust", ROBUST, SECOND),
    "robust-enrich": enrich("big", "robust", SECOND),
    **on_published_day("", "big", "robust", SECOND),
    "dense-load": [*HYPERLOCAL, "boundaries", "load", DENSE, "--warehouse", "out/dense"],
    "dense": run("big", "dense", PAPER),
    "small-spark-sql": peer("small", "spark"),
    "small-duckdb": peer("small", "duckdb"),
    "small-paper": run("small", "small-paper", PAPER),
    "small-robust": run("small", "small-robust", ROBUST),
    "small-enrich": enrich("small", "small-robust"),
    **{name: run(name, name, ROBUST) for name in inputs.SKEWS},
    **on_published_day("small-", "small", "small-robust", FIRST),
    **{f"buckets-{n}": [*run("small", f"buckets-{n}", ROBUST), f"--set=runtime.buckets={n}"] for n in BUCKETS},
    "check": [*HYPERLOCAL, "check", "--logs", f"big/logs/{FIRST}"],
    "hot-explain": [*HYPERLOCAL, "explain", HOT_IP, "--date", str(FIRST), "--warehouse", "out/hot-ip"],
    "demo": [*HYPERLOCAL, "demo", "--out", "out/scratch"],
    "help": [*HYPERLOCAL, "--help"],
    "wrong-setting": [*run("small", "paper", PAPER), "--set", "graph.radius=1"],
}
RATIOS: dict[str, Callable[[dict[str, float]], float]] = {
    "Spark SQL / paper": lambda s: s["spark-sql"] / s["paper"],
    "Spark SQL / robust": lambda s: s["spark-sql"] / s["robust"],
    "paper / DuckDB": lambda s: s["paper"] / s["duckdb"],
    "enrich / run, paper": lambda s: s["paper-enrich"] / s["paper"],
    "enrich / run, robust": lambda s: s["robust-enrich"] / s["robust"],
    "(OpenRTB - Parquet) / bare parse": lambda s: (s["openrtb"] - s["paper"]) / s["bare-parse"],
    "big / small, paper": lambda s: s["paper"] / s["small-paper"],
    "big / small, robust": lambda s: s["robust-first"] / s["small-robust"],
}


def make_warehouses() -> None:
    """Each is new, with the block groups loaded."""
    shutil.rmtree("out", ignore_errors=True)
    subprocess.run([*HYPERLOCAL, "boundaries", "load", BOUNDARIES, "--warehouse", "out/loaded"], check=True)
    Path("out/events").mkdir()
    for warehouse in (*WAREHOUSES, *(f"buckets-{count}" for count in BUCKETS)):
        shutil.copytree("out/loaded", f"out/{warehouse}", copy_function=os.link)


def measure(name: str) -> float:
    earlier = set(Path("out/events").rglob("events_*"))
    command = [find_home("small" if "small" in name else "big") if word == A_HOME else word for word in CASES[name]]
    with Path(f"out/{name}.log").open("w") as log:
        start = time.perf_counter()
        code = subprocess.run(command, stdout=log, stderr=log).returncode
        seconds = time.perf_counter() - start
    if code != (2 if name == "wrong-setting" else 0):
        sys.exit(f"{name} exited with {code}. See {Path(log.name).absolute()}.")
    events = "".join(path.read_text() for path in set(Path("out/events").rglob("events_*")) - earlier)
    shuffled = sum(map(int, re.findall(r'"Shuffle Bytes Written":(\d+)', events)))
    print(f"{name:34}{seconds:8.1f} s", f"{shuffled / 1e9:6.1f} GB shuffled" if shuffled else "", flush=True)
    shutil.rmtree("out/scratch", ignore_errors=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=inputs.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the inputs; its out/ is emptied")
    parser.add_argument("--people", type=int, default=2_200_000, help="about 20 requests each a day")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="some need an earlier one's day")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    os.environ["HYPERLOCAL_KEY"] = secrets.token_hex(32)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    inputs.make_inputs(arguments.people, " ".join(word for name in arguments.cases for word in CASES[name]))
    make_warehouses()

    seconds = {name: measure(name) for name in arguments.cases}
    for name, ratio in RATIOS.items():
        with suppress(KeyError):  # One of its cases was left out.
            print(f"{name:34}{ratio(seconds):8.2f}")
    for method in {"paper", "robust"} & seconds.keys():
        print(f"Seconds by stage, {method}:", Warehouse(f"out/{method}").latest().details["seconds"])


if __name__ == "__main__":
    main()
