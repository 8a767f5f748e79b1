import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

HOLDER = """
import sys
from hyperlocal_spark.scratch import private_local_dirs
folder = private_local_dirs(sys.argv[1])
open(f"{folder}/fixes", "w").close()
print(folder, flush=True)
sys.stdin.read()
"""


def test_sparks_blocks_are_in_a_folder_that_only_the_user_can_open(spark):
    manager = spark.sparkContext._jsc.sc().env().blockManager().diskBlockManager()
    blocks = Path(manager.localDirs()[0].getPath())
    assert any(stat.S_IMODE(folder.stat().st_mode) == 0o700 for folder in (blocks, blocks.parent))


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
