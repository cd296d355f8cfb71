//! What compaction, partitions and a broker's administrator do to a topic.

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use serde_json::{Value, json};

use super::cluster::{Kafka, Sent};
use super::{START, event, from_postgres, timeline};
use crate::logs::stories;
use crate::project::{Project, skips_long_tests};

const UNCHANGED: &str = "__debezium_unavailable_value";

fn reading(kafka: &Kafka) -> Project {
    let project = Project::new();
    project.write("annals.toml", kafka.source("format = 'debezium'"));
    project
}

#[test]
fn a_tombstone_ends_its_key_unless_it_follows_its_delete() {
    let kafka = Kafka::start();
    let project = reading(&kafka);
    kafka.produce_events(&[
        event("c", 1, "A", 10, 1),
        event("c", 2, "A", 11, 2),
        event("c", 3, "A", 12, 3),
        event("d", 3, "A", 13, 4),
    ]);
    project.ok("run");
    // The connector lags, so each message is sent long after its commit.
    kafka.produce([(1, 500, None), (2, 500, None), (3, 500, None)]);
    kafka.produce([
        (6, 501, Some(event("c", 6, "B", 30, 7).to_string())),
        (3, 501, Some(event("c", 3, "B", 20, 6).to_string())),
    ]);
    project.ok("run");
    assert_eq!(timeline(&project), "1A[10-500) 2A[11-30) 3A[12-13) 3B[20-) 6B[30.000001-)");
}

#[test]
fn offsets_are_not_used_in_a_topic_that_was_made_anew_or_in_another_cluster() {
    let (kafka, other) = (Kafka::start(), Kafka::start());
    let project = reading(&kafka);
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    project.ok("run");
    other.produce_events(&[event("u", 1, "B", 20, 2), event("u", 1, "C", 30, 3)]);
    project.write("annals.toml", other.source("format = 'debezium'"));
    project.run("run").expect(1, "are of the cluster").expect(1, "run --full");

    // The mock cannot drop a topic, so the stored position is made to say that the other cluster is its own.
    let forget_cluster = "import duckdb; duckdb.connect('warehouse.duckdb').execute(\"UPDATE _annals.positions SET cursor = json_merge_patch(cursor, '{\\\"cluster\\\": null}')\")";
    if project.python(forget_cluster).is_some() {
        project.run("run").expect(1, "the topic was made anew");
    }
    project.ok("run --full");
    project.ok("run");
    assert_eq!(stories(&project, "t"), "1:ABC");
}

#[test]
fn a_login_needs_no_right_to_a_group() {
    let kafka = Kafka::start();
    kafka.produce_events(&[event("c", 1, "A", 10, 1)]);
    kafka.cluster.request_errors(
        RDKafkaApiKey::FindCoordinator,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 1000],
    );
    let project = reading(&kafka);
    project.ok("run");
    assert_eq!(stories(&project, "t"), "1:A");
}

/// A batch has 245,760 events.
#[test]
fn a_first_read_of_several_batches_is_in_order() {
    if skips_long_tests() {
        return;
    }
    const KEYS: i64 = 72_000;
    let kafka = Kafka::start();
    let rounds = (0..4).flat_map(|round| (0..KEYS).map(move |id| (round, id)));
    kafka.produce(rounds.map(|(round, id)| {
        let (number, big) = (round * KEYS + id, if round == 0 { "BIG" } else { UNCHANGED });
        let mut event = from_postgres(
            if round == 0 { "c" } else { "u" },
            json!({"id": id, "v": round, "big": big}),
            number / 10,
            number as u32,
        );
        event["source"]["ts_ms"] = json!(START + number / 100_000 * 1000);
        (id, 0, Some(event.to_string()))
    }));
    let (fresh, ahead) = (reading(&kafka), reading(&kafka));
    // With a later event stored, every batch is late.
    let later = from_postgres("c", json!({"id": -1, "v": 0, "big": ""}), 1_000_000, 1_000_000);
    ahead.write("later.json", later.to_string()).ok("load t later.json --key id");
    for project in [fresh, ahead] {
        project.ok("run");
        let stories = "SELECT string_agg(v || big, ' ' ORDER BY valid_from) AS story, max(valid_from) AS last FROM t WHERE id >= 0 GROUP BY id";
        let summary =
            project.query(&format!("SELECT story, count(*), second(max(last)) FROM ({stories}) GROUP BY ALL"));
        assert_eq!(summary, format!("0BIG 1BIG 2BIG 3BIG,{KEYS},2"));
    }
}

fn change_of_key() -> [(i64, Value); 3] {
    [
        (3, from_postgres("c", json!({"id": 3, "v": "BIG"}), 1, 10)),
        (3, from_postgres("d", json!({"id": 3, "v": null}), 2, 20)),
        (4, from_postgres("c", json!({"id": 4, "v": UNCHANGED}), 2, 20)),
    ]
}

#[test]
fn a_key_that_changes_into_a_lower_partition_keeps_its_large_value() {
    let kafka = Kafka::start();
    kafka.produce(change_of_key().map(|(id, event)| (id, 0, Some(event.to_string()))));
    let project = reading(&kafka);
    project.ok("run");
    assert_eq!(timeline(&project), "3BIG[1-2) 4BIG[2-)");
}

#[test]
fn half_of_a_change_of_key_waits_for_the_other() {
    let kafka = Kafka::start();
    let project = reading(&kafka);
    let send = |(id, event): &(i64, Value), header| {
        // A broker's clock may be a little ahead.
        let now = chrono::Utc::now().timestamp_millis() + 4000;
        let mut message = Sent::new(*id as i32 % 4, json!({"id": id}).to_string(), Some(event.to_string()), now);
        message.header = header;
        kafka.send("t", [message]);
    };
    let [insert, old_key, new_key] = change_of_key();
    send(&insert, None);
    send(&old_key, Some("__debezium.newkey"));
    let mut run = project.command("run").spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    send(&new_key, Some("__debezium.oldkey"));
    assert!(run.wait().unwrap().success());
    assert_eq!(timeline(&project), "3BIG[1-2) 4BIG[2-)");
}

#[test]
fn a_truncate_takes_its_place_among_other_partitions() {
    let kafka = Kafka::start();
    kafka.produce_events(&[
        event("c", 1, "A", 10, 1),
        event("c", 2, "A", 10, 2),
        event("t", 0, "", 10, 3),
        event("c", 3, "B", 10, 4),
    ]);
    let project = reading(&kafka);
    project.ok("run");
    assert_eq!(stories(&project, "t"), "1:A. 2:A. 3:B");
}
