//! The net under every incremental capture mode: what a mode misses is found, repaired and explained.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use super::{LONG_AGO, OFF, assert_mirrored, colors, versions};
use crate::database::{Kind, Source, on_each};
use crate::logs::eventually;
use crate::project::{counts, left_out, skips_long_tests};
use crate::server::FAKETIME;

/// Makes writes that the mode cannot see. `None` where annals sees all that a user can do.
fn behind_its_back(source: &Source, mode: &str, writes: &str) -> Option<String> {
    match mode {
        "trigger" => Some(format!("{writes}; DELETE FROM _annals_log_t_color WHERE _annals_op <> 'i'")),
        "log" => source.is_mysql().then(|| format!("SET sql_log_bin = 0; {writes}")),
        _ => Some(writes.into()),
    }
}

#[test]
fn what_a_mode_misses_is_repaired_in_the_same_run_and_explained() {
    let causes = [
        ("timestamp", "a write that did not move last_update"),
        ("sequence", "a write that did not move id"),
        ("flag", "a write that did not set dirty"),
        ("trigger", "a write that fired no trigger"),
        ("log", "sql_log_bin = 0"),
    ];
    for (mode, cause) in causes {
        for source in Source::by_every_client().filter(|source| mode != "log" || !source.by_odbc) {
            let Some(write) = behind_its_back(&source, mode, "UPDATE t_color SET color = 'Teal' WHERE id = 2") else {
                continue;
            };
            colors(&source, mode, "");
            source.execute(LONG_AGO).ok("run");
            // MySQL does not say which database a transaction writes to, so another test's can keep the window open.
            if mode == "sequence" {
                eventually("the window is empty", || source.json("run")["runs"][0]["read"] == 0);
            }
            let run = source.query("SELECT max(run) + 1 FROM _annals.runs");
            let outcome = source.execute(&write).run("run --dry-run").expect(0, cause);
            assert_eq!(versions(&source, 2), "Green", "{outcome:#?}");
            let said =
                format!("repaired 1 row that {mode} capture missed (0 new, 1 changed, 0 deleted), such as key id=2");
            source.run("run").expect(0, &said).expect(0, cause);
            assert_eq!(versions(&source, 2), "Green Teal");
            assert_eq!(source.query(&format!("SELECT updated, repaired FROM _annals.runs WHERE run >= {run}")), "1,1");

            let quiet = &source.json("run")["runs"][0];
            assert_eq!(
                [&quiet["verified"], &quiet["repaired"], &quiet["warnings"]],
                [&json!(4), &json!(0), &json!([])]
            );
            source.ok(&format!("undo {run} --yes"));
            source.ok("check");
        }
    }
}

#[test]
fn verification_ends_no_key_where_deletes_are_ignored() {
    for source in Source::all() {
        colors(&source, "timestamp", "deletes = 'ignore'");
        source.execute(LONG_AGO).ok("run");
        source.execute("DELETE FROM t_color WHERE id = 1; UPDATE t_color SET color = 'Teal' WHERE id = 2");
        assert_eq!(counts(&source.json("run")), json!([0, 1, 0]));
    }
}

#[test]
fn verification_can_be_turned_off() {
    let source = Source::sqlite();
    colors(&source, "timestamp", OFF);
    source.execute(LONG_AGO).ok("run");
    source.execute("UPDATE t_color SET color = 'Teal' WHERE id = 2");
    assert_eq!(source.json("run")["runs"][0]["verified"], 0);
    assert_eq!(versions(&source, 2), "Green");
    source.reconfigure("'off'", "'always'").ok("run");
    assert_mirrored(&source);
}

#[test]
fn a_row_that_changes_while_it_is_compared_is_no_difference() {
    for mode in ["timestamp", "flag", "trigger", "log"] {
        on_each(Source::all().filter(|source| mode != "log" || source.kind != Kind::Sqlite), |source| {
            colors(source, mode, "");
            source.ok("run");
            let stop = AtomicBool::new(false);
            let outcomes: Vec<_> = thread::scope(|scope| {
                scope.spawn(|| {
                    let mut writer = source.session();
                    for step in (0..).take_while(|_| !stop.load(Relaxed)) {
                        writer.execute(&super::repaint(step % 4 + 1, &format!("c{step}")));
                        thread::sleep(std::time::Duration::from_millis(10));
                    }
                });
                let outcomes = (0..4).map(|_| source.run("run")).collect();
                stop.store(true, Relaxed);
                outcomes
            });
            outcomes.into_iter().for_each(|outcome| assert_eq!(outcome.expect(0, "").stderr, "", "{mode}"));
            assert_eq!(source.query("SELECT sum(repaired), sum(updated) > 0 FROM _annals.runs"), "0,true");
        });
    }
}

