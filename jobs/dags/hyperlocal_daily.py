"""Each night: take in late logs, wait for the day's, run, export, enrich, evaluate weekly, prune.

Its settings are the Airflow Variables named below, which docs/cluster.md describes. The secret is not one of them:
Airflow knows only where its file is.
"""

import os
import re
import shlex
import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Connection, CronDataIntervalTimetable, Param, Variable, task
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

# Needed when this file is parsed, and so taken from the environment.
FIRST_DAY = os.environ.get("HYPERLOCAL_FIRST_DAY")  # With it, nights that the scheduler missed are caught up.
ALERT_EMAIL = os.environ.get("HYPERLOCAL_ALERT_EMAIL")

NOT_READY = 3
HELD = re.compile(rf"Error code is: {NOT_READY}\.")  # The hook gives the exit code in no other way.
SUNDAY = 6


def setting(name):
    return Variable.get(f"hyperlocal_{name}")


def option(flag, name):
    """Nothing if the Variable is not set."""
    value = Variable.get(f"hyperlocal_{name}", default=None)
    return [flag, value] if value else []


def more_options(job):
    return shlex.split(Variable.get(f"hyperlocal_{job}_options", default=""))


def reading_logs():
    return [*option("--logs", "logs"), "--key-file", setting("key_file")]


def out_or_skip(name):
    if not (out := option("--out", name)):
        raise AirflowSkipException(f"hyperlocal_{name} is not set.")
    return out


def script_of(job):
    return str(Path(setting("bundle"), "jobs", f"{job}.py"))


def bundle_properties():
    """Given as --conf, since --properties-file would hide the cluster's spark-defaults.conf."""
    lines = Path(setting("bundle"), "spark.properties").read_text().splitlines()
    return dict(line.split("=", 1) for line in lines)


class HyperlocalOperator(SparkSubmitOperator):
    """Submits one of the bundle's jobs. Asking again would not change the mind of the quality gate."""

    def __init__(self, *, job, arguments, **others):
        super().__init__(name=f"hyperlocal {job}", deploy_mode="client", **others)  # Cluster mode loses the exit code.
        self.job, self.arguments = job, arguments

    def execute(self, context):
        Connection.get(self._conn_id)  # Without it, the hook would quietly submit to YARN.
        own = self.arguments(context["ti"].xcom_pull("choose_day"), context["params"])
        self.application_args = ["--warehouse", setting("warehouse"), *own, *option("--config", "config")]
        self.application, self.conf = script_of(self.job), bundle_properties() | (self.conf or {})
        try:
            super().execute(context)
        except AirflowException as error:
            if HELD.search(str(error)):
                raise AirflowFailException(
                    "The quality gate held the day. This task's log and `hyperlocal status` say why."
                ) from error
            raise


def submit(job, **others):
    """Makes a task of a function that gives a job's arguments, from the day and the run's parameters."""
    return lambda arguments: HyperlocalOperator(
        task_id=arguments.__name__, job=job, arguments=arguments, max_active_tis_per_dag=1, **others
    )


with DAG(
    "hyperlocal_daily",
    doc_md=__doc__,
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),  # A run's logical date is the day just ended.
    start_date=datetime.fromisoformat(FIRST_DAY or "2020-01-01").replace(tzinfo=UTC),
    catchup=bool(FIRST_DAY),
    max_active_runs=1,  # Days go in order; but no day depends on the success of the last.
    params={
        "day": Param(None, type=["null", "string"], format="date", description="By default the logical date's."),
        "force": Param(False, type="boolean", description="Publish even if the quality gate would hold the day."),
    },
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10), "email": ALERT_EMAIL, "email_on_retry": False},
) as dag:

    @task
    def choose_day(params=None, dag_run=None):
        """A manual run may have no logical date, or that of today, whose logs are not yet whole."""
        yesterday = dag_run.start_date.astimezone(UTC).date() - timedelta(days=1)
        logical_day = dag_run.logical_date.astimezone(UTC).date() if dag_run.logical_date else yesterday
        return params["day"] or str(min(logical_day, yesterday))

    @submit("run")
    def take_in_late_logs(day, params):
        return ["--stale", *reading_logs()]

    # It waits even if a rerun was held, and gives up before the next day is due.
    @task.sensor(mode="reschedule", poke_interval=300, timeout=timedelta(hours=20), trigger_rule="all_done")
    def wait_for_logs(day):
        """Asks a local Spark, which reaches every store and catalog that the job does."""
        properties = (f"--conf={name}={value}" for name, value in bundle_properties().items())
        options = [*option("--logs", "logs"), *option("--marker", "marker"), *option("--config", "config")]
        binary = Connection.get("spark_default").extra_dejson.get("spark-binary", "spark-submit")
        command = [binary, "--master=local[1]", "--deploy-mode=client", *properties, script_of("arrived")]
        asked = subprocess.run([*command, "--date", day, *options], capture_output=True, text=True)
        if asked.returncode not in (0, NOT_READY):
            raise AirflowException(asked.stdout[-2000:] + asked.stderr[-2000:])
        print(asked.stdout)
        return asked.returncode == 0

    @submit("run")
    def run(day, params):
        return ["--date", day, *reading_logs(), *(["--force"] if params["force"] else [])]

    @submit("export")
    def export(day, params):
        chosen = option("--format", "export_format")
        needed = reading_logs() if "mmdb" in chosen else []
        return ["--date", day, "--out", setting("exports"), *chosen, *needed, *more_options("export")]

    @submit("enrich")
    def enrich(day, params):
        return ["--date", day, *out_or_skip("enriched"), *reading_logs(), *more_options("enrich")]

    @submit("evaluate")
    def evaluate(day, params):
        if date.fromisoformat(day).weekday() != SUNDAY:
            raise AirflowSkipException("Only Sundays are evaluated.")
        return ["--date", day, *out_or_skip("reports"), *reading_logs(), *more_options("evaluate")]

    @submit("prune", trigger_rule="all_done")  # Retention goes on after a held day too.
    def prune(day, params):
        return ["--exports", setting("exports")]

    day = choose_day()
    day >> take_in_late_logs >> wait_for_logs(day) >> run >> [export, enrich, evaluate] >> prune

    # Airflow judges a run by its last tasks, so a prune that succeeds would hide any failure before it.
    done = EmptyOperator(task_id="done", trigger_rule="none_failed")
    [take_in_late_logs, run, export, enrich, evaluate, prune] >> done
