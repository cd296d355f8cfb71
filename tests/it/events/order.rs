//! How events are dated, whatever their batches, their order and their repeats.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{event, lines, timeline};
use crate::project::{Outcome, Project, SPOOLED, counts, skips_long_tests};

const LOAD: &str = "load t --format debezium --key id events.json";

fn load(project: &Project, events: &[Value]) -> Outcome {
    project.write("events.json", lines(events)).run(LOAD)
}

/// The events give this history in one file, in one that is too large for memory, and in one file each.
#[track_caller]
fn gives(events: &[Value], expected: &str) -> Project {
    let (together, spooled, apart) = (Project::new(), Project::new(), Project::new());
    spooled.write("events.json", lines(events)).ok(&format!("{SPOOLED} {LOAD}"));
    load(&together, events).expect(0, "");
    events.chunks(1).for_each(|event| drop(load(&apart, event).expect(0, "")));
    assert_eq!([&together, &spooled, &apart].map(timeline), [expected; 3]);
    apart.ok("check");
    apart
}

#[test]
fn commits_keep_the_order_of_the_log_on_one_rising_clock() {
    let within_a_second = [event("c", 1, "A", 10, 1), event("u", 1, "B", 10, 2), event("u", 1, "A", 10, 3)];
    gives(&within_a_second, "1A[10-10.000001) 1B[10.000001-10.000002) 1A[10.000002-)");
    let backwards = [event("c", 1, "A", 10, 1), event("u", 1, "B", 23, 2), event("u", 1, "C", 20, 3)];
    gives(&backwards, "1A[10-23) 1B[23-23.000001) 1C[23.000001-)");
}

#[test]
fn no_instant_shows_half_of_a_transaction() {
    let events =
        [event("c", 1, "A", 10, 1), event("u", 1, "B", 10, 2), event("c", 2, "B", 10, 2), event("u", 1, "C", 10, 2)];
    gives(&events, "1A[10-10.000001) 1C[10.000001-) 2B[10.000001-)");
}

#[test]
fn a_delete_needs_only_the_key_and_a_truncate_nothing() {
    let mut bare = event("d", 1, "", 20, 2);
    bare["before"] = json!({"id": 1});
    let project = gives(&[event("c", 1, "A", 10, 1), bare, Value::Null], "1A[10-20)");
    assert_eq!(project.query("SELECT count(collected_to) FROM _annals.columns"), "0");
    let events =
        [event("c", 1, "A", 10, 1), event("c", 2, "B", 11, 2), event("t", 0, "", 20, 3), event("c", 2, "B", 30, 4)];
    gives(&events, "1A[10-20) 2B[11-20) 2B[30-)");
}

#[test]
fn an_unavailable_value_is_the_one_before() {
    let with = |mut event: Value, big: Value| {
        event["after"]["big"] = big;
        event
    };
    let unchanged = || json!("__debezium_unavailable_value");
    let events = [
        with(event("c", 1, "A", 10, 1), json!("BIG")),
        with(event("u", 1, "B", 20, 2), unchanged()),
        with(event("u", 1, "C", 30, 3), Value::Null),
    ];
    let project = gives(&events, "1A[10-20) 1B[20-30) 1C[30-)");
    assert_eq!(project.query("SELECT v, big FROM t ORDER BY v"), "A,BIG\nB,BIG\nC,");

    let new_key = [
        with(event("u", 1, "C", 40, 4), json!("NEW")),
        event("d", 1, "C", 50, 5),
        with(event("c", 2, "C", 50, 5), unchanged()),
    ];
    load(&project, &new_key).expect(0, "");
    assert_eq!(project.query("FROM t_current"), "2,C,NEW");
    let orphan = [with(event("u", 9, "Z", 60, 6), unchanged())];
    load(&project, &orphan).expect(3, "line 1: key id=9: big is left out");
    project.ok(&format!("{LOAD} --on-bad-row quarantine"));
    assert_eq!(project.query("SELECT (SELECT count(*) FROM _annals.rejects), count(*) FROM t_current"), "1,1");
    load(&project, &[with(event("u", 1, "late", 15, 1), json!("OTHER"))]).expect(3, "needed it first");
}

