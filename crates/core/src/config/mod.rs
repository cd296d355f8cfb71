//! `annals.toml`: read, checked, and resolved against its own folder and the environment.

mod capture_mode;
mod choices;
pub mod defaults;
mod dialect;
mod hash_key;
mod plan;
mod presentation;
mod settings;
mod sink;
mod source;
mod spark;
mod variables;

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{Error, Result, nearest};
use crate::fs::location;

pub use capture_mode::{CaptureMode, Timestamps};
pub use choices::{
    Capture, ChangeMode, Deletes, EngineKind, FirstVersion, Format, Layout, OnBadRow, OnNewColumn, OnSchemaChange,
    Strategy, Verify,
};
pub use dialect::TextDialect;
pub use hash_key::HashKey;
pub use plan::{Plan, Shard, Start, check_table_name, duration, heading, matches_name, same_name};
pub use settings::{Names, Settings};
pub use sink::{CatalogConfig, FORMAT_HINT, LakeDeletes, LakeFormat, SinkConfig, SinkKind};
pub use source::{OdbcDialect, SourceConfig, timeout};
pub use spark::{SparkConfig, not_on_spark};
pub use variables::{expand, expand_url};

pub const DEFAULT_FILE: &str = "annals.toml";
pub const DEFAULT_WAREHOUSE: &str = "warehouse.duckdb";
const LEAST_MEMORY: ByteSize = ByteSize::mb(200);

/// The settings of an annals project. Paths are relative to this file, and `${NAME}` reads the environment.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "annals.toml")]
pub struct Config {
    /// The DuckDB file that holds the history. The default is warehouse.duckdb.
    warehouse: Option<String>,
    /// A folder of Parquet files, local or in a bucket, which every change to the warehouse refreshes.
    publish: Option<String>,
    /// How many threads to use. The default is one a core.
    pub threads: Option<NonZeroUsize>,
    /// The memory for DuckDB and the index of keys together, such as "4GB". The default is 80% of the machine's.
    memory_limit: Option<String>,
    /// The secret under which the columns under `hash` are stored, such as "${ANNALS_HASH_KEY}".
    pub hash_key: Option<String>,
    /// Settings for every table that does not set them.
    pub defaults: Settings,
    /// Where tables are read from.
    sources: BTreeMap<String, SourceConfig>,
    /// The lakes, databases, search indexes and topics that are kept up to date.
    sinks: BTreeMap<String, SinkConfig>,
    /// How the tables with `engine = "spark"` reach Spark.
    pub spark: SparkConfig,
    /// The tables whose history is kept.
    pub tables: BTreeMap<String, Settings>,
    /// What each of those has from `defaults`.
    #[serde(skip)]
    inherited: BTreeMap<String, Settings>,
    #[serde(skip)]
    pub folder: PathBuf,
    /// The file's text. `None` if there is no file.
    #[serde(skip)]
    pub text: Option<String>,
}

