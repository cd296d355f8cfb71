//! Delta and Iceberg sinks and files in buckets, against SeaweedFS and other tools' readers.

mod buckets;
mod faults;
mod following;
pub(crate) mod relay;
pub(crate) mod schedules;
mod tables;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::project::{Project, in_repository, left_out, stock_python};

pub(crate) const FORMATS: [&str; 2] = ["delta", "iceberg"];

/// A folder that is one test's own, in the bucket `lake` of the server that scripts/with-servers.sh starts.
pub(crate) struct Bucket {
    endpoint: String,
    name: String,
}

impl Bucket {
    pub(crate) fn new() -> Option<Self> {
        let endpoint =
            std::env::var("ANNALS_TEST_S3").inspect_err(|_| left_out("buckets, since WEED is not set")).ok()?;
        Some(Self { endpoint, name: std::iter::repeat_with(fastrand::lowercase).take(12).collect() })
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("s3://lake/{}/{path}", self.name)
    }

    /// The start of a command line that reaches it.
    fn environment(&self) -> String {
        format!("AWS_ENDPOINT_URL={} AWS_ACCESS_KEY_ID=key AWS_SECRET_ACCESS_KEY=secret", self.endpoint)
    }

    /// The setting that does.
    fn options(&self) -> String {
        format!("options = {{ endpoint = '{}', access_key_id = 'key', secret_access_key = 'secret' }}", self.endpoint)
    }

    /// A sink of every table, which is named for its format and is in a folder of that name.
    pub(crate) fn sink(&self, format: &str) -> String {
        format!(
            "[sinks.{format}]\nurl = '{}'\nformat = '{format}'\ntables = ['*']\n{}\n",
            self.url(format),
            self.options()
        )
    }

    /// The same through the catalog at `url`, and how the readers name it.
    fn catalog_sink(&self, url: &str, more: &str) -> (String, String) {
        let (name, options) = (&self.name, self.options());
        let catalog = format!("catalog = {{ url = '{url}', namespace = '{name}', prefix = 'whs', {more} }}");
        let sink = format!(
            "[sinks.catalog]\nurl = 's3://whs/{name}'\nformat = 'iceberg'\ntables = ['*']\n{options}\n{catalog}\n"
        );
        (sink, format!("catalog:{name}"))
    }

    /// What a script prints that has this folder as `files`, a file system of pyarrow's.
    fn python(&self, project: &Project, script: &str) -> String {
        let Self { endpoint, name } = self;
        let start = format!(
            "from pyarrow import fs\n\
             s3 = fs.S3FileSystem(endpoint_override='{endpoint}', access_key='key', secret_key='secret', region='us-east-1')\n\
             files = fs.SubTreeFileSystem('lake/{name}', s3)"
        );
        project.python(&format!("{start}\n{script}")).unwrap()
    }

    /// Copies a folder of the project here.
    fn upload(&self, project: &Project, folder: &str) {
        self.python(project, &format!("fs.copy_files('{folder}', '{folder}', destination_filesystem=files)"));
    }

    /// Copies one of its folders into the project, in place of any earlier copy.
    fn download(&self, project: &Project, folder: &str) {
        let _ = std::fs::remove_dir_all(project.path(folder));
        self.python(project, &format!(
            "import pathlib\n\
             for file in files.get_file_info(fs.FileSelector('{folder}', recursive=True)):\n \
                 if file.is_file: to = pathlib.Path(file.path); to.parent.mkdir(parents=True, exist_ok=True); to.write_bytes(files.open_input_stream(file.path, compression=None).read())"
        ));
    }
}

fn catalog_url() -> String {
    std::env::var("ANNALS_TEST_CATALOG").unwrap()
}

/// A sink of every table, which is named for its format and is in the project's folder of that name.
pub(crate) fn local_sink(format: &str) -> String {
    format!("[sinks.{format}]\npath = '{format}'\nformat = '{format}'\ntables = ['*']\n")
}

/// tests/lake_readers.py, which takes some seconds to start.
pub(crate) struct Readers(RefCell<(Child, BufReader<ChildStdout>)>);

impl Readers {
    pub(crate) fn start() -> Option<Self> {
        let mut python = stock_python()?;
        python.arg(in_repository("tests/lake_readers.py")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = python.spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Some(Self(RefCell::new((child, answers))))
    }

    /// `call` has a function's name and its arguments.
    #[track_caller]
    pub(crate) fn call(&self, call: Value) -> Value {
        let ((child, answers), mut line) = (&mut *self.0.borrow_mut(), String::new());
        writeln!(child.stdin.as_ref().unwrap(), "{call}").unwrap();
        answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        assert!(answer["error"].is_null(), "{}", answer["error"].as_str().unwrap());
        answer["result"].take()
    }

    /// Every reader finds in each view's table at `url` just what the warehouse has.
    #[track_caller]
    pub(crate) fn compare(&self, project: &Project, format: &str, url: &str, views: &[&str]) {
        let reads = self.call(json!(["compare", project.path("warehouse.duckdb"), format, url, views]));
        assert!(reads.as_u64().unwrap() >= 2 * views.len() as u64);
    }

    /// The same for both of `local_sink`.
    #[track_caller]
    pub(crate) fn compare_local(&self, project: &Project, views: &[&str]) {
        FORMATS.iter().for_each(|format| self.compare(project, format, project.path(format).to_str().unwrap(), views));
    }
}

impl Drop for Readers {
    fn drop(&mut self) {
        let (child, _) = self.0.get_mut();
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

/// The paths of the files in a folder of the project that match a glob.
fn files(project: &Project, pattern: &str) -> Vec<std::path::PathBuf> {
    glob::glob(project.path(pattern).to_str().unwrap())
        .unwrap()
        .map(Result::unwrap)
        .filter(|path| path.is_file())
        .collect()
}

/// `publish` compares every row of the local Delta sink by value, and would commit if one differed.
#[track_caller]
fn assert_up_to_date(project: &Project) {
    let commits = files(project, "delta/*/_delta_log/*");
    project.ok("publish");
    assert!(!commits.is_empty() && files(project, "delta/*/_delta_log/*") == commits);
}

/// Whether any file in a folder has this text: among its bytes, or among the values of its Parquet.
fn has_trace(project: &Project, folder: &str, text: &str) -> bool {
    let db = duckdb::Connection::open_in_memory().unwrap();
    files(project, &format!("{folder}/**/*")).iter().any(|path| {
        let in_values = || {
            let sql = "SELECT count(*) > 0 FROM read_parquet(?) p WHERE contains(p::VARCHAR, ?)";
            db.query_row(sql, [path.to_str().unwrap(), text], |row| row.get(0)).unwrap()
        };
        String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains(text)
            || (path.extension().is_some_and(|it| it == "parquet") && in_values())
    })
}
