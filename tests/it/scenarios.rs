//! Plays each folder of fixtures/scenarios, whose README describes the format, and of fixtures/files.

use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use itertools::Itertools;

use crate::database::Source;
use crate::project::{Project, in_repository, is_thorough, listed};

const SAMPLE: usize = 4;
const SQLITE: &str = "sqlite://source.db";
const HISTORY: &str = "SELECT * EXCLUDE (is_current, version_id) FROM t ORDER BY id, valid_from, COLUMNS(*)";

#[test]
fn scenarios_give_their_expected_history() {
    play_all("scenarios", None);
}

#[test]
fn exports_give_their_expected_history() {
    play_all("files", None);
}

/// With a section `[spark]`, only those that load files are played, and `any order` is the reverse one. So it is under
/// `make test`, which plays one folder in `SAMPLE`.
pub(crate) fn play_all(fixtures: &str, spark: Option<&str>) {
    let only = std::env::var("SCENARIO").unwrap_or_default();
    let folders = listed(&in_repository("fixtures").join(fixtures));
    let chosen = folders.iter().filter(|folder| folder.is_dir() && folder.to_string_lossy().contains(&only));
    let chosen =
        chosen.step_by(if is_thorough() || spark.is_some() || !only.is_empty() { 1 } else { SAMPLE }).collect_vec();
    assert!(!chosen.is_empty() || !only.is_empty());
    let failed = chosen.iter().filter(|folder| std::panic::catch_unwind(|| play(folder, spark)).is_err()).collect_vec();
    assert!(failed.is_empty(), "failed: {failed:#?}");
}

fn play(folder: &Path, spark: Option<&str>) {
    let read = |name: &str| fs::read_to_string(folder.join(name));
    let script = read("steps.txt").unwrap();
    let lines = script.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect_vec();
    let orders = match lines.split_first() {
        Some((&"any order", steps)) if spark.is_some() || !is_thorough() => vec![steps.iter().copied().rev().collect()],
        Some((&"any order", steps)) => steps.iter().copied().permutations(steps.len()).collect(),
        _ => vec![lines],
    };
    let mut config = read("annals.toml").unwrap_or_default();
    if let Some(spark) = spark {
        if config.contains(SQLITE) {
            return;
        }
        config = format!("{spark}{}", config.replace("[tables.t]", "[tables.t]\nengine = 'spark'"));
    }
    let pace = Duration::from_millis(if spark.is_some() { 900 } else { 7 });
    let sources = || Source::all().take(if config.contains(SQLITE) { usize::MAX } else { 1 });
    for (steps, project) in orders.iter().flat_map(|steps| sources().map(move |source| (steps, source))) {
        for file in glob::glob(&format!("{}/**/*", folder.display())).unwrap().flatten().filter(|it| it.is_file()) {
            project.write(file.strip_prefix(folder).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        }
        project.write("annals.toml", config.replace(SQLITE, &project.url));
        steps.iter().for_each(|step| perform(&project, step, pace));
        project.ok("check");
        let query = read("query.sql").unwrap_or_else(|_| HISTORY.into());
        let mut found = project.csv(&format!("sql {}", shlex::try_quote(&query).unwrap()));
        for row in project.query("SELECT as_of, run FROM _annals.runs WHERE as_of > now() - INTERVAL 1 HOUR").lines() {
            let (time, run) = row.split_once(',').unwrap();
            found = found.replace(time, &format!("run {run}"));
        }
        assert_eq!(
            found.replace(" 00:00:00+00", ""),
            read("expected.csv").unwrap(),
            "{} after {steps:?}",
            folder.display()
        );
    }
}

/// `pace` is how much later each kill comes than the one before.
fn perform(project: &Source, step: &str, pace: Duration) {
    let statements = |file: &str| fs::read_to_string(project.path(file)).unwrap();
    match step.split_once(' ').unwrap_or((step, "")) {
        ("source", file) => {
            project.execute(&statements(file));
        }
        ("together", commands) => thread::scope(|scope| {
            for command in commands.split(" & ") {
                scope.spawn(move || project.ok(command));
            }
        }),
        ("during", rest) => {
            let (file, command) = rest.split_once(' ').unwrap();
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    while !done.load(Relaxed) {
                        project.execute(&statements(file));
                    }
                });
                let outcome = project.run(command);
                done.store(true, Relaxed);
                outcome.expect(0, "");
            });
        }
        ("killed", command) => kill_ever_later(project, command, pace),
        _ => {
            let (command, outcome) = step.split_once(" => ").unwrap_or((step, "0"));
            let (code, said) = outcome.split_once(' ').unwrap_or((outcome, ""));
            project.run(command).expect(code.parse().unwrap(), said);
        }
    }
}

fn kill_ever_later(project: &Project, command: &str, pace: Duration) {
    for delay in (0..).map(|step| pace * step) {
        let mut child = project.command(command).stdout(Stdio::null()).spawn().unwrap();
        thread::sleep(delay);
        child.kill().unwrap();
        if let Some(code) = child.wait().unwrap().code() {
            return assert_eq!(code, 0);
        }
    }
}
