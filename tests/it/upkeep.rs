//! What a data engineer looks at from day to day: `status`, `rejects`, the metrics and `[defaults]`.

use serde_json::{Value, json};

use crate::altering::load_days;
use crate::database::Source;
use crate::logs::stories;
use crate::project::Project;

const TABLES: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT, secret TEXT); INSERT INTO t VALUES (1, 'A', 's');
                      CREATE TABLE u (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO u VALUES (1, 'A')";

#[test]
fn the_alarm_counts_the_tables_that_are_still_loaded_and_a_refused_run() {
    let source = Source::sqlite();
    source.execute(TABLES).configure("[tables.t]\n[tables.u]").ok("run");
    let age = "UPDATE _annals.runs SET finished_at = '2020-01-01' WHERE table_name = 'u'";
    duckdb::Connection::open(source.path("warehouse.duckdb")).unwrap().execute_batch(age).unwrap();
    source.run("status --max-age 1h").expect(3, "u was last loaded at 2020-01-01");
    source.configure("[tables.t]").ok("status --max-age 1h");
    source.run("status u --max-age 1h").expect(3, "u was last loaded");

    source.execute("DELETE FROM t").run("run").expect(3, "--allow-mass-delete");
    source.run("status --max-age 1h").expect(3, "the last run of t was refused");
    source.ok("run --allow-mass-delete");
    source.ok("status --max-age 1h");
}

#[test]
fn status_shows_the_columns_that_apply_and_a_program_gets_all() {
    let project = Project::new();
    load_days(&project, "--key id", 1, &["id,v 1,A", "id,v 1,B"]);
    let table = project.ok("status").stdout;
    assert!(table.contains("versions") && !table.contains("lag") && !table.contains("held_by"), "{table}");
    assert_eq!(project.json("status")[0].get("lag_seconds"), Some(&Value::Null));

    for (command, status) in [("undo 2", "undone"), ("forget t 1", "forgotten"), ("drop t", "dropped")] {
        let said = project.ok(&format!("{command} --yes")).stdout;
        assert!(said.contains(status) && !said.contains("loaded"), "{said}");
        assert_eq!(project.query("SELECT arg_max(status, run) FROM _annals.runs"), "loaded");
    }
}

#[test]
fn the_metrics_are_in_prometheuss_format() {
    let project = Project::new();
    load_days(
        project.write("annals.toml", "[tables.'a \"b\\']\nkey = ['id']"),
        "--key id",
        1,
        &["id,v 1,A", "id,v 1,B"],
    );
    let metrics = project.ok("status --output prometheus").stdout;
    for line in [
        "# TYPE annals_table_rows gauge",
        "annals_table_versions{table=\"t\"} 2",
        "annals_table_as_of_timestamp_seconds{table=\"t\"} 1704153600",
        "annals_table_last_run_success{table=\"t\"} 1",
        r#"annals_table_last_run_success{table="a \"b\\"} 0"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "{line} in {metrics}");
    }
    assert!(!metrics.contains("lag"));
    project.run("runs --output prometheus").expect(2, "status");
}

#[test]
fn a_reject_is_resolved_by_the_run_that_loads_its_row() {
    let project = Project::new();
    let resolved_by = || {
        project
            .json("rejects t")
            .as_array()
            .unwrap()
            .iter()
            .map(|reject| reject["resolved_by"].clone())
            .collect::<Value>()
    };
    let flags = "--key id --on-bad-row quarantine --types n=integer";
    load_days(&project, flags, 1, &["id,n 1,1 2,two 3,3,3 ,4"]);
    assert_eq!(resolved_by(), json!([null, null, null]));
    load_days(&project, flags, 2, &["id,n 1,1 2,2 3,3,3 4,4"]);
    assert_eq!(resolved_by(), json!([2, null, 2, null]));
    project.write("fix.csv", "id,n,at\n3,3,2024-01-03\n").ok("load t fix.csv --delta --time at");
    assert_eq!(resolved_by(), json!([2, 3, 2, 3]));
    assert_eq!(project.json("rejects --unresolved"), json!([]));
    project.ok("undo 3 --yes");
    assert_eq!(project.json("rejects --unresolved").as_array().unwrap().len(), 2);
}

#[test]
fn a_default_holds_for_each_table_that_does_not_set_it() {
    let source = Source::sqlite();
    let defaults =
        "[defaults]\nstrategy = 'history-table'\nignore = ['secret', 'sekret']\nnormalize = { v = 'lower' }\n";
    let tables =
        "[tables.t]\n[tables.u]\nstrategy = 'overwrite'\n[tables.all]\nfrom = 't'\nignore = []\nnormalize = {}";
    source.execute(TABLES).configure(&format!("{defaults}{tables}"));
    source.run("run").expect(0, "names the column \"sekret\", and no table has one");
    assert_eq!(["t", "u", "\"all\""].map(|table| source.query(&format!("FROM {table}"))), ["1,a", "1,a", "1,A,s"]);
    assert_eq!(
        source.query("SELECT strategy FROM _annals.tables ORDER BY table_name"),
        "history-table\nhistory-table\noverwrite"
    );
}

#[test]
fn normalize_redraws_the_past_and_a_mistake_in_it_costs_nothing() {
    let project = Project::new();
    let normalize =
        |steps: &str| project.write("annals.toml", format!("[tables.t]\nkey = ['id']\nnormalize = {{ {steps} }}"));
    load_days(normalize(""), "", 1, &["id,v 1,A", "id,v 1,a"]);
    load_days(normalize("v = 'lower'"), "", 3, &["id,v 1,A", "id,v 1,B"]);
    assert_eq!(stories(&project, "t"), "1:ab");
    normalize("w = 'trim'").run("load t t.csv --as-of 2024-01-05").expect(2, "\"w\"");
    load_days(normalize(""), "", 5, &["id,v 1,B"]);
    assert!(stories(&project, "t").starts_with("1:Aa") && stories(&project, "t").ends_with('B'));
    project.ok("check");
}

#[test]
fn only_the_listed_columns_are_read_and_equal_rows_are_counted() {
    for source in Source::all() {
        source.execute("CREATE TABLE t (a INTEGER, b TEXT, c TEXT); INSERT INTO t VALUES (1, NULL, 'x'), (1, NULL, 'y'), (NULL, NULL, 'z')");
        source.configure("[tables.t]").run("run").expect(2, "keyless");
        source.configure("[tables.t]\nkeyless = true\ncolumns = ['a', 'b']").ok("run");
        assert_eq!(source.csv("show t"), "a,b\n1,\n1,\n,\n");
        source.execute("ALTER TABLE t ADD d TEXT; DELETE FROM t WHERE c = 'x'");
        assert_eq!(source.ok("run").stderr, "");
        assert_eq!(source.flagged("t"), ["change,a,b", "deleted,1,"]);
        source.ok("check --source");
    }
}
