"""The Delta tables: their declarations, reading through `days`, publishing and retention. Imports no Spark."""

from hyperlocal_spark.warehouse import tables
from hyperlocal_spark.warehouse.days import DayRecord, DayResult, Status
from hyperlocal_spark.warehouse.reader import Forgotten, Reader
from hyperlocal_spark.warehouse.writer import Warehouse, Writer

__all__ = ["DayRecord", "DayResult", "Forgotten", "Reader", "Status", "Warehouse", "Writer", "tables"]