impl Config {
    /// Reads `path`, or `annals.toml` if there is one.
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let default = Path::new(DEFAULT_FILE);
        let Some(path) = path.or(default.exists().then_some(default)) else { return Ok(Self::default()) };
        let decoded = |file| DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
        let text = File::open(path).and_then(|file| std::io::read_to_string(decoded(file))).map_err(|error| {
            Error::usage(format!("cannot read {}: {error}", path.display()))
                .with_hint("--config names a TOML file, saved as UTF-8")
        })?;
        let mut config: Self = toml::from_str(&text).map_err(|error| syntax_error(path, &text, &error))?;
        let written: defaults::Written = toml::from_str(&text).unwrap_or_default();
        for ((name, own), written) in config.tables.iter_mut().zip(written.tables.values()) {
            let inherited = defaults::left_open(&config.defaults, own, written);
            *own = own.or(&inherited);
            config.inherited.insert(name.clone(), inherited);
        }
        config.text = Some(text);
        config.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        config.spark.folder.clone_from(&config.folder);
        config.check().map_err(|error| error.about(path.display()))?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        if let Some((name, _)) = self.sources.iter().find(|(_, source)| source.url.is_some() == source.path.is_some()) {
            return Err(Error::usage(format!("source {name:?} needs either url or path"))
                .with_hint("set url = \"sqlite://shop.db\" for a database, or path = \"exports\" for files"));
        }
        self.spark.check()?;
        self.sinks
            .iter()
            .try_for_each(|(name, sink)| sink.check().map_err(|error| error.about(format!("sink {name}"))))?;
        for name in self.tables.keys() {
            let checked = self.table(name).and_then(|settings| Plan::new(name, settings.unwrap_or_default()));
            let checked =
                checked.and_then(|plan| match plan.settings.sources().first().map(|source| &self.sources[source]) {
                    _ if !plan.settings.hash.is_empty() && self.hash_key.is_none() => HashKey::of(None).map(drop),
                    Some(source) if source.url.is_some() && plan.engine() == EngineKind::Spark => {
                        Err(not_on_spark("a source with a url"))
                    }
                    _ => Ok(()),
                });
            checked.map_err(|error| error.about(format!("table {name}")))?;
            self.tables[name].sinks().iter().try_for_each(|sink| entry(&self.sinks, "sink", sink).map(drop))?;
            if let Some(twin) = self.tables.keys().find(|other| *other != name && same_name(other, name)) {
                return Err(Error::usage(format!("tables {name:?} and {twin:?} differ only in case"))
                    .with_hint("rename one, and point it at its source table with from"));
            }
        }
        Ok(())
    }

    pub fn warehouse(&self) -> Result<PathBuf> {
        Ok(location::within(&self.folder, expand(self.warehouse.as_deref().unwrap_or(DEFAULT_WAREHOUSE))?))
    }

    pub fn publish(&self) -> Result<Option<PathBuf>> {
        self.publish.as_deref().map(|folder| Ok(location::within(&self.folder, expand(folder)?))).transpose()
    }

    /// In bytes.
    pub fn memory_limit(&self) -> Result<Option<u64>> {
        let bytes = |text: &String| match expand(text)?.parse() {
            Ok(ByteSize(bytes)) if bytes >= LEAST_MEMORY.0 => Ok(bytes),
            _ => Err(Error::usage(format!("memory_limit = {text:?} is not a size of 200MB or more"))
                .with_hint("write it as 500MB, 4GB or 1.5GiB")),
        };
        self.memory_limit.as_ref().map(bytes).transpose()
    }

    /// A table's section, with its source, that source's time zone and the sinks of its changes filled in.
    pub fn table(&self, name: &str) -> Result<Option<Settings>> {
        let Some((_, settings)) = self.tables.iter().find(|(listed, _)| same_name(listed, name)) else {
            return Ok(None);
        };
        let mut settings = settings.clone();
        if settings.source.is_none() && self.sources.len() == 1 {
            settings.source = self.sources.keys().next().cloned().map(Names::One);
        }
        let sources: Vec<_> = settings.sources().iter().map(|source| self.source(source)).try_collect()?;
        if let [only] = sources[..] {
            settings.timezone = settings.timezone.or(only.timezone.clone());
        }
        settings.sink = self.change_sinks(name, settings.sinks());
        Ok(Some(settings))
    }

    /// A table's section once for each of its sources, as that one is to read it.
    pub fn shards(&self, name: &str) -> Result<Vec<Settings>> {
        let settings = self.table(name)?.unwrap_or_default();
        let of_source = |source: &String| {
            let timezone = settings.timezone.clone().or(self.source(source)?.timezone.clone());
            Ok(Settings { source: Some(source.clone().into()), timezone, ..settings.clone() })
        };
        settings.sources().iter().map(of_source).collect()
    }

    /// What a table has from `[defaults]`. `None` if it has no section.
    pub(crate) fn inherited(&self, name: &str) -> Option<&Settings> {
        self.inherited.iter().find(|(listed, _)| same_name(listed, name)).map(|(_, inherited)| inherited)
    }

    /// The entries of `[sources]`.
    pub fn sources(&self) -> impl Iterator<Item = (&String, &SourceConfig)> {
        self.sources.iter()
    }

    pub fn source(&self, name: &str) -> Result<&SourceConfig> {
        entry(&self.sources, "source", name)
    }

    /// The sinks that are sent a table's changes: those of `named` that are no lakes, and those that list it.
    pub fn change_sinks(&self, table: &str, named: &[String]) -> Option<Names> {
        let listing = self.sinks.iter().filter(|(_, sink)| sink.lists(table)).map(|(name, _)| name);
        let is_lake = |name: &str| self.sinks.get(name).is_some_and(SinkConfig::is_lake);
        let names = named.iter().chain(listing).filter(|name| !is_lake(name)).unique().cloned().collect_vec();
        (!names.is_empty()).then_some(Names::Several(names))
    }

    /// The names of the sinks that are sent changes.
    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.sinks.iter().filter(|(_, sink)| !sink.is_lake()).map(|(name, _)| name.as_str())
    }

    /// The names of the sinks that are lakes.
    pub fn lakes(&self) -> impl Iterator<Item = &str> {
        self.sinks.iter().filter(|(_, sink)| sink.is_lake()).map(|(name, _)| name.as_str())
    }

    /// Whether the sink lists the table, or the table's section names the sink.
    pub fn sends(&self, table: &str, sink: &str) -> bool {
        let mut sections = self.tables.iter().filter(|(listed, _)| same_name(listed, table));
        self.sinks.get(sink).is_some_and(|sink| sink.lists(table))
            || sections.any(|(_, settings)| settings.sinks().iter().any(|named| named == sink))
    }

    pub fn sink(&self, name: &str) -> Result<&SinkConfig> {
        entry(&self.sinks, "sink", name)
    }
}

fn entry<'a, T>(entries: &'a BTreeMap<String, T>, kind: &str, name: &str) -> Result<&'a T> {
    entries.get(name).ok_or_else(|| {
        Error::usage(format!("there is no {kind} {name:?}")).with_hint(
            match nearest(name, entries.keys().map(String::as_str)) {
                Some(known) => format!("did you mean {known:?}?"),
                None => format!("add a section [{kind}s.{name}]"),
            },
        )
    })
}

/// toml's own report quotes the line, which may hold a password.
fn syntax_error(path: &Path, text: &str, error: &toml::de::Error) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    let place = format!("{}, line {}", path.display(), before.matches('\n').count() + 1);
    let message = error.message().trim();
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    let (cause, hint) = match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => (
            format!("unknown key {key:?}"),
            Some(match nearest(key, known.iter().copied()) {
                Some(key) => format!("did you mean {key}?"),
                None => format!("take it out. The keys of that section are: {}", known.join(", ")),
            }),
        ),
        _ => match message.split_once("string \"").zip(message.rsplit_once(", expected")) {
            Some((_, (_, expected))) => (format!("found text, expected{expected}"), None),
            None => (message.to_owned(), None),
        },
    };
    let hint = hint.unwrap_or_else(|| "text goes in straight quotes, and a list in brackets: key = [\"id\"]".into());
    Error::usage(format!("{place}: {cause}")).with_hint(hint)
}
