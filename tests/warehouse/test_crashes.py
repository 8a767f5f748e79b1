import itertools
import multiprocessing
import os
import shutil
import signal
import threading
import time
from pathlib import Path

import pyarrow as pa
import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.settings.operations import Gate
from hyperlocal_spark.warehouse import Warehouse, lease, tables
from tests.warehouse import killing
from tests.warehouse.invented import LARGE, october, publish, result, served

# Forking a process that has the imports done takes milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([killing.__name__, "pandas", "pytest"])


@pytest.mark.parametrize(
    "name", [name if name == "new day" else pytest.param(name, marks=pytest.mark.proof) for name in killing.CHANGES]
)
def test_a_kill_at_any_step_shows_all_or_nothing_and_a_retry_completes_it(warehouse, tmp_path, name):
    if name != "first day":
        publish(warehouse, 1, 2)
    if name in ("rollback of a rerun", "forget"):
        publish(warehouse, result(2, home=LARGE))

    def copy(label):
        return Warehouse(shutil.copytree(warehouse.uri, tmp_path / str(label)))

    undisturbed = copy("undisturbed")
    killing.change(undisturbed.uri, name)
    before, after = served(warehouse), served(undisturbed)
    shown = []
    for step in itertools.count(1):
        victim = copy(step)
        child = processes.Process(target=killing.change_and_die, args=(victim.uri, name, step))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        shown.append([before, after].index(served(victim)))
        killing.change(victim.uri, name)
        assert served(victim) == after, step
    assert shown == sorted(shown)
    assert shown.count(0) >= 5
    assert shown.count(1) >= 1


def test_what_a_failed_run_wrote_never_shows_with_a_later_day(warehouse):
    publish(warehouse, 1)
    before = served(warehouse)
    failing = result(1, home=LARGE, funnel=result(1).funnel)
    failing.tables[tables.IP_EVIDENCE] = pa.table({"wrong": [1]})
    with pytest.raises(KeyError):
        publish(warehouse, failing)
    publish(warehouse, 2)
    assert served(warehouse).items() >= before.items()


def test_a_second_writer_is_refused_until_the_first_is_killed(warehouse, hyperlocal):
    holding = processes.Event()
    first = processes.Process(target=killing.hold_the_lock, args=(warehouse.uri, holding), daemon=True)
    first.start()
    assert holding.wait(60)
    code, _, error = hyperlocal("prune", "--warehouse", warehouse.uri)
    assert (code, "Another writer" in error) == (2, True)
    first.kill()
    first.join()
    assert publish(warehouse, 1).serving


def test_of_writers_that_start_together_no_two_hold_the_lock(warehouse):
    inside, crowds = [], []

    def contend():
        try:
            with warehouse.writer():
                inside.append(1)
                time.sleep(0.02)
                crowds.append(len(inside))
                inside.pop()
        except InputError:
            pass

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(crowds) == {1}


def test_a_writer_on_another_host_is_judged_by_its_heartbeat(warehouse, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_S", 0.05)
    with warehouse.writer():
        monkeypatch.setattr(lease, "_host", lambda: "elsewhere")
        with pytest.raises(InputError, match="Another writer"):
            publish(warehouse, 1)
    monkeypatch.setattr(lease, "EXPIRY_S", 0.2)
    Path(warehouse.uri, "_lock").mkdir(exist_ok=True)
    Path(warehouse.uri, "_lock", "deadhost-1-abc.lease").touch()
    assert publish(warehouse, 1).serving


def test_a_stalled_writer_whose_lease_was_taken_commits_nothing(warehouse):
    with warehouse.writer() as stalled:
        os.utime(next(Path(warehouse.uri, "_lock").iterdir()), (0, 0))
        publish(warehouse, 1)
        with pytest.raises(RuntimeError, match="taken over"):
            stalled.publish(result(2), Gate())
    assert list(warehouse.ledger().serving) == [october(1)]
