//! `annals init`, and then `run` with no editing.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;

use super::{colors, repaint};
use crate::database::{Kind, Source};
use crate::project::counts;
use crate::real_data::data;

#[test]
fn init_finds_keys_and_cursors_and_says_what_it_left_out() {
    for source in Source::by_every_client() {
        colors(&source, "trigger", "");
        let odd = if source.is_mysql() { "`odd.\"name\"`" } else { "\"odd.\"\"name\"\"\"" };
        source.execute(&format!(
            "CREATE TABLE keyless (a INTEGER); CREATE VIEW a_view AS SELECT * FROM keyless;
             CREATE TABLE by_unique (maybe INTEGER UNIQUE, a INTEGER NOT NULL, b INTEGER NOT NULL, valid_from DATE, UNIQUE (b, a));
             CREATE TABLE t_color_current (id INTEGER PRIMARY KEY);
             CREATE TABLE {odd} (id INTEGER PRIMARY KEY); INSERT INTO {odd} VALUES (1)"
        ));
        let init = format!("'URL={}' init '${{URL}}'", source.address());
        source.run(&init).expect(2, "exists already");
        std::fs::remove_file(source.path("annals.toml")).unwrap();
        assert!(source.ok(&init).stdout.contains("5 tables, and 1 commented out"));
        let config = std::fs::read_to_string(source.path("annals.toml")).unwrap();
        for expected in [
            "url = \"${URL}\"",
            "updated = \"last_update\"",
            "created = \"create_date\"",
            "key = [\"b\", \"a\"]",
            "keyless = true",
            "# Left out: it is a view",
        ] {
            assert!(config.contains(expected), "{expected} in {config}");
        }
        let run = format!("'URL={}' run", source.address());
        assert_eq!(source.ok(&run).stderr, "");
        assert_eq!(source.query("SELECT sum(inserted) FROM _annals.runs"), "5");
        assert_eq!(counts(&source.execute(&repaint(1, "Grey")).json(&format!("{run} t_color"))), json!([0, 1, 0]));
    }
}

#[test]
fn update_adds_what_is_new_and_points_out_soft_deletes_and_secrets() {
    for source in Source::all() {
        source.execute("CREATE TABLE a1 (id INTEGER PRIMARY KEY); CREATE TABLE b (id INTEGER PRIMARY KEY)");
        source.run(&format!("init '{}' --tables 'sales_*'", source.address())).expect(2, "no table matches sales_*");
        assert!(source.ok(&format!("init '{}' --tables 'a*'", source.address())).stdout.contains("with 1 table,"));
        source.reconfigure("[tables.a1]", "# Mine.\n# [tables.a3]\n[tables.a1]").ok("run");
        source.execute(
            "CREATE TABLE a2 (id INTEGER PRIMARY KEY, deleted_at TIMESTAMP NULL, ssn TEXT, password_hash TEXT);
             CREATE TABLE a3 (id INTEGER PRIMARY KEY)",
        );
        source
            .run("check --source")
            .expect(0, "has 1 table that the config lacks, and that `annals init --update` adds: a2");

        let config = || std::fs::read_to_string(source.path("annals.toml")).unwrap();
        let (before, said) = (config(), source.ok("init --update").stdout);
        assert!(["a2.deleted_at", "a2.ssn", "a2.password_hash"].iter().all(|name| said.contains(name)), "{said}");
        for line in
            ["[tables.a2]", "# deleted = \"deleted_at\"", "# ignore = [\"password_hash\"]", "# hash = [\"ssn\"]"]
        {
            assert!(config().strip_prefix(&before).unwrap().contains(line), "{line} in {}", config());
        }
        assert!(source.ok("init --update").stdout.contains("lacks no table"));
        assert!(source.ok("init --update --tables b").stdout.starts_with("Added b to"));
        assert_eq!(source.json("run")["runs"].as_array().unwrap().len(), 3);
        assert_eq!(source.ok("check --source").stderr, "");
    }
}

#[test]
fn init_takes_a_schema_and_reads_partitions_through_their_table() {
    for source in Source::on_postgres() {
        source.execute(
            "CREATE TABLE elsewhere (id INTEGER PRIMARY KEY); CREATE SCHEMA sales;
             CREATE TABLE sales.orders (id INTEGER PRIMARY KEY) PARTITION BY RANGE (id);
             CREATE TABLE sales.orders_rest PARTITION OF sales.orders DEFAULT; INSERT INTO sales.orders VALUES (1)",
        );
        source.run(&format!("init '{}' --schema sale", source.url)).expect(2, "did you mean \"sales\"?");
        assert!(
            source.ok(&format!("init '{}' --schema sales", source.url)).stdout.contains("1 table, and 0 commented out")
        );
        source.ok("run");
        assert_eq!(source.query("FROM sales_orders_current"), "1");
    }
}

#[test]
fn chinook_loads_with_init_and_run_and_every_value_equals_the_sources() {
    let Some(folder) = data("chinook") else { return };
    for source in Source::by_every_client() {
        if source.kind == Kind::Sqlite {
            source.write("source.db", std::fs::read(folder.join("Chinook_Sqlite.sqlite")).unwrap());
        } else {
            let script = std::fs::read_to_string(folder.join(if source.is_mysql() {
                "Chinook_MySql.sql"
            } else {
                "Chinook_PostgreSql.sql"
            }))
            .unwrap();
            source.session().execute_as_it_is(&script[script.find("CREATE TABLE").unwrap()..]);
        }
        source.ok(&format!("init '{}'", source.address()));
        let report = source.json("run");
        let runs = report["runs"].as_array().unwrap();
        assert_eq!((runs.len(), runs.iter().map(|run| run["inserted"].as_u64().unwrap()).sum()), (11, 15_607));
        for table in runs.iter().map(|run| run["table"].as_str().unwrap()) {
            let stored = source.csv(&format!("show {table}"));
            let stored: BTreeSet<Vec<String>> =
                csv::Reader::from_reader(stored.as_bytes()).deserialize().try_collect().unwrap();
            let original: BTreeSet<_> =
                source.session().attempt(&format!("SELECT * FROM {table}")).unwrap().into_iter().collect();
            assert_eq!(stored.symmetric_difference(&original).collect_vec(), Vec::<&Vec<String>>::new(), "{table}");
        }

        let (genre, key) = if source.kind == Kind::Postgres { ("genre", "genre_id") } else { ("Genre", "GenreId") };
        source.execute(&format!("UPDATE {genre} SET Name = 'Stone' WHERE {key} = 1")).ok("run");
        assert_eq!(source.flagged(genre)[1..], ["changed,1,Stone"]);
        assert_eq!(source.query("SELECT sum(inserted + updated + deleted) FROM _annals.runs WHERE run > 11"), "1");
    }
}
