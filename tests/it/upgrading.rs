//! What the release of format 1 has left in warehouses and sources goes on working. fixtures/upgrade/make.sh made it.

use std::fs;

use crate::database::{Kind, Source};
use crate::formats::unpacked;
use crate::logs::stories;
use crate::project::{Project, in_repository};

const TABLES: [&str; 4] = ["by_timestamp", "by_sequence", "by_flag", "by_trigger"];

fn released_project() -> Source {
    let (source, fixture) = (Source::sqlite(), |name: &str| in_repository("fixtures/upgrade").join(name));
    source.write("annals.toml", fs::read(fixture("annals.toml")).unwrap());
    for name in ["source.db", "warehouse.duckdb"] {
        source.write(name, unpacked(&fixture(&format!("{name}.gz"))));
    }
    source
}

#[test]
fn positions_hold_and_what_the_release_missed_is_repaired() {
    let source = released_project();
    for table in &TABLES[..3] {
        source.execute(&format!("UPDATE {table} SET v = 'Y' WHERE id = 2"));
    }
    source.ok("run");
    assert_eq!(TABLES.map(|table| stories(&source, table)), ["1:A 2:XY", "1:A 2:XY", "1:A 2:XY", "1:ABCD 2:X"]);
    assert_eq!(source.ok("run").stderr, "");
    source.ok("check");
}

#[test]
fn only_a_command_that_writes_migrates_and_it_does_so_whole_or_not_at_all() {
    let (source, fresh) = (released_project(), Project::new());
    let stored = || fs::read(source.path("warehouse.duckdb")).unwrap();
    let before = stored();
    for command in [
        "status",
        "runs",
        "show by_flag",
        "check",
        "changes by_trigger",
        "history by_flag 1",
        "check --source by_flag",
        "run --dry-run",
    ] {
        source.ok(command);
        assert!(stored() == before, "{command}");
    }
    assert_ne!(source.run("ANNALS_FAILPOINT=migrating run").code, Some(0));
    assert_eq!(source.query("SELECT version FROM _annals.format"), "1");

    source.ok("run");
    fresh.write("t.csv", "id\n1\n").ok("load t t.csv --key id");
    let schema = "SELECT table_name, column_name, data_type, is_nullable, column_default, (SELECT version FROM _annals.format)
                  FROM information_schema.columns WHERE table_schema = '_annals' AND table_name NOT SIMILAR TO 't[0-9]+_.*|.*(by_|_t$|^t_).*'
                  ORDER BY table_name, ordinal_position";
    assert_eq!(source.query(schema), fresh.query(schema));
}

#[test]
fn triggers_of_the_release_are_read_and_then_renewed_with_their_entries() {
    for source in Source::on_servers() {
        let file = if source.kind == Kind::Postgres { "postgres.sql" } else { "mariadb.sql" };
        let script = fs::read_to_string(in_repository("fixtures/upgrade").join(file)).unwrap();
        source.execute("CREATE TABLE t (id int PRIMARY KEY, v varchar(20), n int); INSERT INTO t VALUES (1, 'A', 0)");
        let statements = script.lines().filter(|line| !line.starts_with("DELIMITER")).collect::<Vec<_>>().join("\n");
        source.session().execute_as_it_is(&statements.replace("`shop`.", "").replace("//", ";"));
        source.configure("[tables.t]\ncapture = 'trigger'").ok("run");
        source
            .execute("UPDATE t SET v = 'B'; UPDATE t SET v = 'C'")
            .run("run")
            .expect(0, "`annals capture install` renews them");
        source.execute("UPDATE t SET v = 'D'; UPDATE t SET v = 'E'");
        assert!(source.ok("capture install").stdout.contains("keeps its entries"));
        assert_eq!(source.ok("run").stderr, "");
        assert_eq!(stories(&source, "t"), "1:ABCDE");
        source.execute("ALTER TABLE t RENAME COLUMN n TO m; UPDATE t SET v = 'F'").ok("run");
        assert_eq!(stories(&source, "t"), "1:ABCDEF");
    }
}
