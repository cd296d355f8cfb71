//! The nightly job in each capture mode.

use serde_json::json;

use super::{LONG_AGO, MODES, OFF, colors, repaint, section, versions};
use crate::database::Source;
use crate::project::{counts, skips_long_tests};

fn walk_through(source: &Source, stamp: &str) {
    assert_eq!(counts(&source.json("run")), json!([4, 0, 0]));
    source.execute(&format!(
        "DELETE FROM t_color WHERE id = 3;
         UPDATE t_color SET color = 'Grey', last_update = {stamp}, dirty = 1 WHERE id = 1;
         INSERT INTO t_color (color, create_date, last_update) VALUES ('Yellow', {stamp}, {stamp})"
    ));
    assert_eq!(counts(&source.json("run")), json!([1, 1, 1]));
    assert_eq!(source.flagged("t_color"), ["change,id,color", "changed,1,Grey", "deleted,3,Red", "new,5,Yellow"]);

    let history = source.query("FROM t_color ORDER BY ALL");
    assert_eq!(counts(&source.json("run")), json!([0, 0, 0]));
    assert_eq!(source.query("FROM t_color ORDER BY ALL"), history);

    let last_load = source.json("status")[0]["last_load"].clone();
    source.execute("ALTER TABLE t_color RENAME TO elsewhere").run("run").expect(1, "t_color: the source has no table");
    let status = &source.json("status")[0];
    assert_eq!((&status["last_load"], &status["last_status"]), (&last_load, &json!("failed")));
    source.ok("check");
}

#[test]
fn the_walk_through_passes_in_each_mode_that_sees_updates() {
    if skips_long_tests() {
        return;
    }
    for (mode, _) in &MODES[..5] {
        for source in Source::by_every_client() {
            colors(&source, mode, "");
            walk_through(&source, "NOW");
            assert_eq!(source.json("status")[0]["last_load"].is_string(), *mode != "snapshot");
        }
    }
}

#[test]
fn the_walk_through_passes_within_one_second() {
    for source in Source::by_every_client() {
        colors(&source, "timestamp", "");
        let second = format!("'{}'", &source.select("SELECT max(last_update) FROM t_color")[..19]);
        source.execute(&format!("UPDATE t_color SET create_date = {second}, last_update = {second}"));
        walk_through(&source, &second);
    }
}

#[test]
fn the_walk_through_passes_on_myisam() {
    for mode in ["timestamp", "flag", "trigger"] {
        for source in Source::servers_by_every_client().filter(Source::is_mysql) {
            colors(&source, mode, "");
            source.execute("ALTER TABLE t_color ENGINE = MyISAM");
            walk_through(&source, "NOW");
        }
    }
}

#[test]
fn every_strategy_works_with_every_mode() {
    if skips_long_tests() {
        return;
    }
    for &(mode, _) in &MODES[..6] {
        let strategies = ["overwrite", "new-row", "new-column", "change-table", "history-table"];
        let sources = strategies.map(|strategy| {
            let source = Source::sqlite();
            colors(&source, mode, &format!("strategy = '{strategy}'"));
            source.ok("run");
            source.execute(&format!("DELETE FROM t_color WHERE id > 2; {}", repaint(1, "Grey")));
            source.ok(if mode == "sequence" { "run --full" } else { "run" });
            source
        });
        let read = |at: usize, columns: &str, view: &str| {
            sources[at].query(&format!("SELECT {columns} FROM t_color{view} ORDER BY ALL"))
        };
        let all_versions = "1,Black\n1,Grey\n2,Green\n3,Red\n4,Blue";
        assert_eq!(read(0, "id, color", ""), "1,Grey\n2,Green");
        assert_eq!(read(1, "id, color", ""), all_versions);
        assert_eq!(read(2, "id, color, color_previous", ""), "1,Grey,Black\n2,Green,");
        assert_eq!(read(3, "id, color", ""), "1,Black\n2,Green\n3,Red\n4,Blue");
        let changes = "1,changed,color,Black,Grey\n1,new,,,\n2,new,,,\n3,deleted,,,\n3,new,,,\n4,deleted,,,\n4,new,,,";
        assert_eq!(read(3, "* EXCLUDE (changed_at)", "_changes"), changes);
        assert_eq!(read(4, "id, color", ""), "1,Grey\n2,Green");
        assert_eq!(read(4, "id, color", "_history"), all_versions);
    }
}

#[test]
fn views_and_queries_are_polled_like_tables() {
    for source in Source::by_every_client() {
        colors(&source, "snapshot", "");
        let query = "query = 'SELECT * FROM t_color WHERE id < 3 OR id > 4 -- some of them'";
        let sections = ["snapshot", "timestamp", "sequence", "timestamp+sequence"].map(|mode| {
            let of = |name: &str, from| {
                section(&format!("{name} {mode}"), mode, "key = ['id']").replace("from = 't_color'", from)
            };
            of("view", "from = 'Some_Colors'") + &of("query", query)
        });
        source
            .execute(&format!("{LONG_AGO}; CREATE VIEW some_colors AS SELECT * FROM t_color WHERE id < 3 OR id > 4"))
            .configure(&sections.concat())
            .ok("run");
        source.execute("DELETE FROM t_color WHERE id = 2; INSERT INTO t_color (color) VALUES ('Yellow')");
        for run in source.json("run")["runs"].as_array().unwrap() {
            assert_eq!([&run["inserted"], &run["updated"], &run["deleted"]], [1, 0, 1], "{run}");
        }
    }
}

#[test]
fn drift_is_reported_by_check_and_repaired_by_a_full_run() {
    for source in Source::by_every_client() {
        colors(&source, "timestamp", OFF);
        source.execute(LONG_AGO).ok("run");
        source.execute(&repaint(1, "Grey")).ok("check --source");
        source.execute("UPDATE t_color SET color = 'Teal' WHERE id = 2");
        source
            .run("check --source")
            .expect(3, "differs in 1 row that the capture mode would not read, such as key id=2");
        assert_eq!(source.query("SELECT count(*) FROM _annals.runs"), "1");
        assert_eq!(source.json("run")["runs"][0]["read"], 1);
        assert_eq!(counts(&source.json("run --full")), json!([0, 1, 0]));
        source.ok("check --source");

        source.execute("UPDATE t_color SET color = 'Plum' WHERE id = 2");
        for (every, expected) in [("7d", "Green Teal"), ("1ms", "Green Teal Plum")] {
            source.configure(&section("t_color", "timestamp", &format!("{OFF}\nfull_every = '{every}'"))).ok("run");
            assert_eq!(versions(&source, 2), expected);
        }
    }
}

#[test]
fn a_refused_key_scan_leaves_the_position_and_an_undo_forgets_it() {
    for source in Source::by_every_client() {
        colors(&source, "timestamp", "");
        source.execute(LONG_AGO).ok("run");
        let position = source.query("FROM _annals.positions");
        source.execute("CREATE TABLE kept AS SELECT * FROM t_color; DELETE FROM t_color");
        source.run("run").expect(3, "--allow-mass-delete");
        assert_eq!(source.query("FROM _annals.positions"), position);
        assert_eq!(counts(&source.json("run --allow-mass-delete")), json!([0, 0, 4]));
        source.execute("INSERT INTO t_color SELECT * FROM kept").ok("undo 3 --yes");
        let report = source.json("run");
        assert_eq!((&report["runs"][0]["read"], counts(&report)), (&json!(4), json!([0, 0, 0])));
    }
}
