//! SQL Server's dialect and change tables, on a stand-in.

use serde_json::json;
use sqlparser::dialect::MsSqlDialect;

use super::stand_in::{Spellings, StandIn, assert_parsed};
use crate::logs::stories;
use crate::project::{Project, counts};

const SPELLINGS: Spellings = &[
    (r"\[([^\]]+)\]", "\"$1\""),
    (r"\bN'", "'"),
    (r"\b0x([0-9A-F]+)", r"'\x$1'::bytea"),
    (r"CONVERT\(varchar\(20\),", "hex_digits("),
    ("@@SPID", "pg_backend_pid()"),
    (r"SELECT TOP 1 1 FROM (\S+) WITH \(TABLOCK, HOLDLOCK\)", "LOCK TABLE $1 IN SHARE MODE"),
    (r"(?s)SELECT TOP (\d+) (.*)", "SELECT $2 LIMIT $1"),
    ("SET TRANSACTION ISOLATION LEVEL SNAPSHOT", "SET default_transaction_isolation = 'repeatable read'"),
    ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SET default_transaction_isolation = 'serializable'"),
    ("SET LOCK_TIMEOUT", "SET lock_timeout ="),
];

fn started(tables: &str) -> Option<StandIn> {
    let server = StandIn::start("sqlserver", SPELLINGS)?;
    server.execute(
        "CREATE TABLE t (id int PRIMARY KEY, v varchar(20), at timestamp DEFAULT now(), rv rowversion DEFAULT next_rowversion());
         INSERT INTO t (id, v, at) VALUES (1, 'A', '2020-01-01'), (2, 'X', '2020-01-01'), (3, 'X', '2020-01-01')",
    );
    server.configure(tables);
    Some(server)
}

#[test]
fn polls_miss_no_open_transaction() {
    for mode in ["'timestamp'\nupdated = 'at'\nignore = ['rv']", "'sequence'\nsequence = 'rv'"] {
        let Some(server) = started(&format!("timezone = 'UTC'\n[tables.t]\noverlap = '0s'\ncapture = {mode}")) else {
            return;
        };
        assert_eq!(server.ok("run").stderr, "");
        let mut writer = server.session();
        writer.execute("BEGIN; UPDATE t SET v = 'B', at = now(), rv = next_rowversion() WHERE id = 1");
        std::thread::sleep(std::time::Duration::from_millis(1100));
        server.execute("DELETE FROM t WHERE id = 2; INSERT INTO t (id, v) VALUES (4, 'N')");
        assert_eq!(server.json("run")["runs"][0]["read"], 1);
        assert!(server.json("status")[0]["held_by"].is_string());
        writer.execute("COMMIT");
        server.ok("run");
        assert_eq!(stories(&server, "t"), "1:AB 2:X. 3:X 4:N");

        server.execute("UPDATE sys.databases SET snapshot_isolation_state = 0; UPDATE sys.grants SET held = 0");
        server.run("run").expect(1, "ALLOW_SNAPSHOT_ISOLATION ON").expect(1, "lock_tables = true");
        server
            .execute("UPDATE sys.databases SET is_read_committed_snapshot_on = 1")
            .run("run")
            .expect(0, "GRANT VIEW SERVER STATE");
        server.execute("UPDATE sys.databases SET is_read_committed_snapshot_on = 0");
        server.reconfigure("[tables.t]", "lock_tables = true\n[tables.t]").ok("run");
        server.assert_all_parsed(&MsSqlDialect {}, &[]);
    }
}

#[test]
fn the_triggers_parse_and_their_entries_are_played() {
    let Some(server) = started("[tables.t]\ncapture = 'trigger'\nkey = ['id', 'at']") else { return };
    let script = server.ok("capture sql").stdout;
    assert_parsed(script.split("\nGO\n"), &MsSqlDialect {}, &[("NEXT VALUE FOR ", ""), ("START WITH 1", "START 1")]);
    server.execute(
        "CREATE TABLE _annals_log_t (id int, v varchar(20), at timestamp, rv binary8, _annals_id serial, _annals_op char, _annals_at bigint);
         INSERT INTO _annals_log_t (_annals_op, _annals_at) VALUES ('i', 1);
         INSERT INTO sys.triggers VALUES (object_id('\"public\".\"_annals_log_t_rows\"'), 0)",
    );
    assert_eq!(server.ok("run").stderr, "");
    for value in ["B", "C"] {
        server.execute(&format!(
            "UPDATE t SET v = '{value}' WHERE id = 1;
             INSERT INTO _annals_log_t (id, v, at, rv, _annals_op, _annals_at) SELECT *, 'w', extract(epoch FROM now()) * 1e6 FROM t WHERE id = 1"
        ));
    }
    server.ok("run");
    assert_eq!(
        (stories(&server, "t"), server.select("SELECT count(*) FROM _annals_log_t")),
        ("1:ABC 2:X 3:X".into(), "1".into())
    );
    server.assert_all_parsed(&MsSqlDialect {}, &[]);
}

