//! Reading and writing Kafka.

use serde_json::json;

use super::cluster::Kafka;
use super::{START, event, timeline};
use crate::logs::{Follower, eventually, stories};
use crate::project::{Project, counts, skips_long_tests};

#[test]
fn a_topic_is_read_once_from_all_its_partitions() {
    let (kafka, project) = (Kafka::start(), Project::new());
    project.write("annals.toml", kafka.source("format = 'debezium'")).ok("run");
    kafka.produce_events(&[
        event("c", 1, "A", 10, 1),
        event("c", 2, "X", 10, 2),
        event("c", 3, "X", 10, 2),
        event("u", 1, "B", 10, 3),
    ]);
    assert_eq!(counts(&project.json("run --dry-run")), json!([3, 1, 0]));
    project.ok("run");
    let first = "1A[10-10.000002) 1B[10.000002-) 2X[10.000001-) 3X[10.000001-)";
    assert_eq!(timeline(&project), first);

    kafka.produce_events(&[event("d", 2, "X", 20, 5), event("c", 1, "A", 10, 1), event("c", 4, "late", 5, 0)]);
    kafka.produce([(2, 20, None)]);
    let status = &project.json("status")[0];
    assert_eq!((&status["position"], &status["lag_messages"]), (&json!("0:0,1:2,2:1,3:1"), &json!(4)));
    assert_eq!(counts(&project.json("run")), json!([1, 0, 1]));
    let second = format!("{} 4late[5-)", first.replace("2X[10.000001-", "2X[10.000001-20"));
    for again in ["run", "run --full"] {
        assert_eq!((counts(&project.json(again)), timeline(&project)), (json!([0, 0, 0]), second.clone()));
    }
}

#[test]
fn reading_starts_at_offsets_or_at_a_time() {
    let kafka = Kafka::start();
    // The last is stamped before the start, and follows a message that is not.
    kafka.produce_events(&[
        event("c", 1, "A", 10, 1),
        event("c", 2, "X", 15, 2),
        event("u", 1, "B", 20, 3),
        event("u", 1, "C", 19, 4),
    ]);
    for (start, expected) in [("earliest", "1:ABC 2:X"), ("1:2", "1:C 2:X"), ("2024-01-01 00:00:20", "1:BC")] {
        let project = Project::new();
        project.write("annals.toml", kafka.source(&format!("format = 'debezium'\nstart = '{start}'"))).ok("run");
        assert_eq!(stories(&project, "t"), expected, "from {start}");
    }
    let project = Project::new();
    project
        .write("annals.toml", kafka.source("format = 'debezium'\nstart = '9:0'"))
        .run("run")
        .expect(2, "the partition 9");
    project
        .write("annals.toml", kafka.source("format = 'debezium'\nstart = 'soon'"))
        .run("run")
        .expect(2, "no place in a topic");
}

#[test]
fn plain_rows_are_dated_by_their_stamp_or_their_message() {
    let schema = json!({"type": "struct", "fields": [{"field": "at", "type": "int64", "name": "org.apache.kafka.connect.data.Timestamp"}]});
    let row = |value, second: i64| {
        json!({"schema": schema, "payload": {"id": 1, "v": value, "at": START + second * 1000}}).to_string()
    };
    let kafka = Kafka::start();
    kafka.produce([(1, 11, Some(row("A", 10))), (1, 21, Some(row("B", 20))), (1, 30, None)]);
    for (setting, expected) in [("updated = 'at'", "1A[10-20) 1B[20-30)"), ("", "1A[11-21) 1B[21-30)")] {
        let project = Project::new();
        project.write("annals.toml", kafka.source(&format!("format = 'connect'\n{setting}"))).ok("run");
        assert_eq!(timeline(&project), expected);
    }
}

#[test]
fn a_bad_message_or_an_expired_one_stops_the_run() {
    let (kafka, project) = (Kafka::start(), Project::new());
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    kafka.produce([(1, 11, Some("{oops".into()))]);
    project.write("annals.toml", kafka.source("format = 'debezium'")).run("run").expect(3, "partition 1 at offset 1");
    project.write("annals.toml", kafka.source("format = 'debezium'\non_bad_row = 'quarantine'")).ok("run");
    assert!(project.query("SELECT reason FROM _annals.rejects").contains("partition 1 at offset 1"));

    // The mock keeps 5 MB of each partition.
    for position in 2..14 {
        let value = std::iter::repeat_with(fastrand::alphanumeric).take(900_000).collect::<String>();
        kafka.produce_events(&[event("u", 1, &value, 20, position)]);
    }
    project.run("run").expect(1, "messages have expired").expect(1, "run --full");
    assert_eq!(
        (counts(&project.json("run --full"))[0].clone(), project.query("SELECT length(v) FROM t_current")),
        (json!(0), "900000".into())
    );
}

#[test]
fn following_waits_out_a_broker_that_is_down() {
    if skips_long_tests() {
        return;
    }
    let (kafka, project) = (Kafka::start(), Project::new());
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    project.write("annals.toml", kafka.source("format = 'debezium'")).ok("run");
    kafka.cluster.broker_down(-1).unwrap();
    let follower = Follower::start(&project, "");
    project.run("run").expect(1, "Kafka at");
    kafka.cluster.broker_up(-1).unwrap();
    for (position, value, story) in [(2, "B", "1:AB"), (3, "C", "1:ABC")] {
        kafka.produce_events(&[event("u", 1, value, 20, position)]);
        eventually("the event is stored", || stories(&project, "t") == story);
    }
    follower.stop().expect(0, "1 changed");
}

