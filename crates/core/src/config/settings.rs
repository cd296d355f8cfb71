//! One table's settings: a `[tables.NAME]` section, the flags of `load`, or what an earlier load left.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::choices::{
    Capture, ChangeMode, Deletes, EngineKind, FirstVersion, Format, Layout, OnBadRow, OnNewColumn, OnSchemaChange,
    Strategy, Verify,
};

/// How one table is read, compared and stored. Whatever is left unset takes its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The entry of `[sources]` that `annals run` reads, or a list of those that each have a shard of the table.
    pub source: Option<Names>,
    /// The column that is to hold the name of each row's source. It is part of the key.
    pub source_column: Option<String>,
    /// The table or view in the source, a file glob, or a topic. The default is the table's own name.
    pub from: Option<String>,
    /// A SELECT to read in place of a table.
    pub query: Option<String>,
    /// The columns that identify a row. The default is the primary key.
    pub key: Vec<String>,
    /// The table has no key. Equal rows are counted, and not merged.
    pub keyless: Option<bool>,
    /// The shape in which history is kept.
    pub strategy: Option<Strategy>,
    /// What compares and stores the rows. The default is the one that has the table, else DuckDB.
    pub engine: Option<EngineKind>,
    /// Where `new-column` puts earlier values.
    pub layout: Option<Layout>,
    /// How many values of a column the `append` layout shows. The default is 10.
    pub max_values: Option<u16>,
    /// When a key's first version starts. The default is when it was first observed.
    pub first_version: Option<FirstVersion>,
    /// What `valid_to` has in place of NULL while a version is open, such as "9999-12-31".
    pub open_end: Option<String>,
    /// An added column = its name in the views, such as { valid_from = "dbt_valid_from" }.
    pub column_names: BTreeMap<String, String>,
    /// Columns whose newest value each version also has, as `<column>_current`.
    pub current: Vec<String>,
    /// How changes are found in a database.
    pub capture: Option<Capture>,
    /// The column that the source stamps on every write.
    pub updated: Option<String>,
    /// The column that the source stamps on insert.
    pub created: Option<String>,
    /// A column whose numbers only go up, such as an id or a row version.
    pub sequence: Option<String>,
    /// The column in which the source marks the rows that it writes. It is not stored.
    pub flag: Option<String>,
    /// How much of the table each run compares with the source, beside its capture mode.
    pub verify: Option<Verify>,
    /// How often every row is compared with the source, such as "7d", which is the default under `statements`.
    pub full_every: Option<String>,
    /// How far before `last_load` a poll starts, such as "5m", the default.
    pub overlap: Option<String>,
    /// Whether a poll looks for hard deletes.
    pub deletes: Option<Deletes>,
    /// A soft-delete column: true or a time means that the row is gone.
    pub deleted: Option<String>,
    /// Files hold only changed rows, so absence means nothing.
    pub delta: Option<bool>,
    /// The column that dates each row of a delta.
    pub time: Option<String>,
    /// A file is complete only for the values of these columns that it contains.
    pub scope: Vec<String>,
    /// Columns that change in place in the current version.
    pub overwrite: Vec<String>,
    /// Columns that change in every version.
    pub punch_through: Vec<String>,
    /// Columns that are never read or stored.
    pub ignore: Vec<String>,
    /// The only columns that are read, beside the key.
    pub columns: Vec<String>,
    /// Columns that are stored as an HMAC under the config's `hash_key`.
    pub hash: Vec<String>,
    /// Column = what is done to its values before they are compared and stored: "trim", "lower", "nfc" or "round(2)".
    pub normalize: BTreeMap<String, Names>,
    /// Source name = stored name.
    pub rename: BTreeMap<String, String>,
    /// Column = type, in place of the type that the source declares or the values show.
    pub types: BTreeMap<String, String>,
    /// Of two rows with one key, keep the one with the greater value in this column.
    pub latest_by: Option<String>,
    /// What happens to a row that cannot be loaded.
    pub on_bad_row: Option<OnBadRow>,
    /// How a new column's first values are stored.
    pub on_new_column: Option<OnNewColumn>,
    /// What happens when a column is added, dropped or widened.
    pub on_schema_change: Option<OnSchemaChange>,
    /// The share of live keys that one snapshot or key scan may end. The default is 50.
    pub max_delete_percent: Option<u8>,
    /// The files' format. The default goes by their extension.
    pub format: Option<Format>,
    /// A workbook's sheet. The default is the only one that has the key.
    pub sheet: Option<String>,
    /// The character between a text file's fields. The default is the comma, semicolon, tab or bar that fits its header.
    pub delimiter: Option<String>,
    /// The character around a field that holds a delimiter or a line break. "" means none. The default is the double quote.
    pub quote: Option<String>,
    /// The character before a quote within quotes or, without quotes, before a delimiter. By default, a quote is doubled.
    pub escape: Option<String>,
    /// What stands for NULL in any column. Unset, NULL, \N, NaN, NA and N/A do so among numbers, dates and booleans.
    pub null: Option<Vec<String>>,
    /// The columns of a file that has no header.
    pub header: Vec<String>,
    /// How many lines at the end of a file are no rows. Empty ones are not counted.
    pub skip_footer: Option<u16>,
    /// A JSON Pointer to the array of rows, such as "/data". "" takes each outermost object for a row.
    pub rows: Option<String>,
    /// Where the time is in a path, as a strftime pattern such as "t_%d%m%Y". "" means that paths hold no time.
    pub name_format: Option<String>,
    /// A text file's encoding, such as "gbk". The default is UTF-8, or what a byte-order mark says.
    pub encoding: Option<String>,
    /// The decimal mark of numbers written as text: "." or ",".
    pub decimal: Option<char>,
    /// The strftime pattern of dates written as text, such as "%d/%m/%Y".
    pub date_format: Option<String>,
    /// The zone of zone-less timestamps, such as "America/Chicago". The default is the source's, else UTC.
    pub timezone: Option<String>,
    /// Of a stream with several tables' events, the one to take, as "name" or "database.name".
    pub events_of: Option<String>,
    /// Where a topic is first read from: "earliest", the default; a time; or offsets, as "0:120,1:87".
    /// Where Oracle's log is: "current", the default; a time; or an SCN, as "scn:4711".
    pub start: Option<String>,
    /// The entry of `[sinks]` to which each run's changes are sent, or a list of them.
    pub sink: Option<Names>,
    /// The sink's topic. The default is the table's name.
    pub topic: Option<String>,
    /// The kinds of change that are sent.
    pub mode: Option<ChangeMode>,
}

