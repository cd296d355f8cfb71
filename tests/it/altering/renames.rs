//! A rename or a new key at the source, which the config learns of too late.

use super::load_days;
use crate::database::{Kind, Source};
use crate::logs::stories;
use crate::project::Project;

const TABLE: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20)); INSERT INTO t VALUES (1, 'A'), (2, 'X')";

#[test]
fn a_rename_that_is_set_a_run_too_late_redraws_the_past() {
    let project = Project::new();
    load_days(&project, "--key id", 1, &["id,v 1,A 2,X", "id,value 1,A 2,Y"]);
    load_days(&project, "--rename value=v", 3, &["id,value 1,A 2,Y"]);
    assert_eq!((stories(&project, "t"), project.csv("show t")), ("1:A 2:XY".into(), "id,v\n1,A\n2,Y\n".into()));
    project.ok("undo 2 --yes");
    assert_eq!(project.query("SELECT day(valid_from) FROM t WHERE v = 'Y'"), "3");
    project.ok("check");
}

#[test]
fn it_does_so_in_each_mode_though_no_row_has_changed() {
    for mode in ["'snapshot'", "'sequence'\nsequence = 'id'", "'trigger'", "'log'"] {
        for source in Source::all().filter(|source| mode != "'log'" || source.kind != Kind::Sqlite) {
            let run = |more: &str| {
                source.configure(&format!("[tables.t]\ncapture = {mode}\n{more}"));
                if ["'trigger'", "'log'"].contains(&mode) {
                    source.ok("capture install");
                }
                source.ok("run");
            };
            source.execute(TABLE);
            run("");
            source.execute("ALTER TABLE t RENAME COLUMN v TO value");
            run("");
            run("rename = { value = 'v' }");
            assert_eq!(stories(&source, "t"), "1:A 2:X", "{mode} {}", source.url);
        }
    }
}

#[test]
fn a_log_that_has_a_column_under_both_names_gives_every_state() {
    for source in Source::on_servers() {
        source.execute(TABLE).configure("[tables.t]\ncapture = 'log'").ok("capture install");
        source.ok("run");
        source.execute("UPDATE t SET v = 'B' WHERE id = 1");
        source.execute("ALTER TABLE t RENAME COLUMN v TO value").execute("UPDATE t SET value = 'C' WHERE id = 1");
        source.configure("[tables.t]\ncapture = 'log'\nrename = { value = 'v' }").ok("run");
        assert_eq!(stories(&source, "t"), "1:ABC 2:X", "{}", source.url);
    }
}

#[test]
fn a_key_that_has_grown_is_named_and_latest_by_is_not_offered() {
    for (mode, key) in
        [("snapshot", "key = ['id']"), ("snapshot", ""), ("trigger", "key = ['id']"), ("log", "key = ['id']")]
    {
        for source in Source::all().filter(|source| mode == "snapshot" || source.kind != Kind::Sqlite) {
            let configure = |key: &str| {
                source.configure(&format!("[tables.t]\ncapture = '{mode}'\n{key}"));
                if mode != "snapshot" {
                    source.ok("capture install");
                }
                source.ok("run");
            };
            source.execute(TABLE);
            configure(key);
            source.execute(match source.kind {
                Kind::Sqlite => "ALTER TABLE t RENAME TO old; CREATE TABLE t (id INTEGER, v TEXT, tenant INTEGER, PRIMARY KEY (tenant, id));
                                 INSERT INTO t SELECT *, 1 FROM old",
                Kind::Postgres => "ALTER TABLE t ADD tenant INTEGER DEFAULT 1, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tenant, id)",
                _ => "ALTER TABLE t ADD tenant INTEGER NOT NULL DEFAULT 1, DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, id)",
            });
            let refused = source.execute("INSERT INTO t VALUES (1, 'Z', 2)").run("run");
            assert!(refused.code != Some(0) && !refused.stderr.contains("latest_by"), "{mode}: {refused:?}");
            assert!(refused.stderr.contains("annals alter t --key 'tenant,id'"), "{mode}: {refused:?}");
            source.ok("alter t --key tenant,id --fill tenant=1 --yes");
            configure("key = ['tenant', 'id']");
            assert_eq!(
                source.query("SELECT tenant, id, v, is_current FROM t ORDER BY ALL"),
                "1,1,A,true\n1,2,X,true\n2,1,Z,true",
                "{mode}"
            );
        }
    }
}

#[test]
fn a_section_under_a_tables_former_name_starts_no_second_history() {
    let source = Source::sqlite();
    source.execute(TABLE).configure("[tables.t]").ok("run");
    source.run("alter t --rename-to u --yes").expect(0, "rename the section [tables.t] to [tables.u]");
    source.run("run").expect(2, "it is now called u");
    source.execute("UPDATE t SET v = 'B' WHERE id = 1").configure("[tables.u]\nfrom = 't'").ok("run");
    assert_eq!(stories(&source, "u"), "1:AB 2:X");
    source.ok("status --max-age 1h");
}
