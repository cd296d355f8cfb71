//! A forgotten key's bad rows, however they spell it, before the `forget` and after.

use super::search::traces;
use crate::project::{Project, skips_long_tests};

const REJECTS: &str = "SELECT line, record IS NOT NULL FROM _annals.rejects ORDER BY run, line";

#[test]
fn a_reject_is_erased_however_it_gives_the_key() {
    if skips_long_tests() {
        return;
    }
    // The first file, the file with bad rows, its flags, and the key. Line 2 is the key's, and line 3 another's.
    let cases = [
        ("day,n\n2024-01-31,1\n", "day,n\n31.01.2024,Hidden\n30.01.2024,x\n", "", "2024-01-31"),
        ("day,n\n2024-01-31,1\n", "day,n\n01/31/2024,Hidden\n01/30/2024,x\n", "", "2024-01-31"),
        ("day,n\n1234.5,1\n", "day;n\n1.234,50;Hidden\n2,5;x\n", "", "1234.5"),
        ("day,n\n17,1\n", "old,n\n17,Hidden\n18,17x\n", "--rename old=day", "17"),
        ("day,n\n17,1\n", "n,day\nHidden,town,17\n1,town,18\n", "", "17"),
        ("day,n\n\"Doe, J\",1\n", "day,n\nDoe, J,Hidden\nRoe, J,1\n", "", "'Doe, J'"),
        (
            "day,n\n17,1\n",
            "{\"day\":1,\"n\":1}\n{\"n\":\"Hidden\" \"day\":17}\n{\"n\":17 \"day\":18}\n",
            "--format jsonl",
            "17",
        ),
        (
            "day,n\n2024-01-31 09:00:00+00,1\n",
            "day,n\n2024-01-31 10:00:00,Hidden\n2024-01-31 09:00:00,x\n",
            "--timezone Europe/Oslo",
            "'2024-01-31 09:00:00+00'",
        ),
    ];
    for (first, bad, flags, key) in cases {
        let project = Project::new();
        project.write("a.csv", first).write("b.csv", bad).ok("load t a.csv --key day --types n=int --as-of 2024-02-01");
        let load =
            |day| project.ok(&format!("load t b.csv --as-of 2024-02-0{day} --delta --on-bad-row quarantine {flags}"));
        load(2);
        if flags.contains("rename") {
            project.write("annals.toml", "[tables.t]").ok("load t a.csv --as-of 2024-02-03");
        }
        assert_eq!(project.json(&format!("forget t {key} --yes"))["runs"][0]["rejected"], 1, "{bad}");
        assert_eq!(project.query(REJECTS), "3,true", "{bad}");
        project.write("annals.toml", "[tables.t]\ntypes = { n = 'int' }");
        assert!(!load(4).stderr.contains("Hidden"));
        assert!(project.query(REJECTS).ends_with("3,true"), "{bad}");
        assert_eq!(traces(&[&project], &["Hidden"]), [""; 0], "{bad}");
    }
}

#[test]
fn a_reject_whose_key_cannot_be_told_keeps_only_its_line() {
    let project = Project::new();
    project.write(
        "a.jsonl",
        "{\"v\":\"a\",\"id\":17}\n{\"v\":\"b\",\"id\":18}\n{\"v\":\"Hidden\",\"id\":1\n{\"v\":\"Hidden\n",
    );
    project.ok("load t a.jsonl --key id --on-bad-row quarantine --as-of 2024-01-01");
    project.ok("forget t 17 --yes");
    let refused =
        project.run("load t a.jsonl --as-of 2024-01-02").expect(3, "line 3: the row is bad, and its text is withheld");
    project.ok("load t a.jsonl --as-of 2024-01-03 --on-bad-row quarantine");
    assert_eq!(project.query(REJECTS), "3,false\n4,false\n3,false\n4,false");
    assert!(!refused.stderr.contains("Hidden") && traces(&[&project], &["Hidden"]).is_empty());
}

