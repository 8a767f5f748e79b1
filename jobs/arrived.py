"""spark-submit jobs/arrived.py ARGUMENTS is `hyperlocal arrived ARGUMENTS`."""

import sys

from hyperlocal_spark.cli import main

if __name__ == "__main__":
    main(["arrived", *sys.argv[1:]])
