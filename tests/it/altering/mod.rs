//! `alter` and `drop`, as a user meets them. The model test compares the history that `alter` leaves.

mod recipes;
mod renames;

use serde_json::json;

use crate::erasing::search::traces;
use crate::lake::{FORMATS, Readers, local_sink};
use crate::logs::stories;
use crate::project::{Project, counts, listed};

/// Loads one snapshot a day. A space stands for a line's end.
pub(crate) fn load_days(project: &Project, flags: &str, first_day: usize, days: &[&str]) {
    for (day, rows) in (first_day..).zip(days) {
        project
            .write("t.csv", rows.replace(' ', "\n") + "\n")
            .ok(&format!("load t t.csv --as-of 2024-01-{day:02} {flags}"));
    }
}

fn loaded(config: &str) -> Project {
    let project = Project::new();
    load_days(project.write("annals.toml", config), "--key id", 1, &["id,v,w 1,A,p 2,X,p", "id,v,w 1,B,p 2,X,p"]);
    project
}

fn ids(project: &Project, view: &str) -> String {
    project.query(&format!("SELECT version_id, valid_from, valid_to FROM {view} ORDER BY ALL"))
}

#[test]
fn several_changes_are_one_run_and_keep_the_version_ids() {
    let project = loaded("");
    let (before, alter) =
        (ids(&project, "t"), "alter t --rename-to u --rename-column w=kind --key kind,id --strategy type4");
    project.run(alter).expect(2, "--yes");
    project.ok(&format!("{alter} --dry-run"));
    assert_eq!(project.run(&format!("ANNALS_FAILPOINT=before-commit {alter} --yes")).code, None);
    project.run(&format!("{alter} --drop-column nothing --yes")).expect(2, "no column \"nothing\"");
    assert_eq!((ids(&project, "t"), project.query("SELECT count(*) FROM _annals.runs")), (before.clone(), "2".into()));

    assert_eq!(counts(&project.json(&format!("{alter} --yes"))), json!([0, 0, 0]));
    assert_eq!(ids(&project, "u_history"), before);
    assert_eq!(project.query("FROM u_as_of('2024-01-01') ORDER BY id"), "1,A,p\n2,X,p");
    assert_eq!(project.query("SELECT DISTINCT table_name FROM _annals.runs"), "u");
    project.run("sql 'FROM t'").expect(2, "does not exist");
    project.ok("undo 2 --yes");
    assert_eq!(stories(&project, "u_history"), "1:A 2:X");
    project.ok("check");
}

#[test]
fn a_key_under_which_versions_would_collide_is_refused_with_examples() {
    let project = loaded("");
    let example = "w=p would be both (id=1) and (id=2) at 2024-01-01";
    project.run("alter t --key w --yes").expect(3, example);
    project.run("alter t --key w --dry-run").expect(3, example);
    project.run("alter t --key id,shop --yes").expect(2, "--fill shop=1");
    project.run("load t t.csv --key v --as-of 2024-01-03").expect(2, "annals alter t --key v");
    assert_eq!(stories(&project, "t"), "1:AB 2:X");
}

#[test]
fn a_strategy_without_a_past_says_what_it_loses() {
    let project = loaded("");
    project.run("alter t --strategy overwrite --dry-run").expect(0, "loses 1 ended version for good");
    project.ok("alter t --strategy overwrite --yes");
    project.run("alter t --strategy new-row --yes").expect(0, "its history starts at 2024-01-02");
    load_days(&project, "", 3, &["id,v,w 1,C,p 2,X,p"]);
    assert_eq!(stories(&project, "t"), "1:BC 2:X");
    project.run("show t --as-of 2024-01-01").expect(2, "pruned up to");
    project.ok("check");
}

#[test]
fn a_forgotten_key_stays_out_under_a_new_key_and_after_a_drop() {
    let project = loaded("");
    project.ok("forget t 2 --yes");
    project.ok("alter t --rename-column id=number --key v --yes");
    load_days(&project, "", 3, &["id,v,w 1,B,p 2,Y,p"]);
    assert_eq!(project.query("SELECT DISTINCT number FROM t"), "1");
    project.ok("drop t --yes");
    load_days(&project, "--key number", 4, &["number,v 1,B 2,Y"]);
    assert_eq!(project.query("SELECT number FROM t"), "1");
}

#[test]
fn drop_erases_a_table_and_frees_its_name() {
    let project = Project::new();
    project.write("annals.toml", "publish = 'out'");
    load_days(&project, "--key id --on-bad-row quarantine", 1, &["id,v 1,MARK1 2,MARK2,bad", "id,v 1,MARK3"]);
    project.write("u.csv", "id\n1\n").ok("load u u.csv --key id --as-of 2024-01-01");
    project.run("drop t").expect(2, "--yes");
    project.run("drop tt --yes").expect(2, "did you mean t?");
    let report = &project.json("drop t --dry-run")["runs"][0];
    assert_eq!([&report["read"], &report["deleted"], &report["rejected"]], [1, 2, 1]);
    assert!(!traces(&[&project], &["MARK"]).is_empty());

    project.ok("drop t --yes");
    assert_eq!(traces(&[&project], &["MARK"]), [""; 0]);
    assert_eq!(project.json("status").as_array().unwrap().len(), 1);
    project.ok("status --max-age 1h");
    project.run("undo 1 --yes").expect(2, "dropped");
    load_days(&project, "--key v --strategy overwrite", 1, &["v,id A,1"]);
    assert_eq!(project.query("FROM t"), "A,1");
    project.ok("check");
}

#[test]
fn the_published_folder_follows_a_new_name_and_strategy() {
    let project = loaded("publish = 'out'");
    let names = || {
        listed(&project.path("out"))
            .iter()
            .filter(|path| path.is_dir())
            .map(|path| path.file_name().unwrap().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with(['.', '_']))
            .collect::<Vec<_>>()
    };
    project.ok("alter t --rename-to u --rename-column v=value --strategy history-table --yes");
    assert_eq!(names(), ["u", "u_history"]);
    assert_eq!(project.query("SELECT value FROM 'out/u_history/**/*.parquet' ORDER BY ALL"), "A\nB\nX");
    project.ok("alter u --strategy overwrite --yes");
    assert_eq!(names(), ["u"]);
}

#[test]
fn a_lake_follows_a_new_name_key_and_column() {
    let Some(readers) = Readers::start() else { return };
    for format in FORMATS {
        let project = loaded(&format!("[tables.t]\n{}", local_sink(format)));
        let current = |table: &str| readers.call(json!(["current", format, project.path(format).join(table)]));
        project.ok("alter t --rename-column v=old --rename-column w=v --key v,id --yes");
        assert_eq!(current("t"), "1p 2p");
        project.ok("alter t --rename-to u --yes");
        assert_eq!(current("u"), "1p 2p");
        assert!(!project.path(format).join("t").exists());
    }
}

#[cfg(feature = "kafka")]
#[test]
fn a_topic_gets_a_delete_under_the_old_key_and_each_row_under_the_new() {
    let kafka = crate::events::cluster::Kafka::start();
    let sink = format!("[sinks.bus]\nurl = 'kafka://{}'", kafka.cluster.bootstrap_servers());
    let project = loaded(&format!("[tables.t]\nsink = 'bus'\ntopic = 'out'\n{sink}"));
    project.ok("alter t --key id,w --yes");
    let sent = kafka.sent();
    let sent = sent.split(' ').filter(|message| !message.starts_with('~')).collect::<Vec<_>>();
    assert_eq!(sent, ["+I1A", "+I2X", "+U1B", "-D1B", "-D2X", "+I2X", "+I1B"]);
}
