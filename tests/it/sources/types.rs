//! Every ordinary column type arrives exact. fixtures/types has a line for each: its declaration, a value, the
//! stored type, and the stored value as DuckDB prints it.

use itertools::Itertools;
use serde_json::json;

use crate::database::{Kind, Source};
use crate::project::{counts, in_repository};

/// Only annals's own clients know these. Through ODBC they are their text, or typed by their values.
const OTHERWISE_BY_ODBC: [&str; 5] = ["integer[]", "text[]", "mood[]", "numeric", "decimal(45,2)"];
/// Of a query's column, MariaDB's driver tells too little for these.
const IN_A_QUERY_BY_ODBC: [(&str, &str); 3] =
    [("bit(9)", "\\x01\\x01"), ("decimal(6,1) zerofill", "00001.5"), ("timestamp(3) NULL", "2024-11-03 06:30:00.125")];

/// The statements that come first, and the lines.
pub(crate) fn examples(kind: Kind) -> (String, Vec<[String; 4]>) {
    let files: &[&str] = match kind {
        Kind::Postgres => &["postgres"],
        Kind::MariaDb => &["mysql-and-mariadb", "mariadb"],
        _ => &["mysql-and-mariadb", "mysql"],
    };
    let text = files
        .iter()
        .map(|name| std::fs::read_to_string(in_repository(&format!("fixtures/types/{name}.txt"))).unwrap())
        .join("");
    let (setup, lines): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.ends_with(';'));
    let fields = |line: &&str| line.split(" | ").map(|field| field.trim().to_owned()).collect_array().unwrap();
    (setup.concat(), lines.iter().map(fields).collect())
}

#[test]
fn every_type_arrives_exact_from_a_table_a_query_and_a_change_log() {
    for source in Source::servers_by_every_client() {
        let (setup, mut types) = examples(source.kind);
        types.retain(|[declared, ..]| !source.by_odbc || !OTHERWISE_BY_ODBC.contains(&declared.as_str()));
        let columns = types.iter().enumerate().map(|(at, [declared, ..])| format!("c{at} {declared}")).join(", ");
        let mut session = source.session();
        session.execute_as_it_is(&format!(
            "{setup} CREATE TABLE t (id INTEGER PRIMARY KEY, f INTEGER DEFAULT 1, {columns})"
        ));
        source.configure(
            "[tables.t]\ncapture = 'flag'\nflag = 'f'
             [tables.q]\nkey = ['id']\nquery = 'SELECT * FROM t;'\nignore = ['f']
             [tables.logged]\nfrom = 't'\ncapture = 'trigger'\nignore = ['f']",
        );
        source.ok("capture install");
        source.ok("run");
        session.execute_as_it_is(&format!(
            "INSERT INTO t (id) VALUES (2); INSERT INTO t VALUES (1, 1, {})",
            types.iter().map(|[_, value, ..]| value).join(", ")
        ));
        let warnings = source.ok("run").stderr;
        assert_eq!(warnings.contains("zero dates in"), source.is_mysql(), "{warnings}");
        assert_eq!(source.select("SELECT sum(f) FROM t"), "0");

        for table in ["t", "q", "logged"] {
            let as_text =
                source.json(&format!("sql 'SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {table}_current ORDER BY id'"));
            let stored_types = source.json(&format!("sql 'SELECT typeof(COLUMNS(*)) AS \"\\0\" FROM {table}_current'"));
            for (at, [declared, _, stored_type, stored]) in types.iter().enumerate() {
                let column = format!("c{at}");
                let untold =
                    IN_A_QUERY_BY_ODBC.iter().find(|(own, _)| own == declared && source.by_odbc && table == "q");
                let stored = untold.map_or(stored.as_str(), |(_, stored)| stored);
                assert_eq!(as_text[0][&column].as_str().unwrap_or("NULL"), stored, "{declared} in {table}");
                assert!(as_text[1][&column].is_null(), "{declared} in {table}");
                assert!(
                    table == "q" || stored_types[0][&column] == **stored_type,
                    "{declared} in {table}: {}",
                    stored_types[0][&column]
                );
            }
            assert_eq!(counts(&source.json(&format!("run {table} --full"))), json!([0, 0, 0]));
        }
    }
}

