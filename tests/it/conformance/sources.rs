//! The contract of `Source`: whatever interrupts a run, the next gives each change that is not stored, and no other.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use annals::{Annals, Cause, Options, Progress, RunOptions};
use serde_json::json;

use crate::database::{Kind, Source};
use crate::logs::stories;
use crate::project::{Project, counts};

/// `set` gives the row 1 a value at the source, or deletes it. The table `t` starts with 1:A and 2:X.
fn conforms(project: &Project, set: impl Fn(Option<&str>)) {
    let has = |values: &str| assert_eq!(stories(project, "t"), format!("1:{values} 2:X"));
    project.ok("run");
    has("A");

    set(Some("B"));
    assert_eq!(counts(&project.json("run --dry-run")), json!([0, 1, 0]));
    cancel_a_run(project);
    assert_eq!(project.run("ANNALS_FAILPOINT=before-commit run").code, None);
    has("A");
    assert_eq!(counts(&project.json("run")), json!([0, 1, 0]));

    // The source has not been told of this commit.
    set(Some("C"));
    assert_eq!(project.run("ANNALS_FAILPOINT=after-commit run").code, None);
    has("ABC");
    set(None);
    assert_eq!(counts(&project.json("run")), json!([0, 0, 1]));
    project.ok("run --full");
    has("ABC.");
}

/// Cancels once rows are being read.
#[derive(Default)]
struct Impatient(AtomicBool);

impl Progress for Impatient {
    fn reading(&self, _: &str, _: Option<u64>) {
        self.0.store(true, Relaxed);
    }

    fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

fn cancel_a_run(project: &Project) {
    let mut options = Options::default();
    options.config = Some(project.path("annals.toml"));
    let reports = Annals::open(&options).unwrap().with_progress(Impatient::default()).run(&RunOptions::default());
    assert_eq!(reports.unwrap()[0].error.as_ref().map(annals::Error::cause), Some(Cause::Cancelled));
}

#[test]
fn a_folder_of_files() {
    let (project, day) = (Project::new(), Cell::new(0));
    let set = |value: Option<&str>| {
        let row = value.map(|value| format!("1,{value}\n")).unwrap_or_default();
        project.write(&format!("in/t-2024-01-1{}.csv", day.replace(day.get() + 1)), format!("id,v\n{row}2,X\n"));
    };
    set(Some("A"));
    conforms(
        project.write("annals.toml", "[sources.in]\npath = 'in'\n[tables.t]\nfrom = 't-*.csv'\nkey = ['id']"),
        set,
    );
}

fn database_conforms(source: &Source, capture: &str, settings: &str) {
    eprintln!("{capture} on {:?}", source.kind);
    source.execute(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(9), n INTEGER, dirty INTEGER, at TIMESTAMP(6));
         INSERT INTO t VALUES (1, 'A', 1, 1, NOW), (2, 'X', 0, 1, NOW)",
    );
    // Verification would make up for a source that loses a change.
    source.configure(&format!("[tables.t]\ncapture = '{capture}'\nverify = 'off'\n{settings}"));
    if matches!(capture, "flag" | "trigger" | "log") {
        source.ok("capture install");
    }
    conforms(source, |value| {
        source.execute(&match value {
            Some(value) => format!("UPDATE t SET v = '{value}', n = n + 1, dirty = 1, at = NOW WHERE id = 1"),
            None => "DELETE FROM t WHERE id = 1".into(),
        });
    });
}

#[test]
fn each_way_to_poll() {
    for (capture, settings) in [
        ("snapshot", ""),
        ("timestamp", "updated = 'at'"),
        ("sequence", "sequence = 'n'"),
        ("flag", "flag = 'dirty'"),
        ("trigger", ""),
    ] {
        database_conforms(&Source::sqlite(), capture, settings);
    }
}

#[test]
fn each_client_and_each_log() {
    let others = Source::by_every_client().filter(|source| source.by_odbc || source.kind != Kind::Sqlite);
    others.for_each(|source| database_conforms(&source, "timestamp", "updated = 'at'"));
    Source::on_servers().for_each(|source| database_conforms(&source, "log", ""));
}

#[cfg(feature = "kafka")]
#[test]
fn a_topic() {
    use crate::events::cluster::Kafka;
    use crate::events::event;

    let (kafka, project, position) = (Kafka::start(), Project::new(), Cell::new(2));
    kafka.produce_events(&[event("c", 1, "A", 1, 1), event("c", 2, "X", 1, 2)]);
    conforms(project.write("annals.toml", kafka.source("format = 'debezium'")), |value| {
        position.set(position.get() + 1);
        let op = if value.is_some() { "u" } else { "d" };
        kafka.produce_events(&[event(op, 1, value.unwrap_or("C"), position.get().into(), position.get())]);
    });
}
