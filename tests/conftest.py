import os
from pathlib import Path

import pytest
from hypothesis import settings

from hyperlocal_spark.cli import main
from hyperlocal_spark.identity.keys import Key
from hyperlocal_spark.pipeline.demo import SMALL_JVM
from hyperlocal_spark.runtime.session import start_spark

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

SECRET = "a secret for tests"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file runs in one process. So do all that read the demo, which take longest and so begin first."""
    readers = {item.path for item in items if item.path.suffix == ".ipynb" or "demo" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("demo" if item.path in readers else item.path.stem))
    items.sort(key=lambda item: item.path not in readers)


@pytest.fixture(scope="session")
def spark():
    return start_spark(SMALL_JVM)


@pytest.fixture(scope="session")
def key():
    return Key(SECRET.encode())


@pytest.fixture(scope="session")
def public_data():
    """The folder of public Census, OpenRTB and MaxMind test files, which are not part of the project."""
    folder = os.environ.get("HYPERLOCAL_TEST_DATA")
    if not folder:
        pytest.skip("HYPERLOCAL_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture
def hyperlocal(capsys, monkeypatch):
    """Runs the command in this process and returns (exit code, stdout, stderr). Ask for `spark` too if it needs one."""
    monkeypatch.setenv("HYPERLOCAL_KEY", SECRET)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def demo(spark, tmp_path_factory):
    """The folder of one `hyperlocal demo`, which tests only read. The notebooks, which run last, find it too."""
    folder = tmp_path_factory.mktemp("demo")
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["demo", "--out", str(folder)])
    os.environ["HYPERLOCAL_DEMO"] = str(folder)
    return folder
