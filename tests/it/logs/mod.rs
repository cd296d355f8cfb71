//! `capture = "log"` on real Postgres, MariaDB and MySQL servers.

mod blind_spots;
mod changes;
mod faults;
mod following;
mod publication;
mod types;

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::database::Source;
use crate::project::{Outcome, Project};

/// Makes `t` with the rows 1 and 2, and takes its first snapshot. `more` may go on with further tables.
fn started(source: &Source, more: &str) {
    source.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v VARCHAR(20)); INSERT INTO t VALUES (1, 'A'), (2, 'X')");
    source.configure(&format!("[tables.t]\ncapture = 'log'\n{more}")).ok("capture install");
    source.ok("run");
}

/// Each key's values in time order, with a dot where it was deleted.
pub(crate) fn stories(project: &Project, table: &str) -> String {
    project.query(&format!(
        "SELECT string_agg(id || ':' || story, ' ' ORDER BY id) FROM (
             SELECT id, string_agg(coalesce(v, '_') || if(valid_to IS DISTINCT FROM next, '.', ''), '' ORDER BY valid_from) AS story
             FROM (SELECT *, lead(valid_from) OVER (PARTITION BY id ORDER BY valid_from) AS next FROM {table}) GROUP BY id)"
    ))
}

/// `annals run --follow`, which is killed when it is dropped.
pub(crate) struct Follower(Option<Child>);

impl Follower {
    pub(crate) fn start(project: &Project, flags: &str) -> Self {
        let mut command = project.command(&format!("run --follow {flags}"));
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_none()
    }

    /// Sends SIGTERM, and waits for the end.
    pub(crate) fn stop(mut self) -> Outcome {
        let running = self.is_running();
        let child = self.0.take().unwrap();
        if running {
            rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::TERM)
                .unwrap();
        }
        child.wait_with_output().unwrap().into()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

/// The deadline only keeps a failure from hanging.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
