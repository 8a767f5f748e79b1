import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

HOLDER = """
import sys
from hyperlocal_spark.runtime.scratch import private_local_dirs
folder = private_local_dirs(sys.argv[1])
open(f"{folder}/fixes", "w").close()
print(folder, flush=True)
sys.stdin.read()
"""
SPARK = """
import sys
from hyperlocal_spark.runtime.session import start_spark
start_spark({"spark.local.dir": sys.argv[1], "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"})
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.proof
def test_sparks_files_are_private_and_a_killed_sparks_go_with_the_next(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "SPARK_LOCAL_DIRS"}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    killed = subprocess.Popen([sys.executable, "-c", SPARK, tmp_path], env=environment, **options)
    killed.stdout.readline()
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    left = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert list(tmp_path.rglob("blockmgr-*"))

    environment["SPARK_LOCAL_DIRS"] = str(tmp_path)
    subprocess.Popen([sys.executable, "-c", SPARK, tmp_path / "unused"], env=environment, **options).communicate()
    assert (set(left.values()), [path for path in left if path.exists()]) == ({0o700}, [])


def test_a_killed_runs_folder_goes_with_the_next_and_a_live_ones_stays(tmp_path):
    def start():
        command = [sys.executable, "-c", HOLDER, tmp_path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return process, Path(process.stdout.readline().strip())

    (tmp_path / "hyperlocal-scratch-of-the-users").mkdir()
    (live, its_folder), (killed, abandoned) = start(), start()
    os.kill(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert (abandoned / "fixes").exists()

    start()[0].communicate()
    assert (abandoned.exists(), (its_folder / "fixes").exists()) == (False, True)
    live.communicate()
    assert [path.name for path in tmp_path.iterdir()] == ["hyperlocal-scratch-of-the-users"]
