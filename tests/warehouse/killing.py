"""Changes to a warehouse, in a process that kills itself with SIGKILL right after its n-th step on storage."""

import itertools
import os
import signal

from deltalake import DeltaTable
from pyarrow.fs import LocalFileSystem

from hyperlocal_spark.runtime import storage
from hyperlocal_spark.settings.operations import Gate, Retention
from hyperlocal_spark.warehouse import Warehouse, delta
from hyperlocal_spark.warehouse.erasure import erase
from tests.warehouse.invented import FINGERPRINT, HOME, KEY, LARGE, october, result

CHANGES = {
    "first day": lambda writer: writer.publish(result(1), Gate()),
    "new day": lambda writer: writer.publish(result(3), Gate()),
    "rerun": lambda writer: writer.publish(result(1, home=LARGE), Gate()),
    "rollback": lambda writer: october(2) in writer.warehouse.ledger().serving and writer.roll_back(october(2)),
    "rollback of a rerun": lambda writer: writer.warehouse.day(october(2)).replaced and writer.roll_back(october(2)),
    "prune": lambda writer: writer.prune(Retention(graph_days=1)),
    "forget": lambda writer: erase(writer, FINGERPRINT, [KEY.of_text(HOME)]),
}


def change(uri, name):
    with Warehouse(uri).writer() as writer:
        CHANGES[name](writer)


def change_and_die(uri, name, fatal_step):
    """A step is a Delta commit, a checkpoint, or every fifth deletion of a file."""
    steps, deletions = itertools.count(1), itertools.count()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def then_step(function):
        def stepping(*arguments, **options):
            outcome = function(*arguments, **options)
            step()
            return outcome

        return stepping

    class Stepping(LocalFileSystem):
        def delete_file(self, path):
            super().delete_file(path)
            if next(deletions) % 5 == 0:
                step()

    storage.LocalFileSystem = Stepping
    delta.write_deltalake = then_step(delta.write_deltalake)
    for method in ("create", "delete", "restore", "create_checkpoint", "create_write_transaction"):
        setattr(DeltaTable, method, then_step(getattr(DeltaTable, method)))
    change(uri, name)


def hold_the_lock(uri, holding):
    with Warehouse(uri).writer():
        holding.set()
        signal.pause()
