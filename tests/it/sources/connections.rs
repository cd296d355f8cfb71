//! Small tables that are read ahead on further connections, and a large one that is read in parts.

use itertools::Itertools;

use super::{LONG_AGO, colors, repaint, section};
use crate::database::Source;
use crate::project::skips_long_tests;
use crate::server::Pooler;

/// Six tables that all read `t_color`, with one in their midst that is gone.
fn sections() -> String {
    let modes = ["snapshot", "timestamp"].into_iter().cycle();
    let tables = ["a", "b", "c", "x", "y", "z"].into_iter().zip(modes).map(|(name, mode)| section(name, mode, ""));
    tables.chain(["[tables.lost]\n".into()]).sorted().join("")
}

/// What two runs have counted, and each table's rows.
fn two_nights(source: &Source, url: &str, settings: &str) -> String {
    source.configure_at(url, &format!("{settings}\n{}", sections()));
    source.run("run").expect(1, "lost: the source has no table");
    source.execute(&repaint(1, "White")).execute("DELETE FROM t_color WHERE id = 2");
    source.run("run").expect(1, "lost: the source has no table");
    ["a", "b", "c", "x", "y", "z"].iter().for_each(|table| {
        let rows = source.query(&format!("SELECT id, color FROM {table}_current ORDER BY id"));
        assert_eq!(rows, source.select("SELECT id, color FROM t_color ORDER BY id"), "{table}");
    });
    source.query("SELECT table_name, status, read, inserted, updated, deleted, repaired FROM _annals.runs ORDER BY run")
}

fn filled(source: Source) -> Source {
    colors(&source, "snapshot", "");
    source.execute(LONG_AGO);
    source
}

#[test]
fn their_number_changes_no_result() {
    for (one, several) in Source::on_servers().map(filled).zip(Source::on_servers().map(filled)) {
        assert_eq!(two_nights(&several, &several.url, ""), two_nights(&one, &one.url, "connections = 1"));
    }
}

#[test]
fn a_user_who_may_have_only_one_needs_no_setting() {
    for source in Source::on_postgres().take(1).map(filled) {
        let url = source.user(
            "GRANT SELECT ON t_color TO USER; GRANT pg_read_all_stats TO USER; ALTER ROLE USER CONNECTION LIMIT 1",
        );
        two_nights(&source, &url, "");
    }
}

#[test]
fn a_pooler_that_has_only_one_needs_no_setting() {
    for source in Source::on_postgres().take(1).map(filled) {
        two_nights(&source, &Pooler::before(&source).url, "");
    }
}

#[test]
fn the_parts_of_a_large_table_are_of_one_moment() {
    if skips_long_tests() {
        return;
    }
    for source in Source::on_postgres() {
        // Ten rows to a page, so that few make it large.
        source.execute(
            "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, filler TEXT) WITH (fillfactor = 10);
             INSERT INTO accounts SELECT id, 100, repeat('x', 40) FROM generate_series(1, 30000) id",
        );
        source.configure("[tables.accounts]");
        let mut session = source.session();
        std::thread::scope(|scope| {
            let run = scope.spawn(|| source.ok("run -v").stderr);
            while !run.is_finished() {
                session.execute("UPDATE accounts SET balance = balance + sign(id - 2) WHERE id IN (1, 30000)");
            }
            assert!(run.join().unwrap().contains("connections=4"));
        });
        assert_eq!(source.query("SELECT count(DISTINCT id), sum(balance) FROM accounts"), "30000,3000000");
    }
}
