//! Whatever stops a command, running it again gives what it would have given.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::project::{Outcome, Project, setting, skips_long_tests};
use itertools::Itertools;
use rustix::process::{Pid, Signal, kill_process};

const RUN: &[&str] = &["staged", "compared", "recorded", "stored"];
const UNDO: &[&str] = &["marked-undone", "withdrawn"];
const COMMIT: &[&str] = &["before-commit", "after-commit"];
const PUBLISH: &[&str] = &["file-published", "generation-written", "manifest-written", "generation-switched"];

/// The commands, each with its own failpoints. They cover a night, a late file, a log, and an undo.
const COMMANDS: [(&str, &[&str]); 4] = [
    ("load t 2024-03-01.csv", RUN),
    ("load t 2024-01-15.csv", RUN),
    ("load t events.json --format maxwell", RUN),
    ("undo 2 --yes", UNDO),
];

/// Rows of which some differ, come and go from one `seed` to the next.
fn rows(count: u32, seed: u32) -> String {
    let row = |id: u32| format!("{id},{:x}\n", xxhash_rust::xxh3::xxh3_64(&(id + id % 3 * seed).to_le_bytes()));
    format!("id,v\n{}", (0..count).filter(|id| !(id + seed).is_multiple_of(7)).map(row).join(""))
}

fn prepared(count: u32) -> Project {
    let project = Project::new();
    project.write("annals.toml", "publish = 'published'");
    for (seed, day) in (0..).zip(["01-01", "01-15", "02-01", "03-01"]) {
        project.write(&format!("2024-{day}.csv"), rows(count, seed));
    }
    let event = |at: u32| {
        format!(
            "{{\"type\":\"update\",\"ts\":{},\"xid\":{at},\"data\":{{\"id\":{},\"v\":\"v{at}\"}}}}\n",
            1_720_000_000 + at,
            at % 5
        )
    };
    project.write("events.json", (0..20).map(event).join("")).ok("load t 2024-01-01.csv 2024-02-01.csv --key id");
    project
}

fn copy_of(project: &Project) -> Project {
    let copy = Project::new();
    Outcome::of(Command::new("cp").arg("-a").arg(project.path(".")).arg(copy.path(""))).expect(0, "");
    copy
}

/// A digest of the history and the runs in force, and one of the published copy.
fn state(project: &Project) -> (String, String) {
    let digest = |from| format!("(SELECT concat(count(*), '/', sum(hash(id, v, valid_from, valid_to))) FROM {from})");
    let runs = "(SELECT count(*) FROM _annals.runs WHERE status = 'loaded')";
    let both =
        project.query(&format!("SELECT {runs} || ':' || {}, {}", digest("t"), digest("'published/t/*/*.parquet'")));
    both.split_once(',').map(|(history, copy)| (history.into(), copy.into())).unwrap()
}

/// The command stopped somewhere. Each state must be the one before or the one after, and another try must end there.
#[track_caller]
fn recovers(project: &Project, command: &str, (before, after): &((String, String), (String, String)), why: &str) {
    let (history, copy) = state(project);
    assert!([&before.0, &after.0].contains(&&history) && [&before.1, &after.1].contains(&&copy), "{command}, {why}");
    let again = project.run(command);
    // A kill can come when all is done, and an undo is then a second one.
    if again.code != Some(0) {
        assert!(why.starts_with("killed") && (history, copy) == *after, "{command}, {why}: {again:?}");
    }
    assert_eq!(state(project), *after, "{command}, {why}");
}

fn outcome_of(base: &Project, command: &str) -> ((String, String), (String, String)) {
    let whole = copy_of(base);
    whole.ok(command);
    let states = (state(base), state(&whole));
    assert!(states.0.0 != states.1.0 && states.0.1 != states.1.1);
    states
}

#[test]
fn a_crash_at_each_step_is_mended_by_running_again() {
    let base = prepared(50);
    for (command, own) in COMMANDS.into_iter().take(if skips_long_tests() { 1 } else { COMMANDS.len() }) {
        let states = outcome_of(&base, command);
        for point in [own, COMMIT, PUBLISH].concat() {
            let project = copy_of(&base);
            let ended = project.command(&format!("ANNALS_FAILPOINT={point} {command}")).output().unwrap();
            assert_eq!(ended.status.signal(), Some(Signal::ABORT.as_raw()), "{command} never reached {point}");
            recovers(&project, command, &states, point);
        }
    }
    let project = Project::new();
    assert_eq!(project.write("t.csv", "id\n1\n").run("ANNALS_FAILPOINT=created load t t.csv --key id").code, None);
    project.ok("load t t.csv --key id");
}

/// A kill can stop a write after any page, and DuckDB rewrites its first block in place.
#[test]
fn so_is_a_write_that_a_kill_has_torn() {
    const FIRST_PAGE: std::ops::Range<usize> = 3 * 4096..4 * 4096;
    let (base, command) = (prepared(3000), COMMANDS[0].0);
    let (states, whole) = (outcome_of(&base, command), copy_of(&base));
    let bytes = |project: &Project| std::fs::read(project.path("warehouse.duckdb")).unwrap();
    whole.ok(command);
    assert!(!whole.path("warehouse.duckdb.journal").exists());

    assert_eq!(base.run(&format!("ANNALS_FAILPOINT=before-commit {command}")).code, None);
    let mut torn = bytes(&base);
    torn[FIRST_PAGE].copy_from_slice(&bytes(&whole)[FIRST_PAGE]);
    let without_journal = copy_of(base.write("warehouse.duckdb", torn));
    let journal = std::fs::read(base.path("warehouse.duckdb.journal")).unwrap();
    std::fs::remove_file(without_journal.path("warehouse.duckdb.journal")).unwrap();
    without_journal.run("check").expect(1, "checksum");
    recovers(&base, command, &states, "torn");
    base.ok("check");

    // A journal that outlives its checkpoint is not applied.
    assert_eq!(state(whole.write("warehouse.duckdb.journal", journal)), states.1);
    assert!(!whole.path("warehouse.duckdb.journal").exists());
}

