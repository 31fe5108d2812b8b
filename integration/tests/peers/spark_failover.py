"""One Spark job at hdfs://sengi, whose tasks stop three times for a master to be lost."""

import time
from pathlib import Path

from pyspark.sql import SparkSession

ROWS = 300_000
GATES = Path.cwd()

spark = SparkSession.builder.master("local[1]").config("spark.sql.shuffle.partitions", 2).getOrCreate()
spark.range(0, ROWS, numPartitions=3).write.parquet("hdfs://sengi/input")


def double(rows):
    for row in rows:
        number, offset = divmod(row.id, ROWS // 3)
        if offset == ROWS // 6:
            gate = sum(1 for _ in GATES.glob("at-*")) + 1
            (GATES / f"at-{gate}").touch()
            while not (GATES / f"go-{gate}").exists():
                time.sleep(0.05)
        yield number, 2 * row.id


rows = spark.read.parquet("hdfs://sengi/input").rdd.mapPartitions(double)
spark.createDataFrame(rows, "part long, twice long").write.parquet("hdfs://sengi/table")
totals = spark.read.parquet("hdfs://sengi/table").selectExpr("count(*)", "sum(twice)").first()
assert tuple(totals) == (ROWS, ROWS * (ROWS - 1))