/// One name, or several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a name, or a list of names")]
pub enum Names {
    /// `sink = "bus"`.
    One(String),
    /// `sink = ["bus", "backup"]`.
    Several(Vec<String>),
}

impl From<&str> for Names {
    fn from(name: &str) -> Self {
        Self::One(name.into())
    }
}

impl From<String> for Names {
    fn from(name: String) -> Self {
        Self::One(name)
    }
}

impl Names {
    /// All of them.
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

impl Settings {
    pub fn name_in_source<'a>(&'a self, table: &'a str) -> &'a str {
        self.from.as_deref().unwrap_or(table)
    }

    /// The names of its sinks.
    pub fn sinks(&self) -> &[String] {
        self.sink.as_ref().map_or(&[], Names::as_slice)
    }

    /// The names of its sources.
    pub fn sources(&self) -> &[String] {
        self.source.as_ref().map_or(&[], Names::as_slice)
    }

    /// The name of its one source, if that has only a shard of the table.
    pub fn shard(&self) -> Option<&str> {
        match (self.sources(), &self.source_column) {
            ([only], Some(_)) => Some(only),
            _ => None,
        }
    }

    /// Whether `keyless` is set.
    pub fn is_keyless(&self) -> bool {
        self.keyless == Some(true)
    }

    /// The columns that its policies name, which an input may lack.
    pub fn policy_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let lists = [
            ("overwrite", &self.overwrite),
            ("punch_through", &self.punch_through),
            ("ignore", &self.ignore),
            ("columns", &self.columns),
            ("hash", &self.hash),
        ];
        let listed = lists.into_iter().flat_map(|(setting, names)| names.iter().map(move |name| (setting, name)));
        listed
            .chain(self.current.iter().filter(|name| !name.is_empty()).map(|name| ("current", name)))
            .chain(self.normalize.keys().map(|name| ("normalize", name)))
            .chain(self.types.keys().map(|name| ("types", name)))
            .chain(self.latest_by.iter().map(|name| ("latest_by", name)))
            .chain(self.rename.keys().map(|name| ("rename", name)))
    }

    /// Takes a column out of every policy.
    pub fn forget_column(&mut self, is_it: impl Fn(&String) -> bool) {
        let Self { overwrite, punch_through, ignore, hash, current, .. } = self;
        [overwrite, punch_through, ignore, hash, current]
            .into_iter()
            .for_each(|names| names.retain(|name| !is_it(name)));
        self.types.retain(|name, _| !is_it(name));
        self.normalize.retain(|name, _| !is_it(name));
        self.rename.retain(|_, name| !is_it(name));
        self.latest_by.take_if(|name| is_it(name));
    }

    /// These settings, with `fallback`'s wherever they are silent.
    pub fn or(&self, fallback: &Self) -> Self {
        let mut merged = fallback.to_json();
        for (name, value) in self.to_json() {
            match (merged.get_mut(&name), value) {
                (Some(Value::Object(entries)), Value::Object(more)) => entries.extend(more),
                (_, value) => drop(merged.insert(name, value)),
            }
        }
        serde_json::from_value(merged.into()).unwrap_or_else(|_| self.clone())
    }

    /// The settings that are set.
    pub fn to_json(&self) -> serde_json::Map<String, Value> {
        let Ok(Value::Object(mut all)) = serde_json::to_value(self) else { return Default::default() };
        all.retain(|name, value| match value {
            Value::Array(items) => !items.is_empty() || name == "null",
            Value::Object(entries) => !entries.is_empty(),
            other => !other.is_null(),
        });
        all
    }

    /// What describes the table and not one file, and so holds for later loads too.
    pub fn remembered(&self) -> Self {
        let Self { key, overwrite, punch_through, ignore, rename, types, latest_by, timezone, .. } = self.clone();
        Self {
            key,
            keyless: self.keyless,
            columns: self.columns.clone(),
            hash: self.hash.clone(),
            normalize: self.normalize.clone(),
            strategy: Some(self.strategy.unwrap_or_default()),
            layout: self.layout,
            max_values: self.max_values,
            overwrite,
            punch_through,
            ignore,
            rename,
            types,
            latest_by,
            on_new_column: self.on_new_column,
            timezone,
            sink: self.sink.clone(),
            topic: self.topic.clone(),
            mode: self.mode,
            ..Self::default()
        }
        .presented_as(self)
    }
}
