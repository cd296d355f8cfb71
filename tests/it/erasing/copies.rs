//! The files that are made from the warehouse: what they hold, who may read them, and what a kill leaves of them.

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use super::search::{files_under, traces};
use crate::project::{Outcome, Project, listed};

fn small() -> Project {
    let project = Project::new();
    project.write("t.csv", "id,v\n1,a\n2,b\n").ok("load t t.csv --key id --as-of 2024-01-01");
    project
}

#[test]
fn the_next_command_clears_what_a_killed_one_has_left() {
    let (project, elsewhere) = (small(), Project::new());
    project.write(".annals-mine/notes", "").write(".annals-a1B2c3/fresh", "as format 1 left it");
    project.query("COPY (FROM t_current) TO 't.csv.gz'");
    assert!(project.path(".annals-mine/notes").exists() && !project.path(".annals-a1B2c3").exists());
    let run = |line: &str| {
        let mut command = project.command(&line.replace('~', &elsewhere.path("").to_string_lossy()));
        Outcome::of(command.env("TMPDIR", elsewhere.path("")).stdin(File::open(project.path("t.csv")).unwrap()))
    };
    fs::create_dir(elsewhere.path("far")).unwrap();
    let state = || [project.path(""), elsewhere.path(""), elsewhere.path("far")].map(|folder| listed(&folder));
    let before = state();
    for line in [
        "written-aside backup copy.duckdb",
        "written-aside backup ~/far/copy.duckdb",
        "written-aside show t --to-file ~/far/t.xlsx",
        "written-aside report ~/far/t.html",
        "staged load t - --as-of 2024-01-02",
        "staged load t t.csv.gz --as-of 2024-01-02",
        "staged diff t.csv t.csv.gz --key id",
    ] {
        assert!(run(&format!("ANNALS_FAILPOINT={line}")).code.is_none() && state() != before, "{line}");
        run("status").expect(0, "");
        assert_eq!(state(), before, "{line}");
    }

    // What a command is still at work on stays.
    let mut held = project.command("ANNALS_FAILPOINT=written-aside:wait backup copy.duckdb");
    let mut held = held.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(held.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    project.ok("status");
    assert!(held.wait().unwrap().success());
    project.ok("check --warehouse copy.duckdb");
}

#[test]
fn no_file_is_more_readable_than_the_warehouse() {
    for mode in [0o600, 0o640] {
        let project = small();
        project.write("annals.toml", "publish = 'out'").ok("load t t.csv --as-of 2024-01-02");
        let warehouse = project.path("warehouse.duckdb");
        fs::set_permissions(&warehouse, Permissions::from_mode(mode)).unwrap();
        // Only root can give it away.
        let _ = std::os::unix::fs::chown(&warehouse, Some(4711), Some(4712));
        let owners = |path: &std::path::Path| path.metadata().map(|found| (found.uid(), found.gid())).unwrap();
        let before = owners(&warehouse);
        fs::remove_file(project.path("warehouse.duckdb.published")).unwrap();
        for line in [
            "backup made/copy.duckdb",
            "show t --to-file made/t.parquet",
            "report made/t.html",
            "publish made/out",
            "publish",
        ] {
            project.ok(line);
        }
        let kept_private = || {
            let made = files_under(&project.path("")).into_iter().filter(|path| path.metadata().unwrap().len() > 0);
            for path in made.filter(|path| !path.ends_with("t.csv") && !path.ends_with("annals.toml")) {
                let found = path.metadata().unwrap();
                let mode = if path.ends_with("history.duckdb") { mode & 0o444 } else { mode };
                assert!(
                    found.mode() & 0o777 == mode && (mode & 0o040 == 0 || found.gid() == before.1),
                    "{path:?}: {:o}",
                    found.mode()
                );
            }
        };
        kept_private();
        for line in ["forget t 1 --yes", "restore made/copy.duckdb --yes"] {
            project.ok(line);
            kept_private();
            assert_eq!(owners(&warehouse), before);
        }
        project.run("ANNALS_FAILPOINT=after-commit load t t.csv --as-of 2024-01-03");
        assert_eq!(project.path("warehouse.duckdb.wal").metadata().unwrap().mode() & 0o777, mode);
        kept_private();
    }
}

#[test]
fn only_what_a_view_shows_is_published() {
    for flags in ["--overwrite v", "--punch-through v", "--strategy overwrite", "--overwrite v --strategy change-table"]
    {
        let project = Project::new();
        project
            .write("2024-01-01.csv", "id,v,w\n1,Hidden1,a\n2,Hidden2,a\n")
            .write("2024-01-02.csv", "id,v,w\n1,x,a\n2,y,a\n");
        if flags.contains("punch") || flags.ends_with("overwrite") {
            project.write("2024-01-02.csv", "id,v,w\n1,x,a\n2,y,b\n");
        }
        project.ok(&format!("load t 2024-01-01.csv 2024-01-02.csv --key id {flags}"));
        project.write("bad.csv", "id,v,w\nHidden3,a,a\n").run("load t bad.csv --types id=bigint").expect(3, "Hidden3");
        project.ok("publish");
        assert!(traces(&[&project], &["Hidden"]).iter().all(|place| place.contains("warehouse")), "{flags}");
    }
}
