"""spark-submit jobs/explain.py ARGUMENTS is `hyperlocal explain ARGUMENTS`."""

import sys

from hyperlocal_spark.cli import main

if __name__ == "__main__":
    main(["explain", *sys.argv[1:]])
