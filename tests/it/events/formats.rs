//! What each format says, and what happens to an event that says nothing readable.

use std::fs::File;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{START, event, lines, timeline};
use crate::logs::stories;
use crate::project::{Outcome, Project};

/// A column's Connect type, its logical name, a value as it is sent, the stored type, and the stored value.
const TYPES: &str = r#"
    int16 | | -5 | SMALLINT | -5
    int64 | | 9007199254740993 | BIGINT | 9007199254740993
    float | | 1.1 | FLOAT | 1.1
    double | | "NaN" | DOUBLE | nan
    boolean | | true | BOOLEAN | true
    string | | "007" | VARCHAR | 007
    string | | "" | VARCHAR |
    bytes | | "AP9B" | BLOB | \x00\xFFA
    bytes | org.apache.kafka.connect.data.Decimal | "+Kg=" | DECIMAL(9,4) | -0.1880
    struct | io.debezium.data.VariableScaleDecimal | {"scale":2,"value":"AJY="} | DECIMAL(38,1) | 1.5
    int32 | io.debezium.time.Date | -719528 | DATE | 0001-01-01 (BC)
    int64 | io.debezium.time.Timestamp | -1 | TIMESTAMP | 1969-12-31 23:59:59.999
    int64 | io.debezium.time.MicroTimestamp | 9223372036825200000 | TIMESTAMP | infinity
    int64 | io.debezium.time.NanoTimestamp | 1 | TIMESTAMP_NS | 1970-01-01 00:00:00.000000001
    string | io.debezium.time.ZonedTimestamp | "2024-01-01T01:00:00.5+01:00" | TIMESTAMP WITH TIME ZONE | 2024-01-01 00:00:00.5+00
    int64 | io.debezium.time.MicroTime | 3600000001 | TIME | 01:00:00.000001
    string | io.debezium.data.Json | "{\"a\": 1.10}" | JSON | {"a": 1.10}
    int64 | io.debezium.time.MicroTime | -3020398500000 | VARCHAR | -838:59:58.5
    int64 | io.debezium.time.Timestamp | -9223372036832400 | TIMESTAMP | -infinity
    int32 | io.debezium.time.Date | 2145042905 | DATE | 5874897-12-31
    string | io.debezium.time.IsoTimestamp | "2024-01-01T01:00:00.5Z" | TIMESTAMP | 2024-01-01 01:00:00.5
    array | | [1,null] | JSON | [1,null]"#;

fn wrapped(fields: &[Value], payload: &Value) -> Value {
    json!({"schema": {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]}, "payload": payload})
}

fn field(name: &str, kind: &str, logical: &str) -> Value {
    json!({"field": name, "type": kind, "name": logical, "parameters": {"scale": "4", "connect.decimal.precision": "9"}})
}

#[test]
fn a_schema_gives_each_column_its_type() {
    let types: Vec<[&str; 5]> =
        TYPES.trim().lines().map(|line| line.split('|').map(str::trim).collect_array().unwrap()).collect();
    let (mut payload, mut fields) = (event("c", 1, "A", 10, 1), vec![]);
    for (at, [kind, logical, value, ..]) in types.iter().enumerate() {
        payload["after"][format!("c{at}")] = serde_json::from_str(value).unwrap();
        fields.push(field(&format!("c{at}"), kind, logical));
    }
    let project = Project::new();
    project.write("e.json", lines(&[wrapped(&fields, &payload)])).ok("load t e.json --format debezium --key id");
    let found = project.json("sql \"SELECT typeof(COLUMNS(*)) || ' ' || COLUMNS(*)::VARCHAR AS '\\0' FROM t_current\"");
    for (at, [.., stored_type, stored]) in types.iter().enumerate() {
        assert_eq!(found[0][format!("c{at}")], format!("{stored_type} {stored}"));
    }
}

#[test]
fn decimals_need_their_scale_from_a_schema_or_from_types() {
    let events = [event("u", 1, "B1g=", 20, 1), event("u", 1, "+Kg=", 30, 2)];
    let with_schema =
        events.iter().map(|event| wrapped(&[field("v", "bytes", "org.apache.kafka.connect.data.Decimal")], event));
    for (events, flags) in [(with_schema.collect_vec(), ""), (events.to_vec(), "--types 'v=decimal(9,4)'")] {
        let project = Project::new();
        project.write("t.csv", "id,v\n1,0.188\n").ok("load t t.csv --key id --as-of '2024-01-01 00:00:10'");
        project.write("e.json", lines(&events));
        if !flags.is_empty() {
            project.run("load t e.json --format debezium").expect(3, "types = {");
        }
        project.ok(&format!("load t e.json --format debezium {flags}"));
        assert_eq!(timeline(&project).replace("1880", "188"), "10.188[10-30) 1-0.188[30-)");
    }
}

#[test]
fn without_a_schema_times_are_read_by_their_columns_type_or_refused() {
    let row = |position, stamp: i64| {
        let mut event = event("c", position, "007", 10, position);
        (event["after"]["day"], event["after"]["at"]) = (json!(19_723), json!(stamp));
        event
    };
    let (project, load) =
        (Project::new(), "load t e.json --format debezium --key id --types day=date --types at=timestamp");
    project.write("e.json", lines(&[row(1, START), row(2, START * 1000)])).ok(load);
    assert_eq!(project.query("SELECT DISTINCT v, day, \"at\" FROM t"), "007,2024-01-01,2024-01-01 00:00:00");
    project.write("e.json", lines(&[row(3, 100_000_000_000_000)])).run(load).expect(3, "at can be read several ways");
}

