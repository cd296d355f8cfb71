//! The Spark application: submitted once a command, and then asked one query at a time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use annals_core::config::SparkConfig;
use annals_core::error::{Error, OrFail, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = include_str!("driver.py");
const NEEDS: &str = "the Spark engine needs Spark 4.3 or later (pip install pyspark), Java 17 or later, and Python";

/// Files that a query knows by a name.
#[derive(Clone, Serialize)]
pub(super) struct Source {
    pub(super) format: &'static str,
    pub(super) schema: String,
    pub(super) paths: Vec<PathBuf>,
    pub(super) select: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Target {
    pub(super) path: PathBuf,
    /// Names and types. Any that the query lacks is NULL. None means the query's own.
    pub(super) columns: Vec<(String, String)>,
    /// A folder for each month of `valid_to`.
    pub(super) by_month: bool,
}

#[derive(Serialize)]
pub(super) struct Request {
    pub(super) sources: BTreeMap<String, Source>,
    pub(super) sql: String,
    pub(super) into: Option<Target>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    pub(super) rows: Vec<Vec<Value>>,
    pub(super) columns: Vec<(String, String)>,
    error: Option<String>,
}

pub(super) struct Driver {
    process: Child,
    channel: BufReader<UnixStream>,
    log: PathBuf,
    _folder: TempDir,
}

impl Driver {
    /// Waits for as long as the cluster takes to accept the application.
    pub(super) fn submit(config: &SparkConfig, log: &Path) -> Result<Self> {
        let doing = "cannot prepare Spark's job (TMPDIR names the folder)";
        // Only this user can enter the folder, and so reach the socket.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("annals-").permissions(private).tempdir().or_fail(doing)?;
        let (script, socket) = (folder.path().join("annals.py"), folder.path().join("socket"));
        fs::write(&script, PROGRAM).or_fail(doing)?;
        let listener = UnixListener::bind(&socket).or_fail(doing)?;
        listener.set_nonblocking(true).or_fail(doing)?;

        let (program, arguments) = config.command()?;
        let output = File::create(log).or_fail(format_args!("cannot write {}", log.display()))?;
        let mut command = Command::new(&program);
        command.args(arguments).args([&script, &socket]).stdin(Stdio::null());
        command.stdout(output.try_clone().or_fail(doing)?).stderr(output);
        let is_local = config.master()?.is_some_and(|master| master.starts_with("local"));
        if is_local && std::env::var_os("SPARK_LOCAL_IP").is_none() {
            command.env("SPARK_LOCAL_IP", "127.0.0.1");
        }
        let mut process = command.spawn().map_err(|error| {
            Error::failed(format!("cannot start Spark with {}: {error}", program.display()))
                .with_hint(format!("{NEEDS}. submit under [spark] names another program"))
        })?;
        loop {
            match listener.accept() {
                Ok((channel, _)) => {
                    channel.set_nonblocking(false).or_fail(doing)?;
                    return Ok(Self { process, channel: BufReader::new(channel), log: log.into(), _folder: folder });
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error).or_fail(doing),
                Err(_) if process.try_wait().or_fail(doing)?.is_some() => {
                    return Err(Error::failed(format!("Spark did not start: {}", complaint(log)))
                        .with_hint(format!("{NEEDS}. Its output is in {}", log.display())));
                }
                Err(_) => thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    pub(super) fn ask(&mut self, request: &Request) -> Result<Answer> {
        let mut line = serde_json::to_string(request).or_fail("cannot ask Spark")? + "\n";
        let sent = self.channel.get_mut().write_all(line.as_bytes());
        line.clear();
        let answer =
            sent.and_then(|()| self.channel.read_line(&mut line)).ok().and_then(|_| serde_json::from_str(&line).ok());
        let cause = match answer {
            Some(answer @ Answer { error: None, .. }) => return Ok(answer),
            Some(Answer { error: Some(cause), .. }) => cause,
            None => "its driver has stopped".into(),
        };
        Err(Error::failed(format!("Spark's job failed: {cause}"))
            .with_hint(format!("nothing was changed, so run it again. Spark's output is in {}", self.log.display())))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // It stops when the socket closes, and there is nothing to do about one that has stopped already.
        let _ = self.channel.get_ref().shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

/// The line of the output that most likely says what went wrong.
fn complaint(log: &Path) -> String {
    let output = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
    let lines = || output.lines().filter(|line| !line.is_empty() && !line.starts_with(char::is_whitespace));
    let thrown = lines().rfind(|line| line.contains("Exception: ") || line.contains("Error: "));
    thrown.or_else(|| lines().next()).unwrap_or("it gave no reason").chars().take(300).collect()
}
