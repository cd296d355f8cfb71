//! The shapes that real connectors write, from fixtures/events, and others of their kinds.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{START, event, from_postgres, lines, timeline};
use crate::logs::stories;
use crate::project::{Outcome, Project, SPOOLED, in_repository, skips_long_tests};

const DEBEZIUM: &str = "--format debezium --key id";

fn fixture(name: &str) -> String {
    std::fs::read_to_string(in_repository(&format!("fixtures/events/{name}"))).unwrap()
}

fn load(project: &Project, text: &str, flags: &str) -> Outcome {
    project.write("events.txt", text).run(&format!("load t events.txt {flags}"))
}

/// It also checks that a file too large for memory gives the same.
#[track_caller]
fn loaded(text: &str, flags: &str, warning: &str) -> Project {
    let project = Project::new();
    load(&project, text, flags).expect(0, warning);
    let spooled = Project::new();
    spooled.write("events.txt", text).ok(&format!("{SPOOLED} load t events.txt {flags}"));
    // Undated rows are dated by the file's load.
    let versions = |project: &Project| {
        project.query("SELECT * EXCLUDE (version_id, valid_from, valid_to), rank() OVER (ORDER BY valid_from) FROM t ORDER BY ALL")
    };
    assert_eq!(versions(&spooled), versions(&project));
    project
}

/// The text in two files, cut after each line in turn.
fn cuts(text: &str) -> impl Iterator<Item = [String; 2]> {
    let all = text.split_inclusive('\n').collect_vec();
    (1..all.len()).map(move |at| [all[..at].concat(), all[at..].concat()])
}

