//! The section `[spark]`, and what the Spark engine cannot do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::choices::{Capture, EngineKind, Format, Strategy};
use super::settings::Settings;
use super::variables::expand;
use crate::error::{Error, Result};
use crate::value::ColumnType;

/// How the tables with `engine = "spark"` reach Spark.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SparkConfig {
    /// The cluster, such as "yarn" or "spark://host:7077". The default is Spark's own.
    master: Option<String>,
    /// The program that submits a job, or a list of it and its first arguments. The default is "spark-submit".
    submit: Option<Submit>,
    /// The folder of the tables' files, which every executor must see at the same path. The default is warehouse.spark.
    storage: Option<String>,
    /// Further Spark properties.
    conf: BTreeMap<String, Value>,
    #[serde(skip)]
    pub(super) folder: PathBuf,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "submit is a program, or a list of a program and its arguments")]
enum Submit {
    Program(String),
    WithArguments(Vec<String>),
}

impl SparkConfig {
    pub(super) fn check(&self) -> Result<()> {
        if self.storage.as_ref().is_some_and(|storage| storage.contains("://")) {
            return Err(Error::usage("Spark's storage is a URL, and annals reads the tables' files too")
                .with_hint("mount it on this machine and every executor, and name that folder"));
        }
        let mut words = self.words().into_iter().chain(self.properties());
        if words.any(|word| ["cluster", "--deploy-mode=cluster", "spark.submit.deployMode=cluster"].contains(&&*word)) {
            return Err(Error::usage("the deploy mode is cluster, and Spark's driver must run beside annals")
                .with_hint("use the client mode, which is the default"));
        }
        Ok(())
    }

    /// Absolute. `warehouse` is that file's path.
    pub fn storage(&self, warehouse: &Path) -> Result<PathBuf> {
        let given = self.storage.as_deref().map(expand).transpose()?;
        let folder = given.map_or_else(|| warehouse.with_extension("spark"), |given| self.folder.join(given));
        let folder = crate::sql::absolute(&folder)?;
        if folder.contains(['*', '?', '[', ']', '{', '}', '\\']) {
            return Err(Error::usage(format!("Spark would take the folder {folder} for a glob"))
                .with_hint(r"set storage under [spark] to a path without * ? [ ] { } or \"));
        }
        Ok(folder.into())
    }

    pub fn master(&self) -> Result<Option<String>> {
        self.master.as_deref().map(expand).transpose()
    }

    /// The program and its arguments, up to the job's file.
    pub fn command(&self) -> Result<(PathBuf, Vec<String>)> {
        let master = self.master.iter().flat_map(|master| ["--master".into(), master.clone()]);
        let conf = self.properties().into_iter().flat_map(|property| ["--conf".into(), property]);
        let mut words = self.words().into_iter().chain(master).chain(conf).map(|word| expand(&word));
        let program = words.next().transpose()?.unwrap_or_default();
        let program = if program.contains('/') { self.folder.join(program) } else { program.into() };
        Ok((program, words.collect::<Result<_>>()?))
    }

    fn words(&self) -> Vec<String> {
        match &self.submit {
            Some(Submit::Program(program)) => vec![program.clone()],
            Some(Submit::WithArguments(words)) if !words.is_empty() => words.clone(),
            _ => vec!["spark-submit".into()],
        }
    }

    fn properties(&self) -> Vec<String> {
        self.conf.iter().flat_map(|(name, value)| flattened(name, value)).collect()
    }
}

/// TOML reads a name with dots and no quotes as tables within tables.
fn flattened(name: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(inner) => {
            inner.iter().flat_map(|(part, value)| flattened(&format!("{name}.{part}"), value)).collect()
        }
        Value::String(text) => vec![format!("{name}={text}")],
        other => vec![format!("{name}={other}")],
    }
}

pub fn not_on_spark(what: &str) -> Error {
    Error::usage(format!("the Spark engine does not support {what}"))
        .with_hint("use engine = \"duckdb\" (--engine duckdb), which moves a table back with its history")
}

pub(super) fn refuse_unsupported(settings: &Settings) -> Result<()> {
    if settings.engine != Some(EngineKind::Spark) {
        return Ok(());
    }
    let strategy = settings.strategy.filter(|strategy| matches!(strategy, Strategy::NewColumn | Strategy::ChangeTable));
    let format = settings.format.filter(|format| !matches!(format, Format::Csv | Format::Tsv | Format::Parquet));
    let is_foreign = |name: &&String| name.parse().is_ok_and(|pinned: ColumnType| !pinned.fits_spark());
    let unsupported = [
        strategy.map(|strategy| format!("the {strategy} strategy")),
        settings.capture.filter(|capture| *capture != Capture::Snapshot).map(|capture| format!("{capture} capture")),
        format.map(|format| format!("the format {format}")),
        settings.types.values().find(is_foreign).map(|name| format!("the type {name}")),
        settings.query.as_ref().map(|_| "query".into()),
        settings.source_column.as_ref().map(|_| "source_column".into()),
        settings.is_keyless().then(|| "keyless".into()),
        settings.hash.first().map(|_| "hash".into()),
        (!settings.is_presented_as(&Settings::default()))
            .then(|| "first_version, open_end, column_names or current".into()),
        settings.normalize.keys().next().map(|_| "normalize".into()),
        settings.columns.first().map(|_| "columns: name the others under ignore".into()),
        settings.sinks().first().map(|_| "a sink that is no lake".into()),
        settings.quote.as_ref().filter(|quote| *quote != "\"").map(|_| "quote: it reads double quotes".into()),
        settings.escape.as_ref().map(|_| "escape: it reads doubled quotes".into()),
        settings.null.as_ref().map(|_| "null".into()),
        settings.header.first().map(|_| "header: each part must have its own".into()),
        settings.skip_footer.map(|_| "skip_footer".into()),
        settings.rows.as_ref().map(|_| "rows".into()),
        settings.encoding.as_ref().map(|_| "encoding: its text is UTF-8".into()),
        settings.date_format.as_ref().map(|_| "date_format: its dates are written as 2024-01-31".into()),
    ];
    unsupported.into_iter().flatten().next().map_or(Ok(()), |what| Err(not_on_spark(&what)))
}