/// `KILLS` sets their number.
#[test]
fn so_is_a_kill_at_any_moment() {
    if skips_long_tests() {
        return;
    }
    let (base, kills) = (prepared(3000), setting("KILLS", 200) as usize);
    for (command, _) in COMMANDS {
        let (states, timed) = (outcome_of(&base, command), copy_of(&base));
        let started = Instant::now();
        timed.ok(command);
        let (mut lasts, mut killed) = (started.elapsed(), 0);
        while killed < kills / COMMANDS.len() {
            let (project, pause) = (copy_of(&base), lasts.mul_f64(fastrand::f64()));
            let mut child = project.command(command).stdout(Stdio::null()).spawn().unwrap();
            std::thread::sleep(pause);
            match child.kill().and_then(|()| child.wait()).unwrap().success() {
                true => lasts = lasts.mul_f64(0.95),
                false => killed += 1,
            }
            recovers(&project, command, &states, &format!("killed after {pause:?}"));
        }
    }
}

/// A limit on the size of files makes writes fail as a full disk does, and needs no root.
#[test]
fn so_is_a_write_that_fails() {
    if skips_long_tests() {
        return;
    }
    let (base, command) = (prepared(60_000), COMMANDS[0].0);
    let (states, size) = (outcome_of(&base, command), base.path("warehouse.duckdb").metadata().unwrap().len() / 1024);
    let mut failures = 0;
    for kibibytes in [0, 300, size / 2, size, size + 300, size + 1000] {
        let project = copy_of(&base);
        let limited = format!("trap '' XFSZ; ulimit -f {kibibytes}; exec \"$0\" {command}");
        let outcome = Outcome::of(
            Command::new("bash").args(["-c", &limited, env!("CARGO_BIN_EXE_annals")]).current_dir(project.path("")),
        );
        if outcome.code != Some(0) {
            outcome.expect(1, "File too large");
            failures += 1;
        }
        recovers(&project, command, &states, &format!("with {kibibytes} KiB"));
    }
    assert!(failures >= 2);
}

/// Returns once the command waits at the failpoint, and what it says after that.
fn held(project: &Project, point: &str, command: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    // A shell's background job, as the tests may be, inherits an ignored SIGINT.
    let (words, mut command) = (command.split(' '), Command::new("env"));
    command.args(["--default-signal=INT", env!("CARGO_BIN_EXE_annals")]).args(words);
    command.env("ANNALS_FAILPOINT", format!("{point}:wait")).current_dir(project.path(""));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next(), Some(format!("waiting at {point}")));
    (child, said)
}

#[test]
fn so_are_ctrl_c_and_a_file_that_changes_while_it_is_read() {
    let (project, command) = (prepared(50), COMMANDS[0].0);
    let states = outcome_of(&project, command);
    let (mut child, _said) = held(&project, "stored", command);
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!(state(&project), states.0);

    project.write("2024-03-01.csv", rows(40, 3));
    let (mut child, mut said) = held(&project, "staged", command);
    project.write("2024-03-01.csv", rows(50, 3));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert!(said.any(|line| line.contains("changed while it was read")));
    recovers(&project, command, &states, "interrupted");
}

#[test]
fn runs_at_once_take_turns() {
    let (base, commands) = (prepared(500), [COMMANDS[0].0, COMMANDS[1].0, COMMANDS[0].0, COMMANDS[2].0]);
    let in_turn = copy_of(&base);
    commands.iter().for_each(|command| drop(in_turn.ok(command)));
    let children = commands.map(|command| base.command(command).stdout(Stdio::null()).spawn().unwrap());
    assert!(children.map(|mut child| child.wait().unwrap().success()).iter().all(|success| *success));
    assert_eq!(state(&base), state(&in_turn));
    base.ok("check");
}

/// The report of so many files overfills a pipe, so the command cannot end before its reader goes on.
#[test]
fn the_warehouse_is_whole_and_free_once_a_command_starts_to_report() {
    let project = Project::new();
    let name = format!("{}/{}.csv", vec!["x".repeat(200); 15].join("/"), "t");
    project.write(&name, "id\n1\n");
    let load = format!("load t {} --key id --output json", vec![name; 30].join(" "));
    let mut child = project.command(&load).stdout(Stdio::piped()).spawn().unwrap();
    let mut report = child.stdout.take().unwrap();
    report.read_exact(&mut [0]).unwrap();
    assert!(!project.path("warehouse.duckdb.wal").exists());
    assert_eq!(project.csv("sql 'SELECT count(*) AS runs FROM _annals.runs' --wait 0"), "runs\n30\n");
    assert!(child.try_wait().unwrap().is_none());
    std::io::copy(&mut report, &mut std::io::sink()).unwrap();
    assert!(child.wait().unwrap().success());
}
