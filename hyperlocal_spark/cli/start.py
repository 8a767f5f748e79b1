"""The start of every command that needs both Spark and the secret."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from pyspark.sql import SparkSession

from hyperlocal_spark.identity.keys import Key, load_key
from hyperlocal_spark.runtime.progress import stage
from hyperlocal_spark.runtime.session import start_spark
from hyperlocal_spark.settings import Settings

SLOW_IMPORTS = ("pandas", "polars", "deltalake", "shapely", "pyogrio")  # None imports pyspark, which is in use.


def start(settings: Settings, key_file: str | None) -> tuple[SparkSession, Key]:
    """The pipeline's libraries are loaded here, while Python would only be waiting for the JVM."""
    # A missing secret is refused at once, unless reading it may take Spark's credentials.
    key = None if "://" in (key_file or "") else load_key(key_file)
    with stage("Starting Spark"), ThreadPoolExecutor(1) as meanwhile:
        meanwhile.map(import_module, SLOW_IMPORTS)
        spark = start_spark(settings.spark)
    return spark, key or load_key(key_file)
