"""A copy of this Python and of Hyperlocal's packages that runs from any folder, on nodes that have neither."""

import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import hyperlocal_spark

OWN_DISTRIBUTION = "hyperlocal-spark"
FROM_THE_CLUSTER = ("pyspark", "py4j")
UNUSED_LIBRARY = ("site-packages", "dist-packages", "test", "idlelib", "*tkinter*", "ensurepip", "config-*")
# The C library must be the node's own, to match its loader.
C_LIBRARY = re.compile(r"lib(c|m|dl|rt|util|pthread|resolv)\.so|ld-")
LAUNCHER = """#!/bin/sh
# The Python beside this file, with the packages beside it ahead of those that Spark adds.
here="$(cd "$(dirname "$0")" && pwd)"
export PYTHONHOME="$here"
export PYTHONPATH="$here/packages${PYTHONPATH:+:$PYTHONPATH}"
export LD_LIBRARY_PATH="$here/shared${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
exec "$here/bin/python" -s "$@"
"""


def copy_environment(folder: Path) -> None:
    """`folder/python` then starts it."""
    _copy_interpreter(folder)
    _copy_packages(folder / "packages")
    (folder / "python").write_text(LAUNCHER)
    (folder / "python").chmod(0o755)


def needed_distributions() -> list[metadata.Distribution]:
    """All that Hyperlocal depends on, at the versions installed here."""
    found: dict[str, metadata.Distribution] = {}
    waiting = [(metadata.distribution(OWN_DISTRIBUTION), {""})]
    while waiting:
        distribution, extras = waiting.pop()
        for needed in map(Requirement, distribution.requires or ()):
            name = canonicalize_name(needed.name)
            applies = not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras)
            if applies and name not in (*found, *FROM_THE_CLUSTER):
                found[name] = metadata.distribution(name)
                waiting.append((found[name], {"", *needed.extras}))
    return list(found.values())


def _copy_interpreter(folder: Path) -> None:
    interpreter, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    copied = folder / sys.platlibdir / library.name
    shutil.copytree(library, copied, ignore=shutil.ignore_patterns(*UNUSED_LIBRARY))
    for name in ("bin", "shared"):
        (folder / name).mkdir()
    shutil.copy(interpreter, folder / "bin/python")
    modules = [library / module.relative_to(copied) for module in copied.glob("lib-dynload/*.so")]
    linked = subprocess.run(["ldd", interpreter, *modules], capture_output=True, text=True).stdout
    for name, path in dict(re.findall(r"(\S+) => (/.*) \(0x", linked)).items():
        if not C_LIBRARY.match(Path(name).name):
            shutil.copy(path, folder / "shared" / Path(name).name)


def _copy_packages(packages: Path) -> None:
    own = Path(hyperlocal_spark.__file__).parent
    shutil.copytree(own, packages / own.name, ignore=shutil.ignore_patterns("__pycache__"))
    for distribution in needed_distributions():
        for file in distribution.files or ():
            if ".." not in file.parts and "__pycache__" not in file.parts:  # Scripts lie outside the packages' folder.
                (packages / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), packages / file)
