//! `hash`: changes and joins show, and no plain value reaches a file, a message or a reject.

use super::search::traces;
use crate::altering::load_days;
use crate::database::{Kind, Source};
use crate::project::{Outcome, Project};

const HEAD: &str = "hash_key = 'Jefe'\npublish = 'out'\n";

#[track_caller]
fn assert_silent(outcome: &Outcome) {
    assert!(!format!("{outcome:?}").contains("MARK"), "{outcome:?}");
}

#[test]
fn a_value_is_stored_as_its_hmac_and_found_by_its_plain_form() {
    let project = Project::new();
    project
        .write("annals.toml", format!("{HEAD}[defaults]\nhash = ['email']\nnormalize = {{ email = 'trim, lower' }}"));
    project
        .write("t.csv", "email,v\nWhat do ya want for nothing? ,A\nMARK,B\n")
        .ok("load t t.csv --key email --as-of 2024-01-01");
    project.write("u.jsonl", "{\"id\": 7, \"email\": \"MARK\"}\n").ok("load u u.jsonl --key id --as-of 2024-01-01");
    // The second test case of RFC 4231.
    assert_eq!(
        project.query("SELECT email FROM t WHERE v = 'A'"),
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    );
    assert_eq!(project.query("SELECT id, v FROM t JOIN u USING (email)"), "7,B");
    assert_eq!(project.json("history t MARK")[0]["v"], "B");
    project.ok("forget t MARK --yes");
    load_days(&project, "", 2, &["email,v MARK,C other,D"]);
    assert_eq!(project.query("SELECT v FROM t ORDER BY v"), "A\nD");
    assert_eq!(traces(&[&project], &["MARK", "mark[^e]", "nothing\\?"]), [""; 0]);
}

#[test]
fn no_bad_input_shows_a_plain_value() {
    let inputs = [
        ("t.csv", "id,email,n\n1,MARK,1\n1,MARK2,1\n"),
        ("t.csv", "id,email,n\n1,MARK,1,surplus\n2,b,1\n"),
        ("t.csv", "id,email,n\n1,MARK\n2,b,1\n"),
        ("t.csv", "id,email,n\n,MARK,1\n2,b,1\n"),
        ("t.csv", "id,email,n\n1,MARK,text\n2,b,1\n"),
        ("t.csv", "id,email,n\n1,a,MARK,1\n2,b,1\n"),
        ("t.csv", "id,email,n\n1,\"MARK,1\n2,b,1\n"),
        ("t.csv", "id,mail,n\n1,MARK,1\n2,MARK2,1\n"),
        ("t.csv", "1,MARK,1\n2,MARK2,1\n"),
        (
            "t.jsonl",
            "{\"id\": 1, \"email\": \"MARK\", \"n\": \"text\"}\n{\"id\": 2, \"email\": \"MARK2\n{\"id\": 3, \"email\": [\"MARK\"]}\n",
        ),
    ];
    let project = Project::new();
    project
        .write("annals.toml", format!("{HEAD}[tables.t]\nkey = ['id']\nhash = ['email']\ntypes = {{ n = 'integer' }}"));
    load_days(&project, "", 1, &["id,email,n 1,MARK0,1 2,b,1"]);
    for (day, (file, text)) in (2..).zip(inputs) {
        for policy in ["fail", "quarantine"] {
            assert_silent(
                &project
                    .write(file, text)
                    .run(&format!("load t {file} --as-of 2024-01-{day:02} --on-bad-row {policy} -vv")),
            );
        }
    }
    assert!(project.csv("rejects").lines().count() > 5);
    project.ok("report");
    assert_eq!(traces(&[&project], &["MARK"]), [""; 0]);
}

#[test]
fn hashing_a_stored_column_erases_its_plain_past_and_is_for_good() {
    let project = Project::new();
    let configure =
        |text: &str| project.write("annals.toml", format!("{text}\nkey = ['id']\non_bad_row = 'quarantine'"));
    load_days(configure("publish = 'out'\n[tables.t]"), "", 1, &["id,v 1,MARK1 2,MARK2,bad", "id,v 1,MARK3"]);
    configure("[tables.t]\nhash = ['v']").run("load t t.csv --as-of 2024-01-03").expect(2, "hash_key");
    load_days(configure(&format!("{HEAD}[tables.t]\nhash = ['v']")), "", 3, &["id,v 1,MARK3"]);
    assert_eq!(project.query("SELECT count(*), count(DISTINCT v) FROM t"), "2,2");
    assert_eq!(traces(&[&project], &["MARK"]), [""; 0]);

    configure("hash_key = 'other'\n[tables.t]\nhash = ['v']")
        .run("load t t.csv --as-of 2024-01-04")
        .expect(2, "hash_key");
    configure(&format!("{HEAD}[tables.t]")).run("load t t.csv --as-of 2024-01-04").expect(2, "hash");
    assert_eq!(traces(&[&project], &["MARK"]), [""; 0]);
}

#[test]
fn a_databases_column_or_key_is_hashed_in_each_mode() {
    let modes = ["'snapshot'", "'timestamp'\nupdated = 'at'", "'flag'\nflag = 'dirty'", "'trigger'", "'log'"];
    for (mode, hashed) in modes.into_iter().flat_map(|mode| [(mode, "'v'"), (mode, "'v', 'id'")]) {
        for source in Source::all().filter(|source| mode != "'log'" || source.kind != Kind::Sqlite).take(2) {
            source.execute(
                "CREATE TABLE t (id VARCHAR(20) PRIMARY KEY, v VARCHAR(20), at TIMESTAMP DEFAULT NOW, dirty INTEGER DEFAULT 1);
                 INSERT INTO t (id, v) VALUES ('KEY1', 'MARK1'), ('KEY2', 'MARK2'), ('KEY3', 'MARK3')",
            );
            source.configure(&format!("[tables.t]\ncapture = {mode}\nhash = [{hashed}]"));
            source.reconfigure("[sources.db]", &format!("{HEAD}[sources.db]"));
            if ["'trigger'", "'log'"].contains(&mode) {
                source.ok("capture install");
            }
            assert_silent(&source.ok("run -vv"));
            source.execute(
                "UPDATE t SET v = 'MARK4', at = NOW, dirty = 1 WHERE id = 'KEY1'; DELETE FROM t WHERE id = 'KEY2'",
            );
            for line in ["run -vv", "run -vv", "check --source"] {
                assert_silent(&source.ok(line));
            }
            let found = source
                .query("SELECT count(DISTINCT id), count(DISTINCT v), count(*), count(*) FILTER (is_current) FROM t");
            assert_eq!(found, "3,4,4,2", "{mode} {hashed} {}", source.url);
            let markers = if hashed.contains("id") { &["MARK", "KEY[123]", "KEY1"][..] } else { &["MARK"] };
            assert_eq!(traces(&[&source], markers), [""; 0], "{mode} {hashed} {}", source.url);
        }
    }
}
