"""Runs the real job on simulated worlds, and prints the tables of docs/accuracy.md.

DATA holds census/east_bg_2020.parquet, census/nyc_bg_2020.parquet, traces/foursquare_nyc.parquet and
traces/studentlife_gps.parquet; that page describes them. Worlds and results that OUT already has are used again.
"""

import argparse
import json
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

from hyperlocal_spark import api
from hyperlocal_spark.pipeline.enrich import write_enriched
from hyperlocal_spark.pipeline.evaluate import evaluate_day
from hyperlocal_spark.pipeline.run import run_days
from hyperlocal_spark.warehouse import Warehouse

SCRIPTS = Path(__file__).with_name("worlds")
DAYS = [date(2026, 10, 1) + timedelta(number) for number in range(8)]
EAST, NYC = "census/east_bg_2020.parquet", "census/nyc_bg_2020.parquet"
CHECK_INS, PHONES = "traces/foursquare_nyc.parquet", "traces/studentlife_gps.parquet"
# Each one's traffic, block groups, trace and number of people.
WORLDS = {
    "modern-commuters": ("modern", EAST, None, 20_000),
    "modern-check-ins": ("modern", NYC, CHECK_INS, None),
    "modern-phones": ("modern", EAST, PHONES, 10_000),
    "modern-few": ("modern", EAST, None, 2000),
    "first-commuters": ("paper", EAST, None, 30_000),
    "first-check-ins": ("paper", NYC, CHECK_INS, None),
    "first-phones": ("paper", EAST, PHONES, 10_000),
}
KEY, SETTINGS = api.Key(b"simulated"), api.Settings()


def script(name, *arguments):
    command = [sys.executable, SCRIPTS / name, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def make_world(folder, data, name, seed):
    traffic, boundaries, trace, people = WORLDS[name]
    options = ["--days", len(DAYS), "--dirty", "--traffic", traffic, "--seed", seed, "--boundaries", data / boundaries]
    options += ["--trace", data / trace] if trace else []
    options += ["--people", people] if people else []
    if not (folder / "truth" / str(DAYS[-1])).exists():
        shutil.rmtree(folder, ignore_errors=True)
        script("make_logs.py", folder, *options)


def measure(folder, boundaries):
    shutil.rmtree(folder / "warehouse", ignore_errors=True)
    spark, warehouse, logs = api.start_spark(), Warehouse(folder / "warehouse"), str(folder / "logs/{date}")
    first, *_, last, next_day = DAYS
    list(run_days(spark, DAYS[:-1], logs, warehouse, KEY, SETTINGS, boundaries=[str(boundaries)]))

    def score(day, **options):
        write_enriched(spark, day, logs, warehouse, KEY, SETTINGS, out := str(folder / f"enriched/{day}"), **options)
        return json.loads(script("score.py", out, folder / "truth" / str(day), "--boundaries", boundaries))

    evaluation = evaluate_day(spark, last, logs, warehouse, KEY, SETTINGS, str(folder / "evaluation"))
    return {
        "first": score(first),
        "last": score(last),
        "lookup": score(next_day, lookup_only=True),
        "estimate": evaluation.tables["estimate"].row(0, named=True),
    }


def describe(result):
    def figures(scores):
        return f"{scores['hit_rate']:.3f} / {scores['precision']:.3f} / {scores['calibration_error']:.3f}"

    estimate, scored = result["estimate"], [result[name] for name in ("first", "last", "lookup")]
    return [
        *map(figures, scored),
        " / ".join(f"{scores['any_area_worst_source']:.3f}" for scores in scored),
        "{precision:.0f}% ({low:.0f} to {high:.0f})".format(**estimate) if estimate["precision"] else "none",
        str(sum(scores["leaks"] for scores in scored)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("| World | Day 1 | Day 7 | Day 8, lookup | Worst source | `evaluate`, day 7 | Leaks |")
    print("| --- " * 7 + "|")
    for name in options.worlds:
        folder = options.out.absolute() / f"{name}-{options.seed}"
        if not (result := folder / "result.json").exists():
            make_world(folder, options.data, name, options.seed)
            result.write_text(json.dumps(measure(folder, options.data / WORLDS[name][1])))
        print("|", " | ".join([name, *describe(json.loads(result.read_text()))]), "|", flush=True)


if __name__ == "__main__":
    main()
