"""The DAG in a real Airflow, submitting the bundle with a real spark-submit."""

import json
import socketserver
import sqlite3
import threading
from datetime import date

import pyarrow.parquet as pq
import pytest

from hyperlocal_spark.simulation.town import write_town
from hyperlocal_spark.warehouse import Warehouse
from tests.proofs.processes import CHECKOUT, TOOLS, run, running, wait_until
from tests.warehouse.invented import KEY, files_under, statuses

pytestmark = pytest.mark.proof

AIRFLOW = TOOLS / "airflow/bin/airflow"
DAYS = [date(2025, 3, number) for number in (7, 8, 9)]  # The last is a Sunday.


@pytest.fixture
def inbox():
    """What an SMTP server on loopback has been sent."""
    received = []

    class Session(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.upper().startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    received.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
                self.wfile.write(b"250 ok\r\n")

    with socketserver.TCPServer(("127.0.0.1", 2525), Session) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield received
        server.shutdown()


@pytest.mark.parametrize("release", ["4.3"], indirect=True)
def test_a_good_day_a_held_day_and_a_manual_run_with_every_task_and_a_failed_prune(
    bundle, bare_environment, inbox, hyperlocal, tmp_path
):
    town, warehouse = write_town(tmp_path / "town", DAYS, people=200), Warehouse(tmp_path / "warehouse")
    for part in town.logs_of(DAYS[1]).iterdir():
        rows = pq.read_table(part)
        pq.write_table(rows.slice(0, rows.num_rows // 2), part)
    for day in DAYS:
        (town.logs_of(day) / "_SUCCESS").touch()
    hyperlocal("boundaries", "load", town.boundaries, "--warehouse", warehouse.uri)
    (tmp_path / "key").write_bytes(KEY.secret)
    (tmp_path / "config.toml").write_text('inference.method = "paper-min-iat"')
    variables = {
        "CONFIG": tmp_path / "config.toml",
        "BUNDLE": bundle,
        "LOGS": town.logs,
        "MARKER": f"{town.logs}/_SUCCESS",
        "WAREHOUSE": warehouse.uri,
        "EXPORTS": tmp_path / "exports",
        "KEY_FILE": tmp_path / "key",
    }
    smtp = {"disable_tls": True, "disable_ssl": True, "from_email": "airflow@example.com"}
    environment = bare_environment | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(CHECKOUT / "jobs/dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "AIRFLOW_CONN_SMTP_DEFAULT": json.dumps(
            {"conn_type": "smtp", "host": "127.0.0.1", "port": 2525, "extra": smtp}
        ),
        "HYPERLOCAL_ALERT_EMAIL": "oncall@example.com",
        **{f"AIRFLOW_VAR_HYPERLOCAL_{name}": str(value) for name, value in variables.items()},
    }
    printed = [run(AIRFLOW, "db", "migrate", env=environment)]

    def dag_test(*arguments, code=0):
        log = tmp_path / f"dag-test-{len(printed)}.log"
        command = (AIRFLOW, "dags", "test", "hyperlocal_daily", *arguments)
        with running(*command, log=log, env=environment, cwd=tmp_path) as airflow:
            # A retry would wait for ten minutes.
            wait_until(lambda: airflow.poll() is not None or "up_for_retry" in log.read_text().lower(), airflow)
        printed.append(log.read_text())
        assert airflow.returncode == code, printed[-1][-6000:]
        with sqlite3.connect(tmp_path / "airflow/airflow.db") as database:
            newest = "select run_id from dag_run order by id desc limit 1"
            rows = database.execute(f"select task_id, state, try_number from task_instance where run_id = ({newest})")
            return {task: (state, tries) for task, state, tries in rows}

    def exported_day():
        return json.loads((tmp_path / "exports/latest.json").read_text())["day"]

    first = dag_test(DAYS[0])
    assert {name: state for name, (state, _) in first.items() if state != "success"} == dict.fromkeys(
        ("enrich", "evaluate"), "skipped"
    )
    assert (exported_day(), inbox) == (str(DAYS[0]), [])

    held = dag_test(DAYS[1], code=1)
    assert (held["run"], held["export"][0], held["prune"][0]) == (("failed", 1), "upstream_failed", "success")
    assert "volume is" in printed[-1]
    assert (exported_day(), len(inbox)) == (str(DAYS[0]), 1)

    late = next(town.logs_of(DAYS[0]).glob("*.parquet"))
    pq.write_table(pq.read_table(late).slice(0, 10), late.with_name("late.parquet"))
    rows_before = warehouse.day(DAYS[0]).metrics["funnel"]["rows"]
    more = {"ENRICHED": tmp_path / "enriched/{date}", "REPORTS": tmp_path / "reports/{date}", "EXPORT_FORMAT": "mmdb"}
    environment |= {f"AIRFLOW_VAR_HYPERLOCAL_{name}": str(value) for name, value in more.items()}
    (bundle / "jobs/prune.py").rename(tmp_path / "prune.py")
    (bundle / "jobs/prune.py").write_text("raise SystemExit(3)")  # The one failure that is not tried again.
    try:
        last = dag_test("--conf", json.dumps({"day": str(DAYS[2])}), code=1)
    finally:
        (tmp_path / "prune.py").replace(bundle / "jobs/prune.py")
    assert {name for name, (state, _) in last.items() if state != "success"} == {"prune", "done"}
    assert warehouse.day(DAYS[0]).metrics["funnel"]["rows"] == rows_before + 10
    made = (f"exports/{DAYS[2]}*/*.mmdb", f"enriched/{DAYS[2]}/*.parquet", f"reports/{DAYS[2]}/report.html")
    assert all(any(tmp_path.glob(pattern)) for pattern in made)
    assert exported_day() == str(DAYS[2])
    assert warehouse.latest().method == "paper-min-iat"
    assert statuses(warehouse) == [(7, "published"), (8, "held"), (9, "published")]

    assert "spark-submit --master local[2]" in printed[-1]
    everything = [*files_under(tmp_path / "airflow").values(), *(text.encode() for text in (*printed, *inbox))]
    assert not any(KEY.secret in content for content in everything)