/// Makes `t` with so many thousands of rows. `key` is its key's columns, of which `name` sorts by the source's collation.
fn large(source: &Source, thousands: u32, key: &str) {
    let name = if source.is_mysql() {
        "concat(substr('aB_é', n % 4 + 1, 1), n % 7)"
    } else {
        "substr('aB_é', n % 4 + 1, 1) || (n % 7)"
    };
    source.execute(&format!(
        "CREATE TABLE t (id INTEGER, name TEXT COLLATE NOCASE, v INTEGER, at TIMESTAMP NULL, PRIMARY KEY ({key}));
         CREATE TABLE digits (d INTEGER); INSERT INTO digits VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
         CREATE TABLE thousand AS SELECT a.d * 100 + b.d * 10 + c.d AS n FROM digits a, digits b, digits c;
         INSERT INTO t SELECT n, {name}, 0, '2020-01-01 00:00:00'
         FROM (SELECT (high.d * 1000 + middle.n) * 1000 + low.n AS n FROM digits high, thousand middle, thousand low
               WHERE high.d * 1000 + middle.n < {thousands}) numbers"
    ));
}

/// The report of a run by a machine whose clock is so many days ahead.
fn run_on_night(source: &Source, night: u32) -> Value {
    source.json(&format!("LD_PRELOAD={FAKETIME} DONT_FAKE_MONOTONIC=1 FAKETIME=+{night}d run"))["runs"][0].take()
}

pub(super) fn has_faketime() -> bool {
    let found = glob::glob("/usr/lib/*/faketime").unwrap().next().is_some();
    if !found {
        left_out("simulated nights, which need libfaketime");
    }
    found
}

/// The row is the last that the slices reach.
#[test]
fn a_hidden_change_among_two_million_rows_is_repaired_within_seven_nights() {
    let Some(source) = Source::on_postgres().next().filter(|_| has_faketime()) else { return };
    source.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v int, at timestamptz);
         INSERT INTO t SELECT generate_series(1, 2000000), 0, '2020-01-01'",
    );
    source.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'\ndeletes = 'ignore'").ok("run");
    source.execute("UPDATE t SET v = 1 WHERE id = 2000000");
    for night in 1..7 {
        let run = run_on_night(&source, night);
        assert!((285_000..300_000).contains(&run["verified"].as_u64().unwrap()) && run["repaired"] == 0, "{run}");
    }
    let run = run_on_night(&source, 7);
    assert_eq!([&run["verified"], &run["repaired"]], [2_000_000, 1]);
    assert_eq!(source.query("SELECT id FROM t_current WHERE v = 1"), "2000000");
    source.execute("DROP TABLE t");
}

/// Slices go by the source's order of a compound key, which is not the warehouse's. A change that one finds makes the
/// run compare every row, so the test hides one at a time.
#[test]
fn slices_move_on_and_leave_no_row_out() {
    if skips_long_tests() {
        return;
    }
    on_each(Source::all(), |source| {
        large(source, 210, "name, id");
        source.configure("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'\ndeletes = 'ignore'").ok("run");
        let nth = |offset: u32| source.select(&format!("SELECT id FROM t ORDER BY name, id LIMIT 1 OFFSET {offset}"));
        let hide = |offset| source.execute(&format!("UPDATE t SET v = v + 1 WHERE id = {}", nth(offset)));
        let run = || {
            let run = &source.json("run")["runs"][0];
            [run["verified"].as_u64().unwrap(), run["repaired"].as_u64().unwrap()]
        };
        hide(100_000);
        assert_eq!([run(), run()], [[100_000, 0], [210_000, 1]]);
        // The third slice has the last 10,000 rows and the first 90,000.
        hide(89_999);
        assert_eq!(run(), [210_000, 1]);
        source.assert_mirrors("t", "sum(v)");
        source.execute("DROP TABLE t");
    });
}

#[test]
fn a_hidden_delete_in_a_large_log_table_is_found_within_a_cycle() {
    for source in Source::on_mysql().take(1) {
        large(&source, 150, "id");
        source.configure("[tables.t]\ncapture = 'log'").ok("run");
        source.execute("SET sql_log_bin = 0; DELETE FROM t WHERE id = 5");
        source.ok("run");
        source.run("run").expect(0, "1 deleted");
        source.assert_mirrors("t", "count(*)");
    }
}