#[test]
fn a_trigger_takes_text_from_the_table() {
    let Some(server) = started("[tables.t]\ncapture = 'trigger'") else { return };
    let script = server.execute("ALTER TABLE t ADD notes text").ok("capture sql").stdout;
    assert!(
        script.contains("i.[rv], written.[notes] FROM inserted i JOIN") && script.contains("d.[rv], NULL FROM deleted"),
        "{script}"
    );
    assert_parsed(script.split("\nGO\n"), &MsSqlDialect {}, &[("NEXT VALUE FOR ", ""), ("START WITH 1", "START 1")]);
}

#[test]
fn a_partition_switch_is_found_and_a_clock_that_moves_needs_its_zone() {
    let Some(server) = started("[tables.t]\ncapture = 'log'\nverify = 'off'\nignore = ['at', 'rv']") else { return };
    server.execute("UPDATE sys.databases SET is_cdc_enabled = 1; SELECT cdc.enable_t()");
    server.execute("UPDATE t SET v = 'B' WHERE id = 1").execute("SELECT cdc.scan()").ok("run");
    server.execute("TRUNCATE t").run("run --allow-mass-delete").expect(0, "verification repaired 3 rows");
    server.execute("UPDATE sys.clock SET zone = 'Etc/GMT+7'").run("run").expect(2, "moved by +60 minutes");
    server.reconfigure("[tables.t]", "timezone = 'Etc/GMT+7'\n[tables.t]").ok("run");
}

#[test]
fn change_tables_are_read_by_lsn_from_just_where_the_snapshot_stood() {
    let Some(server) = started("[tables.t]\ncapture = 'log'\nverify = 'off'\nignore = ['at', 'rv']") else { return };
    server.run("run").expect(1, "change data capture is off in the database");
    server
        .execute("UPDATE sys.databases SET is_cdc_enabled = 1")
        .run("run")
        .expect(1, "change data capture is off for it");
    server.execute("SELECT cdc.enable_t()");
    // The job has yet to capture these, and the snapshot has them.
    server.execute("UPDATE t SET v = 'p' WHERE id = 1").execute("UPDATE t SET v = 'B' WHERE id = 1").ok("run");
    for statement in [
        "UPDATE t SET v = 'C' WHERE id = 1",
        "BEGIN; UPDATE t SET v = 'q' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT",
        "BEGIN; UPDATE t SET v = 'r'; ROLLBACK",
        "UPDATE t SET id = 4 WHERE id = 3",
        "SELECT cdc.scan()",
        "UPDATE t SET v = 'D' WHERE id = 1",
    ] {
        server.execute(statement);
    }
    server.ok("run");
    assert_eq!(stories(&server, "t"), "1:BC_ 2:X. 3:X. 4:X");
    assert_eq!(counts(&server.execute("SELECT cdc.scan()").json("run")), json!([0, 1, 0]));
    assert!(server.json("status")[0]["position"].as_str().unwrap().starts_with("LSN 0x"));
    server.ok("check --source");

    server
        .execute("UPDATE cdc.lsn_time_mapping SET tran_end_time = '2020-01-01'")
        .run("run")
        .expect(1, "the capture job has not run");
    server.execute("UPDATE t SET v = 'E' WHERE id = 1").execute("SELECT cdc.scan()");
    server
        .execute("UPDATE cdc.change_tables SET start_lsn = sys.fn_cdc_get_max_lsn()")
        .run("run")
        .expect(1, "have been cleaned up");
    server.run("run --full").expect(0, "states since the last run are lost");
    assert_eq!(stories(&server, "t"), "1:BC_DE 2:X. 3:X. 4:X");
    server.execute("ALTER TABLE t ADD w int").run("run").expect(2, "has no values of the column w");
    server.assert_all_parsed(&MsSqlDialect {}, &[]);
}

#[test]
fn the_scripts_need_no_server_and_parse() {
    let project = Project::new();
    let config = "[sources.db]\nurl = 'odbc:none'\ndialect = 'sqlserver'\n[tables.a]\ncapture = 'statements'\n[tables.b]\ncapture = 'log'\nfrom = \"sales.it's\"";
    let script = project.write("annals.toml", config).ok("capture sql").stdout;
    for expected in [
        "CREATE TABLE [history_log] (fino_id",
        "sys.dm_exec_sql_text",
        "= DB_ID() OR",
        "sp_add_jobschedule",
        "@source_name = N'it''s'",
    ] {
        assert!(script.contains(expected), "{expected} in {script}");
    }
    assert_parsed(script.split("\nGO\n"), &MsSqlDialect {}, &[]);
}
