//! A position holds only for the database, the timeline and the consumer that it was taken from.

use std::fs;

use itertools::Itertools;
use serde_json::json;

use super::transactions::BARE;
use super::{LONG_AGO, OFF, assert_mirrored, colors, repaint, section, versions};
use crate::database::{Kind, Source};
use crate::project::{counts, skips_long_tests};
use crate::server::Server;

/// Makes `users` with twenty rows, whose stamps are old.
fn users(source: &Source, name: &str) {
    let rows = (1..=20).map(|id| format!("({id}, '{name}{id}', '2020-01-01 00:00:00')")).join(", ");
    source.execute(&format!(
        "CREATE TABLE users (id INTEGER PRIMARY KEY, name VARCHAR(20), updated_at TIMESTAMP NULL); INSERT INTO users VALUES {rows}"
    ));
}

#[test]
fn init_gives_each_config_a_warehouse_and_two_cannot_take_turns_on_one() {
    for (source, other) in Source::all().zip(Source::all()) {
        users(&source, "a");
        users(&other, "b");
        for (config, url) in [("a", &source.url), ("b", &other.url)] {
            source.ok(&format!("init '{url}' --config {config}.toml"));
            source.ok(&format!("run --config {config}.toml"));
            assert_eq!(
                source.json(&format!("show users --warehouse {config}.duckdb"))[0]["name"],
                format!("{config}1")
            );
        }

        let shared = "run --config b.toml --warehouse a.duckdb";
        let refusal = source.run(shared).expect(3, "20 of 20 rows").expect(3, "--accept-source");
        let place = |source: &Source| source.url.rsplit('/').next().unwrap().to_owned();
        assert!(refusal.stderr.contains(&place(&source)) && refusal.stderr.contains(&place(&other)), "{refusal:#?}");
        assert_eq!(counts(&source.json("run --config a.toml")), json!([0, 0, 0]));

        source.run(&format!("{shared} --accept-source")).expect(0, "so it was read whole");
        source.run("run --config a.toml").expect(3, "which it has left before");
        let sources = source.json("runs --warehouse a.duckdb");
        let sources = sources.as_array().unwrap().iter().filter_map(|run| run["source"].as_str()).unique();
        assert_eq!(sources.count(), 2);
    }
}

#[test]
fn a_url_that_names_another_database_is_read_whole() {
    for mode in ["timestamp", "sequence", "flag", "trigger"] {
        for (source, other) in Source::all().zip(Source::all()) {
            for each in [&source, &other] {
                colors(each, mode, BARE);
                each.execute(LONG_AGO);
            }
            source.ok("run");
            other.execute("UPDATE t_color SET color = 'Teal', dirty = 0 WHERE id = 2");
            source.reconfigure(&source.url, &other.url).run("run").expect(0, "and its source is now");
            assert_eq!(versions(&source, 2), "Green Teal", "{mode}");
            assert_eq!(source.ok("run").stderr, "");
        }
    }
}

#[test]
fn a_project_that_is_moved_with_its_sqlite_file_keeps_its_source() {
    let (source, moved) = (Source::sqlite(), Source::sqlite());
    colors(&source, "trigger", OFF);
    source.reconfigure(&source.url, "sqlite://source.db").ok("run");
    for file in fs::read_dir(source.path("")).unwrap().map(Result::unwrap) {
        fs::rename(file.path(), moved.path("").join(file.file_name())).unwrap();
    }
    moved.execute(&repaint(1, "Grey")).execute(&repaint(1, "Teal"));
    assert_eq!(moved.ok("run").stderr, "");
    assert_eq!(versions(&moved, 1), "Black Grey Teal");
}

/// `restore` is called twice: to back up, and with `true` to restore. Ids and log positions then repeat.
fn restored_sources_are_noticed(sources: &[(&str, Source)], mut restore: impl FnMut(bool)) {
    let each = |statements: &str| {
        for (_, source) in sources {
            source.execute(statements).ok("run");
            assert_mirrored(source);
        }
    };
    for (mode, source) in sources {
        colors(source, mode, OFF);
        source.execute(LONG_AGO).ok("run");
    }
    restore(false);
    each(&format!("{}; INSERT INTO t_color (color) VALUES ('Lost')", repaint(1, "Grey")));
    restore(true);
    let inserts = ["INSERT INTO t_color (color) VALUES ('New')"; 40].join("; ");
    each(&format!("{}; {inserts}", repaint(2, "Teal")));
    each(&repaint(3, "Plum"));
    for (mode, source) in sources {
        assert_eq!([1, 2, 3].map(|id| versions(source, id)), ["Black Grey Black", "Green Teal", "Red Plum"], "{mode}");
    }
}

#[test]
fn a_server_that_is_restored_from_its_disk_is_noticed() {
    for mut server in [Kind::Postgres, Kind::MariaDb].into_iter().filter_map(|kind| Server::started(kind, "")) {
        let modes = ["timestamp", "timestamp+sequence", "flag", "trigger", "log"];
        // A binlog that is no longer the one which was read stops its tables: see `logs::faults`.
        let modes = modes.into_iter().filter(|mode| *mode != "log" || server.kind == Kind::Postgres);
        let sources = modes.map(|mode| (mode, server.source())).collect_vec();
        restored_sources_are_noticed(&sources, |is_back| if is_back { server.restore() } else { server.back_up() });
    }
}