fn five() -> Vec<Value> {
    (1..).zip(["A", "B", "A", "B", "C"]).map(|(at, value)| event("u", 1, value, 10 * i64::from(at), at)).collect()
}

const FIVE: &str = "1A[10-20) 1B[20-30) 1A[30-40) 1B[40-50) 1C[50-)";

#[test]
fn events_that_are_delivered_again_change_nothing() {
    let project = gives(&[&five()[..], &five()[..3]].concat(), FIVE);
    let report = project.write("events.json", lines(&five()[..3])).json(LOAD);
    assert_eq!((counts(&report), &report["runs"][0]["unchanged"]), (json!([0, 0, 0]), &json!(3)));
    assert_eq!(timeline(&project), FIVE);
}

#[test]
fn a_prune_leaves_each_runs_span_of_times_and_repeats_still_change_nothing() {
    let (project, events) = (Project::new(), (1..=30).map(|at| event("u", 1, &format!("v{at}."), i64::from(at), at)));
    let events = events.collect_vec();
    for file in [&events[..10], &events[12..]] {
        load(&project, file).expect(0, "");
    }
    project.ok("prune t --before 2024-01-01T00:00:29Z --yes");
    assert_eq!(
        project.query("SELECT string_agg(second(stamped_at), ' ' ORDER BY stamped_at) FROM _annals.delivered"),
        "1 10 13 28 29 30"
    );
    load(&project, &events[3..6]).expect(0, "left out 3 events");
    load(&project, &events[10..12]).expect(3, "pruned");
    // The last is timestamped in the pruned past, and its position shows that it is new.
    let more = [event("u", 1, "A", 40, 31), event("u", 1, "B", 20, 32)];
    load(&project, &[&events[20..], &more].concat()).expect(0, "left out 7 events");
    assert_eq!(timeline(&project), "1v29.[29-30) 1v30.[30-40) 1A[40-40.000001) 1B[40.000001-)");
}

#[test]
fn a_file_too_large_for_memory_needs_room_under_tmpdir() {
    let project = Project::new();
    project.write("events.json", lines(&five())).run(&format!("{SPOOLED} TMPDIR=missing {LOAD}")).expect(1, "TMPDIR");
    project.ok(&format!("{SPOOLED} {LOAD}"));
    assert_eq!(timeline(&project), FIVE);
}

#[test]
fn files_load_in_any_order_and_can_be_undone() {
    if skips_long_tests() {
        return;
    }
    let events = five();
    for files in events.chunks(2).permutations(3) {
        let project = Project::new();
        files.iter().for_each(|file| drop(load(&project, file).expect(0, "")));
        assert_eq!(timeline(&project), FIVE);
        project.ok("undo 2 --yes");
        assert_ne!(timeline(&project), FIVE);
        load(&project, files[1]).expect(0, "");
        assert_eq!(timeline(&project), FIVE);
    }
}

#[test]
fn late_events_whose_times_cannot_order_them_are_refused() {
    let project = Project::new();
    load(&project, &[event("u", 1, "B", 10, 5)]).expect(0, "");
    load(&project, &[event("c", 2, "X", 10, 2)]).expect(0, "");
    load(&project, &[event("c", 3, "Y", 10, 3), event("c", 1, "A", 10, 4)])
        .expect(3, "key id=1 in the same second")
        .expect(3, "undo run 1");
    assert_eq!(timeline(&project), "1B[10-) 2X[10-)");
}

#[test]
fn events_from_before_a_snapshot_go_before_it() {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,B\n").ok("load t t.csv --key id --as-of '2024-01-01 00:00:25'");
    load(&project, &[event("c", 1, "A", 10, 1), event("u", 1, "B", 20, 2), event("u", 1, "C", 30, 3)]).expect(0, "");
    assert_eq!(timeline(&project), "1A[10-20) 1B[20-30) 1C[30-)");
}
