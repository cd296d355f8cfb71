"""Runs the queries that annals sends over a socket, one JSON line each. It knows nothing of history."""

import json
import select
import socket
import sys
import threading
import uuid
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

Json = dict[str, Any]

# The first release that annals is tested on. Its SQL has QUALIFY, and FILTER over a window.
OLDEST = (4, 3)
# Results depend on these, so a cluster's own values must not count.
FIXED = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.ansi.enforceReservedKeywords": "false",
    "spark.sql.caseSensitive": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.jsonGenerator.ignoreNullFields": "false",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
    "spark.sql.parquet.int96RebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.variable.substitute": "false",
}


class Server:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.defined: dict[str, Json] = {}
        for name, value in FIXED.items():
            spark.conf.set(name, value)

    def answer(self, request: Json) -> Json:
        rows = self.analyze(request)
        if request["into"] is None:
            return {"rows": [list(row) for row in rows.collect()]}
        return {"columns": write(rows.drop("rowid"), request["into"])}

    def analyze(self, request: Json) -> DataFrame:
        for name, source in request["sources"].items():
            if self.defined.get(name) != source:
                self.define(name, self.read(source))
                self.defined[name] = source
        return self.spark.sql(request["sql"])

    def define(self, name: str, rows: DataFrame) -> None:
        schema, _, table = name.rpartition(".")
        if schema:
            rows.createOrReplaceGlobalTempView(table)
        else:
            rows.createOrReplaceTempView(table)

    def read(self, source: Json) -> DataFrame:
        if not source["paths"]:
            return self.spark.sql(f"SELECT {', '.join(source['select'])} WHERE false")
        reader = self.spark.read.format(source["format"]).schema(source["schema"])
        return reader.load([f"file:{path}" for path in source["paths"]]).selectExpr(*source["select"])


def write(rows: DataFrame, into: Json) -> list[tuple[str, str]]:
    if into["columns"]:
        has = set(rows.columns)
        rows = rows.selectExpr(
            *(f"CAST({name if name in has else 'NULL'} AS {kind}) AS {name}" for name, kind in into["columns"])
        )
    writer = rows.write
    if into["by_month"]:
        writer = rows.withColumn("_annals_month", F.date_format("valid_to", "yyyy-MM")).write
        writer = writer.partitionBy("_annals_month")
    writer.parquet(f"file:{into['path']}")
    return list(rows.dtypes)


def cause_of(error: BaseException) -> str:
    thrown = getattr(error, "java_exception", None)
    while thrown is not None and thrown.getCause() is not None:
        thrown = thrown.getCause()
    return str(error if thrown is None else thrown.toString()).strip().partition("\n")[0]


def cancel_at_hangup(spark: SparkSession, channel: socket.socket, group: str) -> None:
    """A job must not go on writing once annals is gone."""
    waiting = select.poll()
    waiting.register(channel, select.POLLHUP)
    waiting.poll()
    spark.sparkContext.cancelJobGroup(group)


def serve(server: Server, path: str) -> None:
    spark = server.spark
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(path)
        group = str(uuid.uuid4())
        spark.sparkContext.setJobGroup(group, "annals", interruptOnCancel=True)
        threading.Thread(target=cancel_at_hangup, args=(spark, channel, group), daemon=True).start()
        for line in channel.makefile("rb"):
            try:
                answer = server.answer(json.loads(line))
            except Exception as error:  # noqa: BLE001
                print(error, file=sys.stderr, flush=True)
                answer = {"error": cause_of(error)}
            channel.sendall(json.dumps(answer).encode() + b"\n")


def start() -> SparkSession:
    # A stored table then has the name here that it has in the warehouse.
    return SparkSession.builder.appName("annals").config("spark.sql.globalTempDatabase", "_annals").getOrCreate()


def main() -> None:
    spark = start()
    if tuple(int(part) for part in spark.version.split(".")[:2]) < OLDEST:
        sys.exit(f"Error: this Spark is {spark.version}, which is too old")
    serve(Server(spark), sys.argv[1])


if __name__ == "__main__":
    main()