#[test]
fn options_reach_the_client_and_no_secret_reaches_a_message() {
    if skips_long_tests() {
        return;
    }
    let (kafka, project) = (Kafka::start(), Project::new());
    let run = |options: &str| {
        let config = kafka
            .source("format = 'debezium'")
            .replace("retries = 0", &format!("retries = 0\noptions = {{ {options} }}"));
        let outcome = project.write("annals.toml", config).run("SECRET=hunter2 run");
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:#?}");
        outcome
    };
    run("'sasl.pasword' = '${SECRET}'").expect(2, "\"sasl.pasword\"");
    run("'security.protocol' = 'SSL'").expect(1, "SSL");
    run("'security.protocol' = 'SASL_PLAINTEXT', 'sasl.mechanism' = 'SCRAM-SHA-256', 'sasl.username' = 'etl', 'sasl.password' = '${SECRET}'").expect(1, "SASL");
}

fn sink(kafka: &Kafka, table: &str) -> String {
    format!(
        "[sinks.bus]\nurl = 'kafka://{}'\ntimeout = '3s'\n[tables.t]\nkey = ['id']\nsink = 'bus'\ntopic = 'out'\n{table}",
        kafka.cluster.bootstrap_servers()
    )
}

fn snapshot(project: &Project, day: u8, rows: &str) -> crate::project::Outcome {
    project
        .write("t.csv", format!("id,v\n{}\n", rows.replace(' ', "\n")))
        .run(&format!("load t t.csv --as-of 2024-01-0{day}"))
}

#[test]
fn changes_are_sent_in_each_mode_and_an_undo_takes_them_back() {
    for (mode, expected) in [
        ("append", "+I1A +I2X +I3Y +I2X"),
        ("upsert", "+I1A +I2X +U1B -D2X ~2 +I3Y +U1A +I2X -D3Y ~3"),
        ("retract", "+I1A +I2X -U1A +U1B -D2X +I3Y -U1B +U1A +I2X -D3Y"),
    ] {
        let (kafka, project) = (Kafka::start(), Project::new());
        project.write("annals.toml", sink(&kafka, &format!("mode = '{mode}'")));
        snapshot(&project, 2, "1,A 2,X").expect(0, "");
        snapshot(&project, 3, "1,B 3,Y").expect(0, "");
        // A late load changes no current row.
        snapshot(&project, 1, "1,old").expect(0, "");
        project.ok("undo 2 --yes");
        assert_eq!(kafka.sent(), expected);
    }
}

#[test]
fn changes_wait_for_a_broker_that_is_down_and_a_new_topic_starts_whole() {
    if skips_long_tests() {
        return;
    }
    let (kafka, project) = (Kafka::start(), Project::new());
    project.write("annals.toml", "[tables.t]\nkey = ['id']\nstrategy = 'overwrite'");
    snapshot(&project, 1, "1,A 2,X").expect(0, "");
    project.write("annals.toml", sink(&kafka, "strategy = 'overwrite'"));
    kafka.cluster.broker_down(-1).unwrap();
    snapshot(&project, 2, "1,B 2,X").expect(1, "stored and not sent");
    snapshot(&project, 3, "1,C 2,X").expect(1, "the next run sends them");
    kafka.cluster.broker_up(-1).unwrap();
    snapshot(&project, 4, "1,D 2,X").expect(0, "");
    snapshot(&project, 5, "1,D 2,X").expect(0, "");
    assert_eq!(kafka.sent(), "+I2X +I1B +U1C +U1D");
}

#[test]
fn the_batches_of_a_followed_run_are_each_sent_once() {
    let (kafka, project) = (Kafka::start(), Project::new());
    let config = kafka.source("format = 'debezium'\n").replace("[tables.t]\n", &sink(&kafka, ""));
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    let follower = Follower::start(project.write("annals.toml", config), "");
    for (position, value, sent) in [(2, "B", "+I1A +U1B"), (3, "C", "+I1A +U1B +U1C"), (4, "D", "+I1A +U1B +U1C +U1D")]
    {
        kafka.produce_events(&[event("u", 1, value, 20, position)]);
        eventually("the change is sent", || kafka.sent() == sent);
    }
    follower.stop().expect(0, "");
    assert_eq!(project.query("SELECT count(*), sum(updated) FROM _annals.runs"), "1,3");
}

#[test]
fn an_outdated_delta_sends_nothing_and_a_killed_undo_sends_the_rest() {
    let (kafka, project) = (Kafka::start(), Project::new());
    project.write("annals.toml", sink(&kafka, "strategy = 'overwrite'"));
    snapshot(&project, 2, "1,A").expect(0, "");
    project
        .write("old.csv", "id,v\n1,old\n")
        .run("load t old.csv --delta --as-of 2024-01-01")
        .expect(0, "left out 1 row");
    snapshot(&project, 3, "1,B").expect(0, "");
    assert_eq!(project.run("ANNALS_FAILPOINT=after-commit undo 3 --yes").code, None);
    project.ok("undo 3 --yes");
    assert_eq!(kafka.sent(), "+I1A +U1B +U1A");
}

#[test]
fn a_topic_is_read_again_from_where_the_restored_backup_stood() {
    let (kafka, project) = (Kafka::start(), Project::new());
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    project.write("annals.toml", kafka.source("format = 'debezium'\nkey = ['id']")).ok("run");
    project.ok("backup copy.duckdb");
    kafka.produce_events(&[event("u", 1, "B", 20, 2), event("u", 1, "C", 30, 3)]);
    for line in ["run", "restore copy.duckdb --yes", "run"] {
        project.ok(line);
    }
    assert_eq!(crate::logs::stories(&project, "t"), "1:ABC");
}
