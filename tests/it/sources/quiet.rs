//! Tables with nothing new, whose runs share a commit.

use std::process::Command;

use itertools::Itertools;

use super::{LONG_AGO, colors, repaint, section};
use crate::database::Source;
use crate::project::{Outcome, skips_long_tests};

/// So many tables that all read `t_color`, by snapshot and by timestamp in turn.
fn sections(count: usize) -> String {
    let modes = ["snapshot", "timestamp"].into_iter().cycle();
    (0..count).zip(modes).map(|(number, mode)| section(&format!("t{number:03}"), mode, "")).collect()
}

fn loaded(count: usize) -> Source {
    let source = Source::sqlite();
    colors(&source, "snapshot", "");
    source.execute(LONG_AGO).configure(&sections(count)).ok("run");
    source
}

fn last_run(source: &Source) -> String {
    source.query("SELECT max(run) FROM _annals.runs")
}

#[test]
fn they_are_recorded_in_their_turn_among_tables_that_change_or_fail() {
    for source in Source::by_every_client() {
        colors(&source, "snapshot", "");
        source
            .execute(LONG_AGO)
            .execute("CREATE TABLE busy (id INTEGER PRIMARY KEY); CREATE TABLE lost (id INTEGER PRIMARY KEY)");
        let quiet = |name, mode| section(name, mode, "");
        let tables = [
            quiet("a", "timestamp"),
            quiet("b", "snapshot"),
            "[tables.busy]\n".into(),
            quiet("c", "timestamp"),
            "[tables.lost]\n".into(),
            quiet("m", "snapshot"),
            quiet("n", "timestamp"),
        ];
        source.configure(&tables.concat()).ok("run");
        source.execute("INSERT INTO busy VALUES (1); DROP TABLE lost");
        let said = source.run("run --output json").expect(1, "lost: the source has no table").stdout;
        let said: serde_json::Value = serde_json::from_str(&said).unwrap();
        let line =
            |run: &serde_json::Value| format!("{},{},{}", run["run"], run["table"], run["status"]).replace('"', "");
        let expected = "8,a,loaded\n9,b,loaded\n10,busy,loaded\n11,c,loaded\n12,lost,failed\n13,m,loaded\n14,n,loaded";
        assert_eq!(said["runs"].as_array().unwrap().iter().map(line).join("\n"), expected);
        assert_eq!(
            source.query("SELECT run, table_name, status FROM _annals.runs WHERE run > 7 ORDER BY run"),
            expected
        );
        let moved = "SELECT table_name FROM _annals.positions JOIN _annals.runs USING (table_name)
                     WHERE run > 7 AND current_load = as_of ORDER BY run";
        assert_eq!(source.query(moved), "a\nc\nn");
        source.ok("check");
    }
}

#[test]
fn more_of_them_than_may_wait_are_all_recorded() {
    if skips_long_tests() {
        return;
    }
    let source = loaded(104);
    source.ok("run");
    let counts = "SELECT (SELECT count(DISTINCT run) FROM _annals.runs WHERE status = 'loaded'), (SELECT count(*) FROM _annals.runs),
                         (SELECT count(*) FROM _annals.positions), (SELECT count(*) FROM _annals.tables WHERE undoable_run > 104),
                         (SELECT count(*) FROM _annals.tables), (SELECT count(DISTINCT run) FROM _annals.run_columns)";
    assert_eq!(source.query(counts), "208,208,52,104,104,208");
}

#[test]
fn a_crash_before_their_commit_loses_no_change() {
    let source = loaded(4);
    assert_eq!(source.run("ANNALS_FAILPOINT=after-commit run").code, None);
    assert_eq!(last_run(&source), "4");
    source.execute(&repaint(1, "White")).ok("run");
    for table in ["t000", "t001"] {
        let versions = format!("SELECT string_agg(color, ' ' ORDER BY valid_from) FROM {table} WHERE id = 1");
        assert_eq!(source.query(&versions), "Black White");
    }
}

#[test]
fn none_is_reported_as_loaded_if_their_commit_fails() {
    let source = loaded(4);
    let limited = "trap '' XFSZ; ulimit -f 0; exec \"$0\" run --output json";
    let mut command = Command::new("bash");
    // With a write-ahead log, SQLite would write as it reads.
    source.execute("PRAGMA journal_mode = DELETE");
    command.args(["-c", limited, env!("CARGO_BIN_EXE_annals")]).current_dir(source.path(""));
    let said: serde_json::Value =
        serde_json::from_str(&Outcome::of(&mut command).expect(1, "File too large").stdout).unwrap();
    assert_eq!(said["runs"].as_array().unwrap().iter().map(|run| &run["status"]).collect_vec(), ["failed"; 4]);
    assert_eq!(last_run(&source), "4");
    source.ok("run");
    assert_eq!(last_run(&source), "8");
}