#[test]
fn its_later_rows_refuse_nothing_and_widen_nothing() {
    let project = Project::new();
    project.write("t.csv", "id,n,day\n1,1,2024-01-01\n2,2,2024-01-01\n").ok("load t t.csv --key id --as-of 2024-01-01");
    project.ok("forget t 1 --yes");
    for (day, rows) in (2..).zip(["1,Hidden,Hidden", "1,1,03/04/1977", "1,7,\n1,8,", "1,Hidden,town,", "1,Hidden"]) {
        project.write("t.csv", format!("id,n,day\n{rows}\n2,2,2024-01-01\n"));
        project.run(&format!("load t t.csv --as-of 2024-01-0{day}")).expect(0, "whose key is forgotten");
    }
    assert_eq!(project.query("SELECT count(*), any_value(typeof(n)), any_value(typeof(day)) FROM t"), "1,BIGINT,DATE");
    for headless in ["1,Hidden,1977-04-03\n", "Hidden,Hidden2,x\n"] {
        let refused = project.write("t.csv", headless).run("load t t.csv").expect(3, "--header");
        assert!(!refused.stderr.contains("Hidden") && !refused.stderr.contains("\"1\""), "{refused:?}");
    }
}

#[test]
fn a_malformed_row_that_may_be_another_keys_ends_no_key() {
    let project = Project::new();
    project.write("t.csv", "v,id,n\na,5,1\nb,17,1\nc,9,1\n").ok("load t t.csv --key id --as-of 2024-01-01");
    project.ok("forget t 17 --yes");
    project
        .write("t.csv", "v,id,n\nHidden,5,17,1\nc,9,1\n")
        .run("load t t.csv --as-of 2024-01-02")
        .expect(3, "withheld");
    project.ok("load t t.csv --as-of 2024-01-02 --on-bad-row quarantine");
    assert_eq!(
        (project.query("SELECT id FROM t_current ORDER BY 1"), project.query(REJECTS)),
        ("5\n9".into(), "2,false".into())
    );
}

#[test]
fn its_scope_still_ends_other_keys() {
    let project = Project::new();
    project.write("t.csv", "id,region\n1,north\n2,north\n3,south\n").ok("load t t.csv --key id --as-of 2024-01-01");
    project.ok("forget t 1 --yes");
    project.write("t.csv", "id,region\n1,north\n").ok("load t t.csv --scope region --as-of 2024-01-02");
    assert_eq!(project.query("SELECT id FROM t_current"), "3");
}

#[test]
fn its_events_and_its_imported_versions_reach_no_message() {
    let project = Project::new();
    let event = |at, data| format!("{{\"type\":\"update\",\"ts\":170406720{at},\"xid\":{at},\"data\":{data}}}\n");
    project.write("e.jsonl", event(0, r#"{"id":"ann@x","n":1}"#) + &event(1, r#"{"id":"bob@x","n":1}"#));
    project.ok("load t e.jsonl --format maxwell --key id --types n=int");
    project.ok("forget t ann@x --yes");
    project.write("e.jsonl", event(2, r#"{"id":"ann@x","n":"Hidden"}"#) + &event(3, r#"{"id":"ann@x","n":Hidden}"#));
    project.run("load t e.jsonl --format maxwell").expect(0, "left out 2 rows");
    project.query(
        "COPY (FROM (VALUES ('ann@x', 2, DATE '2020-01-01', NULL::DATE), ('ann@x', 3, '2020-02-01', NULL), ('cy@x', 1, '2020-01-01', '2021-01-01')) v(id, n, a, b))
         TO 'old.parquet'",
    );
    let imported =
        project.run("import t --from old.parquet --valid-from a --valid-to b --key id").expect(0, "left out 2 rows");
    std::fs::remove_file(project.path("old.parquet")).unwrap();
    assert!(!imported.stderr.contains("ann@") && traces(&[&project], &["ann@", "Hidden"]).is_empty());
}
