"""spark-submit jobs/attributes.py ARGUMENTS is `hyperlocal attributes ARGUMENTS`."""

import sys

from hyperlocal_spark.cli import main

if __name__ == "__main__":
    main(["attributes", *sys.argv[1:]])
