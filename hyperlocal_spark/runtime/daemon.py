"""Starts Spark's Python workers on this machine with the libraries already imported, which saves each some seconds."""

import sys
from typing import Any


def main() -> None:
    # Spark puts its zipped sources first, and those must be compiled anew at every start.
    sys.path.sort(key=lambda entry: entry.endswith((".zip", ".jar")))

    import pandas  # noqa: F401
    from pyspark import daemon

    serve = daemon.worker

    def serve_quietly(*arguments: Any) -> int:
        try:
            return serve(*arguments)
        except BrokenPipeError:  # How a worker learns that Spark has dismissed it for being idle.
            return 1

    daemon.worker = serve_quietly  # type: ignore[assignment]
    daemon.manager()


if __name__ == "__main__":
    main()
