//! `load --format logminer`.

use itertools::Itertools;

use super::timeline;
use crate::project::{Project, SPOOLED, skips_long_tests};
use crate::real_data::data;

const LOAD: &str = "load t redo.csv --key id --format logminer";

/// Each row is its transaction, its operation, its row's id with any flags, and its statement with `T` for the table.
/// Its SCN and its minute count from `first`.
fn export(first: usize, rows: &[(&str, u8, &str, &str)]) -> String {
    let mut writer = csv::Writer::from_writer(vec![]);
    writer
        .write_record("SCN TIMESTAMP XID OPERATION_CODE SEG_OWNER TABLE_NAME ROW_ID ROLLBACK CSF SQL_REDO".split(' '))
        .unwrap();
    for (scn, (xid, operation, flags, sql)) in (first..).zip(rows) {
        let [rollback, csf] = ["undo", "more"].map(|flag| u8::from(flags.contains(flag)));
        let (schema, table) =
            if flags.is_empty() { ("", "") } else { ("SHOP", if sql.contains(" U") { "U" } else { "T" }) };
        let (time, sql) = (format!("2024-03-01 10:{scn:02}:00"), sql.replace(" T ", r#" "SHOP"."T" "#));
        writer
            .serialize((scn, time, xid, operation, schema, table, flags.split(' ').next(), rollback, csf, sql))
            .unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

const ROWS: [(&str, u8, &str, &str); 22] = [
    ("a", 1, "r1", r#"insert into T ("ID","V","W") values ('1','A','kept');"#),
    ("a", 1, "r2", r#"insert into T ("ID","V","W") values ('2','X',NULL);"#),
    ("a", 7, "", "commit;"),
    // Three transactions, of which the last to begin commits first, and one is rolled back.
    ("b", 3, "r1", r#"update T set "V" = 'B' where "ID" = '1' and "V" = 'A' and ROWID = 'r1';"#),
    ("c", 1, "r9", r#"insert into T ("ID","V","W") values ('9','never',NULL);"#),
    ("d", 3, "r2 more", r#"update T set "V" = 'it''s "#),
    ("d", 3, "r2 more", "; "),
    ("d", 3, "r2", r#"long' where "ID" = '2';"#),
    ("d", 1, "u1", r#"insert into U ("OTHER") values (Unsupported Type);"#),
    ("d", 7, "", "commit;"),
    ("c", 2, "r9 undo", "delete from T where ROWID = 'r9';"),
    ("c", 36, "", "rollback;"),
    // A rollback to a savepoint.
    ("b", 3, "r1", r#"update T set "V" = 'p' where "ID" = '1';"#),
    ("b", 2, "r2", r#"delete from T where "ID" = '2';"#),
    ("b", 1, "r2 undo", r#"insert into T ("ID","V","W") values ('2','X',NULL);"#),
    ("b", 3, "r1 undo", r#"update T set "V" = 'B' where ROWID = 'r1';"#),
    ("b", 7, "", "commit;"),
    // UPDATE t SET id = id + 1
    ("e", 3, "r1", r#"update T set "ID" = '2' where "ID" = '1';"#),
    ("e", 3, "r2", r#"update T set "ID" = '3' where "ID" = '2' and "V" = 'Y' and "W" IS NULL;"#),
    ("e", 7, "", "commit;"),
    ("f", 5, "ddl", "truncate table t;"),
    ("f", 7, "", "commit;"),
];
const HISTORY: &str = "1:A@3-17 1:B@17-20 2:X@3-10 2:it's ; long@10-20 2:B@20-22 3:Y@20-22";

#[test]
fn only_what_was_committed_becomes_history_in_commit_order() {
    let project = Project::new();
    project.write("redo.csv", export(1, &ROWS)).ok(LOAD);
    assert_eq!(timeline(&project), HISTORY);
    assert_eq!(project.query("SELECT id, v FROM t WHERE w = 'kept' ORDER BY valid_from"), "1,A\n1,B\n2,B");
    project.ok(LOAD);
    assert_eq!(timeline(&project), HISTORY);
}

#[test]
fn an_export_that_is_larger_than_memory_gives_the_same_history_in_any_order() {
    let (project, text) = (Project::new(), export(1, &ROWS));
    let lines = text.lines().take(1).chain(text.lines().rev().take(ROWS.len())).map(|line| format!("{line}\n"));
    project.write("redo.csv", lines.collect::<String>()).ok(&format!("{SPOOLED} {LOAD}"));
    assert_eq!(timeline(&project), HISTORY);
}

#[test]
fn a_change_is_undone_though_a_later_one_stands() {
    let rows = [
        ("a", 1, "r1", r#"insert into T ("ID","V") values ('1','never');"#),
        ("a", 1, "r2", r#"insert into T ("ID","V") values ('2','X');"#),
        ("a", 2, "r1 undo", "delete from T where ROWID = 'r1';"),
        ("a", 1, "r3", r#"insert into T ("ID","V") values ('3','Y');"#),
        ("a", 7, "", "commit;"),
    ];
    for budget in ["", SPOOLED] {
        let project = Project::new();
        project.write("redo.csv", export(1, &rows)).ok(&format!("{budget} {LOAD}"));
        assert_eq!(timeline(&project), "2:X@5- 3:Y@5-");
    }
}

#[test]
fn an_open_transaction_waits_for_the_next_export() {
    let project = Project::new();
    project
        .write("redo.csv", export(1, &ROWS[..10]))
        .run(LOAD)
        .expect(0, "left out 2 open transactions. Start the next export at SCN 4");
    assert_eq!(timeline(&project), "1:A@3- 2:X@3-10 2:it's ; long@10-");
    project.write("redo.csv", export(4, &ROWS[3..])).ok(LOAD);
    assert_eq!(timeline(&project), HISTORY);
}

#[test]
fn a_transaction_that_began_before_the_export_is_refused_unless_it_is_stored() {
    let rows = [
        ("a", 6, "", "set transaction read write;"),
        ROWS[0],
        ROWS[1],
        ("b", 6, "", "set transaction read write;"),
        ROWS[2],
    ];
    let project = Project::new();
    project.write("redo.csv", export(3, &rows[2..])).run(LOAD).expect(3, "its transaction began before the export");
    assert_eq!(project.write("redo.csv", export(1, &rows)).ok(LOAD).stderr, "");
    project.write("redo.csv", export(3, &rows[2..])).ok(LOAD);
    assert_eq!(timeline(&project), "1:A@5- 2:X@5-");
    let committed = r#"SCN,START_SCN,COMMIT_SCN,COMMIT_TIMESTAMP,OPERATION,SQL_REDO
8,,9,2024-03-01 10:09:00,DELETE,"delete from ""SHOP"".""T"" where ""ID"" = '1';"
"#;
    project.write("redo.csv", committed).run(LOAD).expect(3, "its transaction began before the export");
    project.write("redo.csv", committed.replace("8,,", "8,7,")).ok(LOAD);
}

#[test]
fn an_export_of_committed_data_needs_no_commit_rows() {
    let project = Project::new();
    project.write(
        "redo.csv",
        r#"SCN,COMMIT_SCN,COMMIT_TIMESTAMP,OPERATION,SQL_REDO
1,5,2024-03-01 10:05:00,INSERT,"insert into ""S"".""T""(""ID"",""V"",""N"",""D"",""Z"",""B"") values (1,UNISTR('\5317\\') || 'x','-.5',TO_DATE('2020-02-01 08:00:00', 'YYYY-MM-DD HH24:MI:SS'),TO_TIMESTAMP_TZ('2020-02-01 08:00:00. +01:00'),HEXTORAW('f00'));"
"#,
    );
    project.ok(LOAD);
    assert_eq!(
        project.query("SELECT id, v, n::VARCHAR, d::VARCHAR, z::VARCHAR, hex(b), minute(valid_from) FROM t"),
        r"1,北\x,-0.5,2020-02-01 08:00:00,2020-02-01 07:00:00+00,0F00,5"
    );
}

#[test]
fn what_the_redo_does_not_show_is_refused_by_name() {
    let lob = r#"DECLARE loc_c CLOB; BEGIN select "W" into loc_c from T where "ID" = '1' for update;"#;
    for (operation, flags, sql, said) in [
        (3, "r1", r#"update T set "V" = 'B' where "V" = 'A' and ROWID = 'r1';"#, "does not give its row's key"),
        (
            3,
            "r1",
            r#"update T set "W" = TO_DATE('01-FEB-20', 'DD-MON-RR') where "ID" = '1';"#,
            "W is given as a time in another format",
        ),
        (3, "r1", r#"update T set "V" = 'B' where "ID" = '7';"#, "no earlier value of it is stored"),
        (3, "r1 more", r#"update T set "V" = 'cut"#, "its rest is missing"),
        (9, "r1", lob, "the column W is written in pieces"),
        (255, "r1", "Unsupported", "(UNSUPPORTED)"),
        (34, "", "", "MISSING_SCN"),
    ] {
        let project = Project::new();
        project
            .write("redo.csv", export(1, &[ROWS[0], ("a", operation, flags, sql), ROWS[2]]))
            .run(LOAD)
            .expect(3, said)
            .expect(3, "line 3");
        if operation == 9 {
            project.ok(&format!("{LOAD} --ignore w"));
        }
    }
    Project::new()
        .write("redo.csv", export(1, &ROWS[..2]))
        .run(LOAD)
        .expect(3, "does not show that any of its changes was committed");
}

/// Each string is loaded alone, keyed by the first column of its WHERE or its list.
#[test]
fn each_of_debeziums_strings_parses_or_is_refused_by_name() {
    if skips_long_tests() {
        return;
    }
    let Some(folder) = data("oracle-redo") else { return };
    let mut reader = csv::Reader::from_path(folder.join("sql_redo-debezium.csv")).unwrap();
    let outcomes = reader.deserialize().map(Result::unwrap).map(|(_, operation, sql): (String, u8, String)| {
        let (project, names) = (Project::new(), sql.split_once(" where ").map_or(&*sql, |(_, condition)| condition));
        let key = names.split('"').nth(if sql.contains(" where ") { 1 } else { 5 }).unwrap_or("ID");
        project.write("redo.csv", export(1, &[("a", operation, "r1", &sql), ROWS[2]]));
        let outcome = project.run(&format!("load t redo.csv --key '{key}' --format logminer"));
        let reasons = [
            "given as Unsupported Type",
            "does not give its row's key",
            "dictionary does not match",
            "JSON in Oracle's binary form",
            "is not a statement",
        ];
        match outcome.code {
            Some(0) => "loaded",
            _ => reasons
                .into_iter()
                .find(|reason| outcome.code == Some(3) && outcome.stderr.contains(reason))
                .unwrap_or_else(|| panic!("{sql}: {outcome:?}")),
        }
    });
    let counts = outcomes.counts().into_iter().sorted().map(|(outcome, count)| format!("{count} {outcome}")).join(", ");
    let expected = "2 JSON in Oracle's binary form, 7 dictionary does not match, 4 does not give its row's key, \
                    2 given as Unsupported Type, 3 is not a statement, 18 loaded";
    assert_eq!(counts, expected);
}
