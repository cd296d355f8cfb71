//! Oracle's dialect and LogMiner, on a stand-in.

use sqlparser::dialect::OracleDialect;

use super::stand_in::{Spellings, StandIn, assert_parsed};
use super::timeline;
use crate::logs::stories;
use crate::project::Project;

const SPELLINGS: Spellings = &[
    ("^ALTER SESSION .*", "SET TimeZone = 'UTC'"),
    ("SET TRANSACTION READ ONLY", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"),
    (r"SYSTIMESTAMP", "clock_timestamp()"),
    (r"SYSDATE", "localtimestamp"),
    (r"CAST\((TIMESTAMP '[^']*') AS DATE\)", "$1"),
    (r"(\w)#", "${1}_"),
    (r#"" AS OF SCN (\d+)"#, "@$1\""),
    (r"(?s)BEGIN\n\s*SYS\.(.*);\s*END;", "SELECT $1"),
];

/// sqlparser has no PL/SQL, so the statements inside each block are parsed. It also lacks these few clauses.
const UNPARSED: Spellings = &[
    ("^ALTER SESSION .*", ""),
    (r" AS OF SCN \d+", ""),
    (r"(?s)^BEGIN\n\s*((?:SYS\.)?DBMS_.*);\s*END;", "CALL $1"),
    (r"(?s)^BEGIN\n  EXECUTE IMMEDIATE '(.*)';\nEXCEPTION.*", "$1"),
    (r"(?s)^CREATE (?:TRIGGER|PROCEDURE) .*? BEGIN\n(.*)END;", "$1"),
    (r"(?m)^  (?:ELS)?IF (.*) THEN$", "SELECT 1 FROM dual WHERE $1;"),
    (r"(?m)^  (?:ELSE|END IF;)$", ""),
    (r":(OLD|NEW)\.", "$1."),
    ("^DROP TRIGGER", "DROP TABLE"),
    (r"^(CREATE SEQUENCE .*) ORDER$", "$1"),
];

fn statements(script: &str) -> Vec<String> {
    let script = script.strip_prefix("SET DEFINE OFF\n").unwrap();
    let (mut statements, mut open) = (vec![], String::new());
    for line in script.lines() {
        let is_block = ["BEGIN", "CREATE TRIGGER", "CREATE PROCEDURE"]
            .iter()
            .any(|start| format!("{open}{line}").starts_with(start));
        open += &format!("{}\n", if is_block { line.trim_start_matches('/') } else { line.trim_end_matches(';') });
        if line == "/" || !is_block {
            statements.push(std::mem::take(&mut open).trim_end().into());
        }
    }
    statements
}

fn started(tables: &str) -> Option<StandIn> {
    let server = StandIn::start("oracle", SPELLINGS)?;
    server.execute(
        r#"CREATE TABLE "T" ("ID" numeric PRIMARY KEY, "V" varchar(20), "AT" timestamp DEFAULT now(), "N" numeric);
           INSERT INTO "T" VALUES (1, 'A', '2020-01-01', 0.5), (2, 'X', '2020-01-01', 12345678901234567890.123)"#,
    );
    server.configure(tables);
    Some(server)
}

#[test]
fn a_poll_misses_no_open_transaction_and_rounds_no_number() {
    let Some(server) = started("timezone = 'UTC'\n[tables.t]\noverlap = '0s'\ncapture = 'timestamp'\nupdated = 'at'")
    else {
        return;
    };
    assert_eq!(server.ok("run").stderr, "");
    assert_eq!(server.query("SELECT typeof(id), n FROM t ORDER BY id"), "BIGINT,0.5\nBIGINT,12345678901234567890.123");
    let mut writer = server.session();
    writer.execute(r#"BEGIN; UPDATE "T" SET "V" = 'B', "AT" = now() WHERE "ID" = 1"#);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    server.execute(r#"DELETE FROM "T" WHERE "ID" = 2; INSERT INTO "T" VALUES (3, 'N', '2020-01-01')"#).ok("run");
    writer.execute("COMMIT");
    assert_eq!(server.json("run")["runs"][0]["read"], 1);
    assert_eq!(stories(&server, "t"), "1:AB 2:X. 3:N");

    let script = server.configure("[tables.t]\ncapture = 'trigger'").ok("capture sql").stdout;
    assert_parsed(statements(&script).iter().map(String::as_str), &OracleDialect {}, UNPARSED);
    server.execute(
        r#"CREATE TABLE "_annals_log_T" AS SELECT *, 1::numeric AS _annals_id, 'i'::char AS _annals_op, 1::numeric AS _annals_at FROM "T" LIMIT 1;
           INSERT INTO all_triggers VALUES ('public', '_annals_log_T_rows', 'ENABLED'), ('public', '_annals_log_T_keys', 'ENABLED')"#,
    );
    assert_eq!(server.ok("run").stderr, "");
    server
        .execute(
            r#"INSERT INTO "_annals_log_T" VALUES (7, 'G', NULL, NULL, 2, 'w', 1), (7, 'G', NULL, NULL, 3, 'd', 1)"#,
        )
        .ok("run");
    assert_eq!(stories(&server, "t"), "1:AB 2:X. 3:N 7:G.");
    server.assert_all_parsed(&OracleDialect {}, UNPARSED);
}

/// Adds a transaction's rows to the redo log. It commits at the minute of its SCN, and moves the current SCN there.
fn commit(server: &StandIn, (start, scn): (u32, u32), rows: &[(u8, &str, &str)]) {
    for (operation, flags, sql) in rows {
        let [rollback, csf] = ["undo", "more"].map(|flag| u8::from(flags.contains(flag)));
        server.execute(&format!(
            "INSERT INTO redo VALUES (DEFAULT, {start}, {scn}, scn_to_timestamp({scn}), '{start}', 'public', 'T', {operation}, '{}', {rollback}, {csf}, 0, $sql${sql}$sql$)",
            &flags[..1]
        ));
    }
    server.execute(&format!("UPDATE v$database SET current_scn = greatest(current_scn, {scn})"));
}

#[test]
fn committed_redo_is_read_from_an_scn_or_a_time_and_a_long_transaction_is_whole() {
    for start in ["scn:10", "2024-03-01 10:10"] {
        let Some(server) =
            started(&format!("[tables.t]\ncapture = 'log'\nverify = 'off'\nignore = ['at', 'n']\nstart = '{start}'"))
        else {
            return;
        };
        server.run("run").expect(1, "does not have its whole rows");
        server.execute(r#"UPDATE v$database SET supplemental_log_data_all = 'YES'; CREATE TABLE "T@10" AS TABLE "T""#);
        let update = |from, to| format!(r#"update "public"."T" set "V" = '{to}' where "ID" = '1' and "V" = '{from}';"#);
        commit(&server, (5, 9), &[(3, "a", &update("before", "A"))]);
        commit(&server, (8, 12), &[(3, "a", &update("A", "B"))]);
        commit(
            &server,
            (13, 14),
            &[(1, "c more", r#"insert into "public"."T"("ID","V") val"#), (1, "c", "ues ('3','N');")],
        );
        server.execute("INSERT INTO open_transactions VALUES (11)").ok("run");
        assert_eq!(timeline(&server), "1:A@10-12 1:B@12- 2:X@10- 3:N@14-");

        server.execute("DELETE FROM open_transactions");
        let delete = r#"delete from "public"."T" where "ID" = '2' and "V" = 'X';"#;
        let undo = r#"update "public"."T" set "V" = 'B' where ROWID = 'a';"#;
        commit(&server, (11, 16), &[(2, "b", delete), (3, "a", &update("B", "p")), (3, "a undo", undo)]);
        server.ok("run");
        server.ok("run");
        assert_eq!(timeline(&server), "1:A@10-12 1:B@12- 2:X@10-16 3:N@14-");
        assert_eq!(server.json("status")[0]["position"], "SCN 17");

        commit(&server, (17, 18), &[(255, "a", "Unsupported")]);
        server.execute(r#"CREATE TABLE "T@18" AS TABLE "T" LIMIT 1; UPDATE "T@18" SET "V" = 'C'"#);
        server.run("run").expect(0, "(UNSUPPORTED), so it was read whole");
        assert_eq!(stories(&server, "t"), "1:ABC 2:X. 3:N.");
        server
            .execute("DELETE FROM v$archived_log; UPDATE v$log SET first_change_ = 19")
            .run("run")
            .expect(1, "has been deleted");
        server.assert_all_parsed(&OracleDialect {}, UNPARSED);
    }
}

#[test]
fn the_position_waits_for_redo_to_reach_the_disk_and_ddl_needs_no_commit() {
    let Some(server) = started("[tables.t]\ncapture = 'log'\nverify = 'off'\nignore = ['at', 'n']\nstart = 'scn:10'")
    else {
        return;
    };
    server
        .execute(r#"UPDATE v$database SET supplemental_log_data_all = 'YES'; CREATE TABLE "T@10" AS TABLE "T""#)
        .ok("run");
    commit(&server, (12, 14), &[(1, "c", r#"insert into "public"."T"("ID","V") values ('3','N');"#)]);
    server.execute("UPDATE v$database SET current_scn = 15; INSERT INTO unflushed VALUES (14)").ok("run");
    assert_eq!(server.json("status")[0]["position"], "SCN 14");
    commit(&server, (16, 16), &[(5, "-", "truncate table t;")]);
    server.execute("UPDATE redo SET commit_scn = NULL, commit_timestamp = NULL WHERE operation_code = 5");
    server.execute("DELETE FROM unflushed; SELECT setval('failures', 1, false)").ok("run");
    assert_eq!(timeline(&server), "1:A@10-16 2:X@10-16 3:N@14-16");
}

#[test]
fn the_scripts_need_no_server_and_parse() {
    let project = Project::new();
    let config = "[sources.db]\nurl = 'odbc:none'\ndialect = 'oracle'\n[tables.a]\ncapture = 'statements'\n[tables.b]\ncapture = 'log'\nfrom = 'sales.orders'";
    let script = project.write("annals.toml", config).ok("capture sql a").stdout;
    for expected in [
        "CREATE TABLE \"HISTORY_LOG\" (fino_id",
        "FROM v$sql",
        "parsing_schema_name = 'SALES'",
        "DBMS_SCHEDULER.CREATE_JOB",
    ] {
        assert!(script.contains(expected), "{expected} in {script}");
    }
    assert_parsed(statements(&script).iter().map(String::as_str), &OracleDialect {}, UNPARSED);
    assert!(
        project
            .ok("capture sql b")
            .stdout
            .contains(r#"ALTER TABLE "SALES"."ORDERS" ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;"#)
    );
}