#[test]
fn canal_and_maxwell_give_the_key_and_its_changes() {
    let canal = |kind: &str, second: i64, data: Value, old: Value| {
        json!({"database": "shop", "table": "t", "type": kind, "es": START + second * 1000, "ts": START + second * 1000, "pkNames": ["id"],
               "isDdl": data.is_null(), "mysqlType": {"id": "int(11) unsigned", "v": "varchar(5)"}, "data": data, "old": old})
    };
    let maxwell = |kind: &str, second: i64, data: Value, old: Value| {
        json!({"database": "shop", "table": "t", "type": kind, "ts": START / 1000 + second, "xid": second, "primary_key_columns": ["id"],
               "data": data, "old": old})
    };
    let canal = [
        canal("INSERT", 10, json!([{"id": "1", "v": "A"}, {"id": "2", "v": "X"}]), Value::Null),
        canal("UPDATE", 20, json!([{"id": "1", "v": "B"}, {"id": "3", "v": "X"}]), json!([{"v": "A"}, {"id": "2"}])),
        canal("CINDEX", 25, Value::Null, Value::Null),
        canal("TRUNCATE", 30, Value::Null, Value::Null),
    ];
    let maxwell = [
        maxwell("bootstrap-start", 10, json!({}), Value::Null),
        maxwell("bootstrap-insert", 10, json!({"id": 1, "v": "A"}), Value::Null),
        maxwell("insert", 10, json!({"id": 2, "v": "X"}), Value::Null),
        maxwell("update", 20, json!({"id": 1, "v": "B"}), json!({"v": "A"})),
        maxwell("update", 20, json!({"id": 3, "v": "X"}), json!({"id": 2})),
        maxwell("delete", 30, json!({"id": 1, "v": "B"}), Value::Null),
        maxwell("delete", 30, json!({"id": 3, "v": "X"}), Value::Null),
    ];
    for (format, events) in [("canal", &canal[..]), ("maxwell", &maxwell)] {
        let project = Project::new();
        project.write("piped", lines(events));
        let mut command = project.command(&format!("load t - --format {format}"));
        Outcome::of(command.stdin(File::open(project.path("piped")).unwrap())).expect(0, "");
        assert_eq!(timeline(&project), "1A[10-20) 1B[20-30) 2X[10-20) 3X[20-30)");
        assert_eq!(project.query("SELECT input FROM _annals.runs"), "stdin");
    }
}

#[test]
fn an_event_that_cannot_be_decoded_stops_the_run_or_is_set_aside() {
    let (project, load) = (Project::new(), "load t e.json --format debezium --key id");
    let mut keyless = event("d", 1, "", 20, 2);
    keyless["before"] = Value::Null;
    let good = lines(&[event("c", 1, "A", 10, 1)]);
    for (bad, why) in [
        ("{oops\n".to_owned(), "line 2: the event is not JSON"),
        ("[1]\n".into(), "line 2: the event does not have the format's fields"),
        ("{\"id\": 1}\n".into(), "line 2: it is no Debezium event"),
        (lines(&[keyless]), "line 2: a delete does not give the key"),
    ] {
        project.write("e.json", format!("{good}{bad}")).run(load).expect(3, why);
        project.run(&format!("{load} --on-bad-row quarantine")).expect(0, "1 bad row kept");
    }
    assert_eq!(project.query("SELECT count(*) FROM _annals.rejects WHERE line = 2 AND record IS NOT NULL"), "4");
    assert_eq!(timeline(&project), "1A[10-)");
    project
        .write("e.json", format!("{good}{}", &good[..40]))
        .run(&format!("{load} --on-bad-row quarantine"))
        .expect(3, "stops in mid-event");
    project.write("e.json", &good).run("load u e.json --format canal --key id").expect(3, "line 1");
}

#[test]
fn one_table_is_picked_from_a_stream_of_several() {
    let of = |table: &str, id| {
        let mut event = event("c", id, table, 10, id);
        event["source"]["table"] = table.into();
        event
    };
    let project = Project::new();
    project.write("both.json", lines(&[of("a", 1), of("b", 2)])).write("other.json", lines(&[of("a", 3)]));
    project.run("load t both.json --format debezium --key id").expect(2, "shop.a, shop.b");
    project.ok("load t both.json --format debezium --key id --events-of b");
    project.run("load t other.json --format debezium").expect(0, "has no event of shop.b");
    project.ok("load a both.json --format debezium --key id");
    assert_eq!([stories(&project, "t"), stories(&project, "a")], ["2:b", "1:a"]);
}

#[test]
fn a_folder_of_events_is_read_as_its_files_come_and_grow() {
    let project = Project::new();
    project.write(
        "annals.toml",
        "[sources.drop]\npath = 'drop'\n[tables.t]\ncapture = 'events'\nformat = 'debezium'\nkey = ['id']",
    );
    let events = [event("c", 1, "A", 10, 1), event("u", 1, "B", 20, 2), event("u", 1, "C", 30, 3)];
    project.write("drop/t-1.json", format!("\u{feff}{}\r\n", lines(&events[..1]).replace('\n', "\r\n"))).ok("run");
    project.write("drop/t-1.json", lines(&events[..2])).write("drop/t-2.json", lines(&events[2..])).ok("run");
    assert_eq!(project.json("run")["runs"][0]["status"], "skipped");
    assert_eq!(timeline(&project), "1A[10-20) 1B[20-30) 1C[30-)");
}