#[test]
fn a_value_without_a_place_is_a_bad_row_and_an_unknown_type_is_reported() {
    for source in Source::on_servers().filter(|source| source.kind == Kind::Postgres) {
        source.execute("CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2), p point); INSERT INTO t VALUES (1, 1.5, '(1,2)'), (2, 'NaN', NULL)");
        source.configure("[tables.t]").run("run").expect(3, "types = {");
        source.configure("[tables.t]\non_bad_row = 'quarantine'").run("run").expect(0, "column p has the type point");
        assert_eq!(counts(&source.configure("[tables.t]\ntypes = { n = 'text' }").json("run")), json!([1, 0, 0]));
        assert_eq!(source.query("SELECT n FROM t ORDER BY id"), "1.5\nNaN");
    }
}

#[test]
fn a_bare_numeric_is_a_number_that_widens() {
    for capture in ["snapshot", "trigger", "log"] {
        for source in Source::on_postgres() {
            source.execute(
                "CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 9.5), (2, 10.5), (3, 250)",
            );
            source.configure(&format!("[tables.t]\ncapture = '{capture}'\nverify = 'off'")).run("capture install");
            source.ok("run");
            assert_eq!(source.query("SELECT max(n) = 250 FROM t"), "true");
            let after = |write: &str| counts(&source.execute(write).json("run"));
            assert_eq!(after("UPDATE t SET n = 10.50 WHERE id = 2"), json!([0, 0, 0]));
            assert_eq!(after("INSERT INTO t VALUES (4, 12345678901234567890.123456)"), json!([1, 0, 0]));
            assert_eq!(source.query("SELECT max(n) FROM t"), "12345678901234567890.123456");

            source.execute("INSERT INTO t VALUES (5, 'NaN'), (6, 1e40)").run("run").expect(0, "VARCHAR");
            assert_eq!(counts(&source.json("run --full")), json!([0, 0, 0]));
            assert_eq!(source.query("SELECT count(*), any_value(n) FILTER (id = 5) FROM t"), "6,NaN");
        }
    }
}

#[test]
fn a_numeric_that_was_stored_as_text_converts_with_no_false_version() {
    for source in Source::on_postgres() {
        source.execute(
            "CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (1, 9.5), (2, 10.50), (3, 250)",
        );
        source.configure("[tables.t]\ntypes = { n = 'text' }").ok("run");
        source.execute("UPDATE t SET n = 9.75 WHERE id = 1").ok("run");
        assert_eq!(counts(&source.configure("[tables.t]").json("run")), json!([0, 0, 0]));
        assert_eq!(source.query("SELECT count(*), max(n) FROM t"), "4,250");
        source.ok("check");
    }
}

#[test]
fn json_is_compared_by_value() {
    for capture in ["snapshot", "trigger", "log"] {
        for source in Source::on_servers() {
            source
                .execute(r#"CREATE TABLE t (id int PRIMARY KEY, v json); INSERT INTO t VALUES (1, '{"bb":1,"a":2}')"#);
            source.configure(&format!("[tables.t]\ncapture = '{capture}'\nverify = 'off'")).run("capture install");
            source.ok("run");
            let after = |value: &str| counts(&source.execute(&format!("UPDATE t SET v = '{value}'")).json("run"));
            assert_eq!(after(r#"{"a": 2, "bb": 1}"#), json!([0, 0, 0]), "{capture}");
            assert_eq!(after(r#"{"a": 2, "bb": "1"}"#), json!([0, 1, 0]), "{capture}");
        }
    }
}

#[test]
fn text_that_becomes_jsonb_starts_no_version() {
    for source in Source::on_postgres() {
        source.execute(r#"CREATE TABLE t (id int PRIMARY KEY, v varchar); INSERT INTO t VALUES (1, '{"bb":1,"a":2}')"#);
        source.configure("[tables.t]").ok("run");
        source.execute("ALTER TABLE t ALTER v TYPE jsonb USING v::jsonb");
        assert_eq!([(); 2].map(|()| counts(&source.json("run"))), [json!([0, 0, 0]), json!([0, 0, 0])]);
    }
}
