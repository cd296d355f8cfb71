//! What is particular to ODBC. The rest of this suite also runs through each driver.

use serde_json::json;

use super::{colors, repaint, section, versions};
use crate::database::{Kind, Source};
use crate::project::{Project, counts};

#[test]
fn text_and_bytes_of_any_length_arrive_whole() {
    for source in Source::by_odbc() {
        let (text, binary) = match source.kind {
            Kind::Postgres => ("text", "bytea"),
            Kind::Sqlite => ("varchar(5)", "blob"),
            _ => ("longtext", "longblob"),
        };
        let mut session = source.session();
        session.execute(
            &format!("CREATE TABLE t (id INTEGER PRIMARY KEY, \"名 [a]\" {text}, b {binary}, r DOUBLE PRECISION)")
                .replace('"', if source.is_mysql() { "`" } else { "\"" }),
        );
        // Around the sizes of a fetch's buffers, with a pair of surrogates on each boundary.
        let lengths = [0, 1, 127, 128, 254, 255, 256, 257, 511, 512, 4000, 8191, 300_000];
        let long = lengths.map(|length| "é🙂x".chars().cycle().take(length).collect::<String>());
        let values: Vec<_> =
            long.into_iter().chain(('\u{a0}'..'\u{180}').chain("北𠀀".chars()).map(|c| format!("{c}x"))).collect();
        for (id, value) in values.iter().enumerate() {
            session.execute(
                &format!("INSERT INTO t VALUES ({id}, '{value}', '{value}', 0.30000000000000004e0)").replace(
                    &format!("'{value}', 0"),
                    &if source.kind == Kind::Sqlite {
                        format!("CAST('{value}' AS BLOB), 0")
                    } else {
                        format!("'{value}', 0")
                    },
                ),
            );
        }
        source.configure("[tables.t]").ok("run");
        let stored =
            source.json("sql 'SELECT \"名 [a]\" AS text, decode(b) AS bytes, r::VARCHAR AS r FROM t ORDER BY id'");
        for (row, value) in stored.as_array().unwrap().iter().zip(&values) {
            assert!(
                *row == json!({"text": value, "bytes": value, "r": "0.30000000000000004"}),
                "{:?}, {} bytes: {:.200}",
                source.kind,
                value.len(),
                row.to_string()
            );
        }
        assert_eq!(source.json("run")["runs"][0]["unchanged"], values.len());
    }
}

#[test]
fn a_database_that_annals_does_not_know_is_polled_in_standard_sql() {
    for mode in ["snapshot", "timestamp", "timestamp+sequence"] {
        for source in Source::by_odbc() {
            colors(&source, mode, "");
            source.execute("CREATE TABLE pairs (a INTEGER, b VARCHAR(9), at TIMESTAMP, PRIMARY KEY (a, b))");
            let pairs = "[tables.pairs]\ncapture = 'timestamp'\nupdated = 'at'";
            source.configure(&format!("dialect = 'standard'\n{}{pairs}", section("t_color", mode, "")));
            source.run("run").expect(0, "cannot see this database's clock");
            source.execute(&format!(
                "DELETE FROM t_color WHERE id = 3; {}; INSERT INTO pairs VALUES (1, 'it''s', '2020-01-01 00:00:00')",
                repaint(1, "Grey")
            ));
            assert_eq!(counts(&source.json("run t_color")), json!([0, 1, 1]));
            assert_eq!(versions(&source, 1), "Black Grey");
            source.run("run pairs").expect(0, "the key scan fetched 1 row");
            source.configure(&format!("dialect = 'standard'\n{}", section("t_color", "trigger", "")));
            source.run("capture install").expect(2, "no triggers for this database");
        }
    }
}

#[test]
fn a_source_that_cannot_be_reached_says_why_and_keeps_its_password() {
    let project = Project::new();
    let run = |source: &str| project.write("annals.toml", format!("[sources.db]\n{source}\n[tables.t]")).run("run");
    let outcome = run("url = 'odbc:Driver=hunter2 Server;Pwd={hunter2}'");
    let outcome =
        if cfg!(feature = "odbc") { outcome.expect(1, "odbcinst -q -d") } else { outcome.expect(2, "--features odbc") };
    assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    run("url = 'sqlite://shop.db'\ndialect = 'oracle'").expect(2, "is for ODBC");
    run("url = 'odbc:shop'\ndialect = 'mssql'").expect(2, "sqlserver");
}

/// Whether a driver finds stray bytes after the string depends on its length.
#[test]
fn a_connection_string_of_any_length_ends_with_its_last_value() {
    for source in Source::by_odbc().filter(|source| source.is_mysql()) {
        source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, dirty INTEGER)");
        for length in 0..64 {
            let url = source.address().replace(";Uid", &format!(";Description={};Uid", "a".repeat(length)));
            source.configure_at(&url, "[tables.t]\ncapture = 'flag'\nflag = 'dirty'").ok("capture sql");
        }
    }
}
