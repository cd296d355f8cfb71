//! A throwaway project folder, driven through the built binary as a user would drive it.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Mutex;

use serde_json::Value;

use tempfile::TempDir;

use crate::hints::assert_hints_fit;

/// Before a command, this puts each change of a log in a page of its own on the disk, as if the input were huge.
pub(crate) const SPOOLED: &str = "ANNALS_SPOOL_BYTES=1";

pub(crate) struct Project(TempDir);

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn expect(self, code: i32, said: &str) -> Self {
        assert!(self.code == Some(code) && self.stderr.contains(said), "wanted exit {code} and {said:?}, got {self:?}");
        self
    }
}

impl Project {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// `line` is split as a shell would split it, and may start with NAME=value.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_annals"));
        let mut words = shlex::split(line).unwrap().into_iter().peekable();
        while let Some(setting) = words.next_if(|word| word.contains('=')) {
            command.envs(setting.split_once('='));
        }
        command.args(words).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str) -> Outcome {
        let mut command = self.command(line);
        let outcome = Outcome::of(&mut command);
        assert_hints_fit(&command, &outcome.stderr);
        outcome
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Outcome {
        self.run(line).expect(0, "")
    }

    #[track_caller]
    pub(crate) fn csv(&self, line: &str) -> String {
        self.ok(&format!("{line} --output csv --escape-formulas=false")).stdout
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --output json")).stdout).unwrap()
    }

    /// A query's rows as CSV, without the header.
    #[track_caller]
    pub(crate) fn query(&self, sql: &str) -> String {
        let text = self.csv(&format!("sql {}", shlex::try_quote(sql).unwrap()));
        text.split_once('\n').unwrap().1.trim_end().to_owned()
    }

    /// What a script prints, run in the project by the Python that has other readers. `None` if there is none.
    #[track_caller]
    pub(crate) fn python(&self, script: &str) -> Option<String> {
        Some(Outcome::of(stock_python()?.args(["-c", script]).current_dir(self.0.path())).expect(0, "").stdout)
    }

    /// The flag and the first two columns of each of the last run's changes.
    pub(crate) fn flagged(&self, table: &str) -> Vec<String> {
        let changes = self.csv(&format!("changes {table}"));
        changes.lines().map(|line| line.split(',').take(3).collect::<Vec<_>>().join(",")).collect()
    }
}

/// The first run's inserted, updated and deleted.
pub(crate) fn counts(report: &Value) -> Value {
    let run = &report["runs"][0];
    serde_json::json!([run["inserted"], run["updated"], run["deleted"]])
}

impl Drop for Project {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the project is kept in {}", self.0.path().display());
        }
    }
}

/// A Python with tests/requirements.txt.
pub(crate) fn stock_python() -> Option<Command> {
    let python = std::env::var_os("STOCK_PYTHON").map(Command::new);
    if python.is_none() {
        left_out("other readers, since STOCK_PYTHON is not set");
    }
    python
}

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The entries of a folder, by name.
pub(crate) fn listed(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Says that a test lacks what it needs, past the harness's capture. In CI that is a failure.
pub(crate) fn left_out(what: &str) {
    assert!(std::env::var_os("ANNALS_TEST_ALL").is_none() || what.contains("data set"), "cannot test {what}");
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap().insert(what.into()) {
        std::io::stderr().write_all(format!("left out: {what}\n").as_bytes()).unwrap();
    }
}

/// Whether the long loops run at their full size, as under `make test-all`.
pub(crate) fn is_thorough() -> bool {
    std::env::var_os("ANNALS_TEST_THOROUGH").is_some()
}

/// Whether a test that takes over five seconds is to return at once. If so, it says that.
pub(crate) fn skips_long_tests() -> bool {
    if !is_thorough() {
        left_out("the longest tests, which `make test-all` runs");
    }
    !is_thorough()
}

/// The number in an environment variable, or else the default.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The same for the size of a loop, whose default is `quick` under `make test`.
pub(crate) fn rounds(name: &str, quick: u64, thorough: u64) -> u64 {
    setting(name, if is_thorough() { thorough } else { quick })
}