#[test]
fn a_sqlite_file_that_is_restored_is_noticed() {
    if skips_long_tests() {
        return;
    }
    let sources = ["timestamp", "timestamp+sequence", "flag", "trigger"].map(|mode| (mode, Source::sqlite()));
    restored_sources_are_noticed(&sources, |is_back| {
        for (_, source) in &sources {
            let [from, to] = if is_back { ["backup.db", "source.db"] } else { ["source.db", "backup.db"] };
            fs::copy(source.path(from), source.path(to)).unwrap();
        }
    });
}

#[test]
fn a_table_that_is_restored_from_a_dump_is_noticed() {
    for source in Source::all() {
        colors(&source, "timestamp", BARE);
        source.execute(LONG_AGO).execute("CREATE TABLE dump AS SELECT * FROM t_color").ok("run");
        source.execute(&repaint(1, "Grey")).ok("run");
        source.execute("DROP TABLE t_color");
        colors(&source, "timestamp", BARE);
        source.execute("DELETE FROM t_color; INSERT INTO t_color SELECT * FROM dump");
        source.run("run").expect(0, "has been restored");
        assert_eq!(versions(&source, 1), "Black Grey Black");
    }
}

#[test]
fn a_warehouse_that_is_restored_reads_what_was_consumed_meanwhile() {
    for mode in ["flag", "trigger"] {
        for source in Source::by_every_client() {
            colors(&source, mode, BARE);
            source.ok("run");
            source.ok("backup kept.duckdb");
            source.execute(&repaint(1, "Grey")).ok("run");
            fs::rename(source.path("kept.duckdb"), source.path("warehouse.duckdb")).unwrap();
            source.execute(&repaint(2, "Teal")).run("run").expect(0, "so it was read whole");
            assert_eq!([1, 2].map(|id| versions(&source, id)), ["Black Grey", "Green Teal"]);
            assert_eq!(source.ok("run").stderr, "");
        }
    }
}

#[test]
fn a_second_consumer_is_refused_until_it_takes_over() {
    for mode in ["flag", "trigger"] {
        for source in Source::by_every_client() {
            colors(&source, mode, BARE);
            source.ok("run");
            source.execute(&repaint(1, "Grey"));
            source
                .run("run --warehouse other.duckdb")
                .expect(3, "consumed by the warehouse")
                .expect(3, "warehouse.duckdb");
            assert_eq!(counts(&source.json("run")), json!([0, 1, 0]));

            source.execute(&repaint(2, "Teal")).ok("run --warehouse other.duckdb --accept-source");
            source.run("run").expect(3, "other.duckdb");
            source.ok("run --accept-source");
            assert_mirrored(&source);
        }
    }
}

#[test]
fn a_clock_that_ran_fast_and_was_corrected_hides_no_update() {
    for mut server in [Kind::Postgres, Kind::MariaDb].into_iter().filter_map(Server::new) {
        server.shift_clock(3600);
        server.start();
        let source = server.source();
        // With a zone, so that the window is no wider than it must be.
        let zoned = if source.is_mysql() { "TIMESTAMP(6)" } else { "timestamptz" };
        source.execute(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text, at {zoned} NULL); INSERT INTO t VALUES (1, 'A', '2020-01-01')"
        ));
        source.configure(&format!("[tables.t]\ncapture = 'timestamp'\nupdated = 'at'\n{BARE}")).ok("run");
        server.shift_clock(0);
        source.execute("UPDATE t SET v = 'B', at = NOW").run("run").expect(0, "clock has been set back");
        source.execute("UPDATE t SET v = 'C', at = NOW").ok("run");
        assert_eq!(crate::logs::stories(&source, "t"), "1:ABC");
    }
}

#[test]
fn a_quarantined_row_is_read_again_once_its_type_is_set() {
    for mode in ["timestamp", "sequence", "flag", "trigger"] {
        for source in Source::all() {
            let typed = |name: &str| format!("{BARE}\non_bad_row = 'quarantine'\ntypes = {{ color = '{name}' }}");
            colors(&source, mode, &typed("integer"));
            source.execute("UPDATE t_color SET color = '7'").ok("run");
            source.execute("INSERT INTO t_color (color) VALUES ('Red')");
            assert_eq!(source.json("run")["runs"][0]["rejected"], 1);
            source.execute(LONG_AGO).ok("run");
            source.configure(&section("t_color", mode, &typed("text"))).ok("run");
            assert_mirrored(&source);
        }
    }
}

#[test]
fn a_variable_for_a_password_is_literal_text() {
    for source in Source::on_servers() {
        colors(&source, "snapshot", "");
        let (url, password) = (source.user("GRANT SELECT ON t_color TO USER"), "p@127.0.0.1:1/w%41#?");
        let setting = if source.is_mysql() { "IDENTIFIED BY" } else { "PASSWORD" };
        source.execute(&format!("ALTER USER {} {setting} '{password}'", source.name));
        source.reconfigure(&source.url, &url.replace(":pass@", ":${PASSWORD}@"));
        assert_eq!(counts(&source.json(&format!("'PASSWORD={password}' run"))), json!([4, 0, 0]));
    }
}
