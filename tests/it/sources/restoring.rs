//! After `annals restore`, the next run of each capture mode is right with no flag and no verification.

use super::{MODES, OFF, assert_mirrored, colors, repaint, section};
use crate::database::{Kind, Source};
use crate::project::skips_long_tests;

#[test]
fn the_next_run_catches_up_on_all_since_the_backup() {
    if skips_long_tests() {
        return;
    }
    for (mode, _) in MODES {
        // Only these modes keep anything in the source.
        let sources = if ["flag", "trigger", "log"].contains(&mode) { 3 } else { 1 };
        for source in Source::all().take(sources).filter(|source| mode != "log" || source.kind != Kind::Sqlite) {
            colors(&source, mode, OFF);
            source.ok("run");
            source.ok("backup copy.duckdb");
            for (id, color) in [(1, "Grey"), (2, "Pink")] {
                source.execute(&format!(
                    "INSERT INTO t_color (color) VALUES ('{color}'); DELETE FROM t_color WHERE id = {id} + 2"
                ));
                if mode != "sequence" {
                    source.execute(&repaint(id, color));
                }
                source.ok("run");
            }
            source.ok("restore copy.duckdb --yes");
            source.ok("run");
            assert_mirrored(&source);
            source.execute("INSERT INTO t_color (color) VALUES ('Teal')");
            assert_eq!(source.json("run")["runs"][0]["inserted"], 1, "{mode}");
            assert_mirrored(&source);
        }
    }
}

#[test]
fn a_failure_between_tables_loses_no_report() {
    for source in Source::on_servers().take(1) {
        colors(&source, "log", &section("second", "snapshot", ""));
        let outcome = source.run("ANNALS_FAILPOINT=reading-ahead:fail run --output csv").expect(1, "the failpoint");
        assert!(outcome.stdout.contains("1,t_color,loaded") && outcome.stdout.contains("second,failed"), "{outcome:?}");
    }
}
