//! The nightly job over a SQLite source.

use serde_json::{Value, json};

use crate::project::Project;

const CONFIG: &str = r#"
[sources.shop]
url = "sqlite://source.db"

[tables.t_color]
capture = "timestamp"
updated = "last_update"
created = "create_date"
"#;

fn colors() -> Project {
    let project = Project::new();
    project.write("annals.toml", CONFIG).sqlite(
        "CREATE TABLE t_color (id INTEGER PRIMARY KEY, color TEXT, create_date TIMESTAMP DEFAULT CURRENT_TIMESTAMP,
                               last_update TIMESTAMP DEFAULT CURRENT_TIMESTAMP);
         INSERT INTO t_color (color) VALUES ('Black'), ('Green'), ('Red'), ('Blue')",
    );
    project
}

/// Inserted, updated and deleted.
pub(crate) fn counts(report: &Value) -> Value {
    let run = &report["runs"][0];
    json!([run["inserted"], run["updated"], run["deleted"]])
}

pub(crate) fn flagged(project: &Project, table: &str) -> Vec<String> {
    let changes = project.csv(&format!("changes {table}"));
    changes.lines().map(|line| line.split(',').take(3).collect::<Vec<_>>().join(",")).collect()
}

#[test]
fn walk_through() {
    // The second spelling keeps the first night's stamp, as a change within the same second does.
    for stamp in ["CURRENT_TIMESTAMP", "(SELECT max(last_update) FROM t_color)"] {
        let project = colors();
        assert_eq!(counts(&project.json("run")), json!([4, 0, 0]));
        project.sqlite(&format!(
            "DELETE FROM t_color WHERE id = 3;
             UPDATE t_color SET color = 'Grey', last_update = {stamp} WHERE id = 1;
             INSERT INTO t_color VALUES (5, 'Yellow', {stamp}, {stamp})"
        ));
        assert_eq!(counts(&project.json("run")), json!([1, 1, 1]));
        assert_eq!(
            flagged(&project, "t_color"),
            ["change,id,color", "changed,1,Grey", "deleted,3,Red", "new,5,Yellow"]
        );

        let history = project.query("FROM t_color ORDER BY ALL");
        assert_eq!(counts(&project.json("run")), json!([0, 0, 0]));
        assert_eq!(project.query("FROM t_color ORDER BY ALL"), history);

        let last_load = project.json("status")[0]["last_load"].clone();
        project.sqlite("ALTER TABLE t_color RENAME TO elsewhere");
        project.run("run").expect(1, "t_color: the source has no table");
        let status = &project.json("status")[0];
        assert!(last_load.is_string());
        assert_eq!((&status["last_load"], &status["last_status"]), (&last_load, &json!("failed")));
        project.ok("check");
    }
}

#[test]
fn a_full_run_repairs_a_change_that_left_its_stamp_alone() {
    let project = colors();
    project.sqlite("UPDATE t_color SET create_date = '2020-01-01', last_update = '2020-01-01'").ok("run");
    project.sqlite("UPDATE t_color SET color = 'Teal' WHERE id = 2");
    assert_eq!(project.json("run")["runs"][0]["read"], 0);
    assert_eq!(counts(&project.json("run --full")), json!([0, 1, 0]));
}

#[test]
fn a_refused_key_scan_leaves_the_position_and_an_undo_forgets_it() {
    let project = colors();
    project.sqlite("UPDATE t_color SET create_date = '2020-01-01', last_update = '2020-01-01'").ok("run");
    let position = project.query("FROM _annals.positions");
    project.sqlite("CREATE TABLE kept AS SELECT * FROM t_color; DELETE FROM t_color");
    project.run("run").expect(3, "--allow-mass-delete");
    assert_eq!(project.query("FROM _annals.positions"), position);
    assert_eq!(counts(&project.json("run --allow-mass-delete")), json!([0, 0, 4]));
    project.sqlite("INSERT INTO t_color SELECT * FROM kept").ok("undo 3 --yes");
    let report = project.json("run");
    assert_eq!((&report["runs"][0]["read"], counts(&report)), (&json!(4), json!([0, 0, 0])));
}

#[test]
fn one_failing_table_does_not_stop_the_others() {
    let project = colors();
    project.write("annals.toml", format!("{CONFIG}\n[tables.absent]\n"));
    project.run("run").expect(1, "absent: the source has no table");
    assert_eq!(project.query("SELECT count(*) FROM t_color"), "4");
}

#[test]
fn every_strategy_works_with_every_capture_mode() {
    let project = colors();
    let strategies = ["overwrite", "new-row", "new-column", "change-table", "history-table"];
    let mut config = "[sources.shop]\nurl = 'sqlite://source.db'\n".to_owned();
    let captures = [("snapshot", "ignore = ['last_update']"), ("timestamp", "updated = 'last_update'")];
    for (strategy, (capture, more)) in itertools::iproduct!(strategies, captures) {
        config += &format!(
            "[tables.{capture}-{strategy}]\nfrom = 't_color'\nstrategy = '{strategy}'\ncapture = '{capture}'\n{more}\n"
        );
    }
    project.write("annals.toml", config).ok("run");
    project.sqlite("DELETE FROM t_color WHERE id > 2; UPDATE t_color SET color = 'Grey', last_update = CURRENT_TIMESTAMP WHERE id = 1").ok("run");
    for (capture, _) in captures {
        let read = |columns: &str, view: &str| {
            project.query(&format!("SELECT {columns} FROM \"{capture}-{view}\" ORDER BY ALL"))
        };
        let all_versions = "1,Black\n1,Grey\n2,Green\n3,Red\n4,Blue";
        assert_eq!(read("id, color", "overwrite"), "1,Grey\n2,Green");
        assert_eq!(read("id, color", "new-row"), all_versions);
        assert_eq!(read("id, color, color_previous", "new-column"), "1,Grey,Black\n2,Green,");
        assert_eq!(read("id, color", "change-table"), "1,Black\n2,Green\n3,Red\n4,Blue");
        let changes = "1,changed,color,Black,Grey\n1,new,,,\n2,new,,,\n3,deleted,,,\n3,new,,,\n4,deleted,,,\n4,new,,,";
        assert_eq!(read("* EXCLUDE (changed_at)", "change-table_changes"), changes);
        assert_eq!(read("id, color", "history-table"), "1,Grey\n2,Green");
        assert_eq!(read("id, color", "history-table_history"), all_versions);
    }
}
