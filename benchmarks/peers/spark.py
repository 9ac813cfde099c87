"""A Spark session, on this machine or in a driver pod."""

import json
import os
import sys

from pyspark.sql import SparkSession

from benchmarks.peers import CORES, PARTITIONS


def start() -> SparkSession:
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.master": f"local[{CORES}]",
        "spark.driver.host": os.environ["SPARK_LOCAL_IP"],
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
        "spark.python.worker.memory": "2g",
        "spark.sql.shuffle.partitions": str(PARTITIONS),
    }
    spark = SparkSession.builder.config(map=settings | json.loads(os.environ.get("SPARK_SETTINGS", "{}"))).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def bytes_shuffled(spark: SparkSession) -> int:
    executors = spark.sparkContext._jsc.sc().statusStore().executorList(False)
    return sum(executors.apply(n).totalShuffleWrite() for n in range(executors.size()))
