//! Change events from files, stdin and Kafka.

#[cfg(feature = "kafka")]
mod avro;
#[cfg(feature = "kafka")]
pub(crate) mod cluster;
mod debezium;
mod faults;
mod formats;
#[cfg(feature = "kafka")]
mod kafka;
mod order;
mod registry;
#[cfg(feature = "kafka")]
mod topics;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::project::Project;

/// Midnight of 2024-01-01, in milliseconds.
const START: i64 = 1_704_067_200_000;

/// A Debezium event from MySQL, `second`s after `START`, at a position of the binlog. The row is `id` and `v`.
pub(crate) fn event(op: &str, id: u32, value: &str, second: i64, position: u32) -> Value {
    let (row, side) = (json!({"id": id, "v": value}), if op == "d" { "before" } else { "after" });
    let source = json!({"ts_ms": START + second * 1000, "db": "shop", "table": "t", "file": "bin.000001", "pos": position, "row": 0});
    let mut event =
        json!({"op": op, "before": null, "after": null, "source": source, "ts_ms": fastrand::i64(START..2 * START)});
    if op != "t" {
        event[side] = row;
    }
    event
}

/// The same from Postgres, whose changes have a transaction's id, which is also its second, and an LSN.
fn from_postgres(op: &str, row: Value, transaction: i64, lsn: u32) -> Value {
    let source = json!({"connector": "postgresql", "ts_ms": START + transaction * 1000, "db": "shop", "schema": "public", "table": "t",
                        "txId": transaction, "lsn": lsn});
    let (before, after) = if op == "d" { (row, Value::Null) } else { (Value::Null, row) };
    json!({"before": before, "after": after, "source": source, "op": op})
}

fn lines<'a>(events: impl IntoIterator<Item = &'a Value>) -> String {
    events.into_iter().map(|event| format!("{event}\n")).join("")
}

/// Each version of `t`, with its start and end in seconds after `START`.
fn timeline(project: &Project) -> String {
    let seconds =
        |time| format!("rtrim(rtrim(((epoch_us({time}) - {START}000)::DECIMAL(18, 0) * 0.000001)::VARCHAR, '0'), '.')");
    project.query(&format!(
        "SELECT string_agg(concat(id, v, '[', {}, '-', {}, ')'), ' ' ORDER BY id, valid_from) FROM t",
        seconds("valid_from"),
        seconds("valid_to")
    ))
}