#[test]
fn every_placeholder_is_carried_forward_and_a_null_array_is_doubted() {
    let project = loaded(&fixture("toast.json"), DEBEZIUM, "NULL was stored in fa, but");
    let expected =
        json!([{"h": r#"{"k":"big"}"#, "ua": r#"["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]"#, "ba": r#"["AP8="]"#}]);
    assert_eq!(project.json("sql 'SELECT h, ua::VARCHAR AS ua, ba::VARCHAR AS ba FROM t_current'"), expected);
}

#[test]
fn keys_that_shift_all_stay_wherever_the_file_is_cut() {
    if skips_long_tests() {
        return;
    }
    let text = fixture("shift.json");
    for files in cuts(&text).chain([[text.clone(), text.clone()]]) {
        let project = Project::new();
        files.iter().for_each(|file| drop(load(&project, file, DEBEZIUM).expect(0, "")));
        assert_eq!(stories(&project, "t"), "1:a. 2:ba 3:cb 4:c", "{files:?}");
        project.ok("check");
    }
}

#[test]
fn a_delete_after_an_insert_ends_a_key_only_if_that_was_vacant() {
    if skips_long_tests() {
        return;
    }
    let row = |id, v| json!({"id": id, "v": v});
    let events = [
        from_postgres("c", row(1, "A"), 1, 1),
        from_postgres("c", row(2, "A"), 1, 2),
        // A shift over equal values, and then a row that never is committed, whose delete has a filler.
        from_postgres("d", row(1, "A"), 2, 3),
        from_postgres("c", row(2, "A"), 2, 3),
        from_postgres("d", row(2, "A"), 2, 4),
        from_postgres("c", row(3, "A"), 2, 4),
        from_postgres("c", row(1, "B"), 2, 5),
        from_postgres("d", row(1, ""), 2, 6),
        from_postgres("c", row(9, "B"), 3, 7),
        from_postgres("d", row(9, ""), 3, 8),
        from_postgres("c", row(9, "C"), 4, 9),
        from_postgres("d", row(9, ""), 4, 10),
        from_postgres("t", Value::Null, 5, 11),
        from_postgres("c", row(2, "D"), 5, 12),
        from_postgres("d", row(2, ""), 5, 13),
    ];
    for files in cuts(&lines(&events)) {
        let project = Project::new();
        files.iter().for_each(|file| drop(load(&project, file, DEBEZIUM).expect(0, "")));
        assert_eq!(timeline(&project), "1A[1-2) 2A[1-5) 3A[2-5)", "{files:?}");
    }
}

#[test]
fn an_event_that_is_the_twin_of_another_is_no_repeat() {
    if skips_long_tests() {
        return;
    }
    let maxwell = |kind, id, v| json!({"type": kind, "ts": START / 1000, "xid": 7, "data": {"id": id, "v": v}});
    let debezium = |op, id, v| from_postgres(op, json!({"id": id, "v": v}), 1, 1);
    let table =
        ["2,1,a", "1,1,a", "2,1,a", "2,2,b"].map(|row| format!("0x0000002A000001F00003,{row},2024-01-01 10:00:00\n"));
    let maxwell = lines(&[
        maxwell("insert", 1, "a"),
        maxwell("delete", 1, "a"),
        maxwell("insert", 1, "a"),
        maxwell("insert", 2, "b"),
    ]);
    for (format, text) in [
        ("canal", fixture("canal-twice.json")),
        ("maxwell", maxwell),
        (
            "debezium",
            lines(&[debezium("c", 1, "a"), debezium("d", 1, "a"), debezium("c", 1, "a"), debezium("c", 2, "b")]),
        ),
        ("sqlserver-cdc", format!("__$start_lsn,__$operation,id,v,tran_end_time\n{}", table.concat())),
    ] {
        let flags = format!("--format {format} --key id");
        let project = loaded(&text, &flags, "");
        let first = timeline(&project);
        load(&project, &text, &flags).expect(0, "");
        assert_eq!(
            (project.query("FROM t_current ORDER BY id"), timeline(&project)),
            ("1,a\n2,b".into(), first),
            "{format}"
        );
        for files in cuts(&text).filter(|_| ["canal", "maxwell"].contains(&format)) {
            let project = Project::new();
            files.iter().for_each(|file| drop(load(&project, file, &flags).expect(0, "")));
            assert_eq!(project.query("FROM t_current ORDER BY id"), "1,a\n2,b", "{files:?}");
        }
    }
}

#[test]
fn partitions_that_follow_each_other_keep_their_own_times() {
    let project = loaded(&fixture("kcat-partitions.json"), DEBEZIUM, "");
    assert_eq!(
        project.query("SELECT string_agg(v || month(valid_from), ' ' ORDER BY valid_from) FROM t"),
        "jan1 feb2 mar3 dec12"
    );

    let changes = [(1, "A", 10), (1, "B", 40), (2, "A", 20), (2, "B", 30)];
    let at = |second: i64| START + second * 1000;
    let each = |event: &dyn Fn(u32, &str, i64) -> Value| lines(&changes.map(|(id, v, second)| event(id, v, second)));
    for (format, text) in [
        ("debezium", each(&|id, v, second| event("u", id, v, second, second as u32))),
        (
            "maxwell",
            each(
                &|id, v, second| json!({"type": "insert", "ts": at(second) / 1000, "xid": second, "data": {"id": id, "v": v}}),
            ),
        ),
        (
            "canal",
            each(
                &|id, v, second| json!({"type": "INSERT", "es": at(second), "ts": at(second), "data": [{"id": id, "v": v}]}),
            ),
        ),
        ("connect", each(&|id, v, second| json!({"id": id, "v": v, "__source_ts_ms": at(second)}))),
    ] {
        let project = loaded(&text, &format!("--format {format} --key id"), "");
        assert_eq!(timeline(&project), "1A[10-40) 1B[40-) 2A[20-30) 2B[30-)", "{format}");
    }
}

#[test]
fn a_stamp_that_runs_backwards_does_not_reorder_a_keys_events() {
    let maxwell = |v, second: i64| json!({"type": "insert", "ts": START / 1000 + second, "xid": second, "data": {"id": 1, "v": v}});
    assert_eq!(
        stories(&loaded(&lines(&[maxwell("A", 20), maxwell("B", 10)]), "--format maxwell --key id", ""), "t"),
        "1:AB"
    );
    // The binlog was reset.
    let events = [(1, "A", 10, 900), (1, "B", 300_000, 4), (2, "A", 5, 800), (2, "B", 400_000, 5)];
    let events = events.map(|(id, v, second, position)| event("u", id, v, second, position));
    assert_eq!(timeline(&loaded(&lines(&events), DEBEZIUM, "")), "1A[10-300000) 1B[300000-) 2A[5-400000) 2B[400000-)");
}

#[test]
fn a_key_that_postgres_does_not_log_ends_no_other_row() {
    let (text, by_number) = (fixture("other-key.json"), "--format debezium --key no");
    let without_zero = text.split_once('\n').unwrap().1;
    for text in [&text, without_zero] {
        load(&Project::new(), text, by_number)
            .expect(3, "a delete has a filler for the key")
            .expect(3, "REPLICA IDENTITY FULL");
    }
    let whole = text.replace(r#""before":{"id":2,"no":0}"#, r#""before":{"id":1,"no":0}"#);
    assert_eq!(loaded(&whole, by_number, "").query("FROM t_current"), "2,7");

    let renumbered =
        [from_postgres("r", json!({"id": 2, "no": 7}), 1, 1), from_postgres("u", json!({"id": 2, "no": 8}), 2, 2)];
    loaded(&lines(&renumbered), by_number, "1 update of a key that was not stored");
    let keyed = renumbered.iter().map(|event| format!("{{\"id\":2}}\t{event}\n")).join("");
    load(&Project::new(), &keyed, by_number).expect(3, "does not give the key that its row had");
}

#[test]
fn values_without_a_schema_are_doubted_until_they_have_types() {
    let text = fixture("no-schema.json");
    loaded(
        &text,
        DEBEZIUM,
        "may be so in: price, born, at. If it is, undo this run, and give each such column its type with types",
    );
    let project = Project::new();
    let typed = format!("{DEBEZIUM} --types 'price=decimal(9,2)' --types born=date --types at=timestamp");
    assert_eq!(load(&project, &text, &typed).expect(0, "").stderr, "");
    assert_eq!(project.query("FROM t_current"), "1,12.34,1990-01-02,2024-03-01 10:00:00");
}

#[test]
fn arrays_and_infinities_are_decoded() {
    assert_eq!(loaded(&fixture("numeric-array.json"), DEBEZIUM, "").query("SELECT na FROM t"), "\"[1.25,2.50]\"");
    assert_eq!(loaded(&fixture("date-infinity.json"), DEBEZIUM, "").query("SELECT d FROM t"), "infinity");
}

#[test]
fn a_flattened_delete_ends_its_row() {
    let project = loaded(&fixture("unwrapped-rewrite.json"), "--format connect --key id", "");
    assert_eq!(project.csv("show t"), "id,v\n1,a\n");
    load(&project, "{\"id\":1}\t\n{\"id\":3}\t{\"id\":3,\"v\":\"c\"}\n", "--format connect").expect(0, "");
    assert_eq!(project.csv("show t"), "id,v\n3,c\n");
    load(&project, "{\"id\":4,\"v\":\"d\"}\nnull\n", "--format connect").expect(3, "kcat -K");
    load(&Project::new(), &fixture("unwrapped-rewrite.json"), DEBEZIUM).expect(3, "use the format connect");
}

#[test]
fn a_tombstone_in_a_file_is_not_passed_over_in_silence() {
    let insert = event("c", 1, "A", 10, 1);
    loaded(&format!("{insert}\nnull\n"), DEBEZIUM, "may be a delete, and has no key");
    load(&Project::new(), &format!("{{\"id\":1}}\t{insert}\n{{\"id\":1}}\t\n"), DEBEZIUM)
        .expect(3, "read the topic itself");
}

#[test]
fn a_transfer_has_one_time_or_the_setting_is_named() {
    let text = fixture("mysql-half-commit.json");
    loaded(&text, DEBEZIUM, "provide.transaction.metadata=true");
    let with_ids = text.replace(r#""op":"u""#, r#""op":"u","transaction":{"id":"file=binlog.000001,pos=50"}"#);
    for files in cuts(&with_ids) {
        let project = Project::new();
        for file in &files {
            assert!(!load(&project, file, DEBEZIUM).expect(0, "").stderr.contains("transaction"));
        }
        assert_eq!(project.query("SELECT count(DISTINCT valid_from) FROM t WHERE bal = 50"), "1", "{files:?}");
    }
}

#[test]
fn the_limits_on_columns_and_nesting_hold() {
    let (mut wide, deep) = (event("c", 1, "A", 10, 1), "[".repeat(100_000) + &"]".repeat(100_000));
    wide["after"] = Value::Object((0..100_000).map(|column| (format!("c{column}"), json!(0))).collect());
    load(&Project::new(), &lines([&wide]), DEBEZIUM).expect(3, "more than the limit of 4096 columns");
    let nested = lines([&event("c", 1, "A", 10, 1)]).replace("\"A\"", &deep);
    load(&Project::new(), &nested, DEBEZIUM).expect(3, "nested deeper than the limit of 100");
}

#[test]
fn a_truncate_in_redo_commits_itself_and_a_word_among_numbers_is_null() {
    let project = loaded(&fixture("redo-truncate.csv"), "--format logminer --key ID", "");
    assert_eq!(project.query("SELECT id, day(valid_to) FROM t ORDER BY id"), "1,2\n2,");
    let project = loaded(&fixture("sqlserver-null.csv"), "--format sqlserver-cdc --key id", "");
    assert_eq!(project.query("SELECT n + 1 FROM t ORDER BY id").trim_matches(['\n', '"']), "6");
}
