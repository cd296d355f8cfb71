"""Runs the benchmarks that the arguments name, or all, and prints a Markdown table."""

import sys

import databases
import distant
import erasing
import events
import frames
import growth
import lake
import logs
import nights
import sinks
import snapshots

BENCHMARKS = {
    bench.__name__: bench
    for bench in (
        snapshots.plain,
        snapshots.peers,
        snapshots.variants,
        snapshots.large,
        snapshots.vast,
        snapshots.engines,
        frames.arrow,
        lake.lake,
        sinks.sink,
        databases.delta,
        databases.postgres,
        databases.mysql,
        databases.small,
        distant.latency,
        distant.throttled,
        growth.growth,
        growth.late,
        growth.wide,
        logs.logs,
        events.huge,
        events.delivered,
        nights.nights,
        erasing.forget,
    )
}

names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"there is no benchmark {unknown.pop()}; choose from: {' '.join(BENCHMARKS)}")
print("| work | measured | figure | target | |\n|---|---|---|---|---|", flush=True)
for name in names:
    BENCHMARKS[name]()
