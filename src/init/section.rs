//! The section that `init` writes for one table.

use annals_connectors::listed::Listed;
use annals_connectors::sql::connection::Connection;
use annals_connectors::sql::{DbColumn, TableRead, catalog};
use annals_core::config::FirstVersion;
use annals_core::config::{Plan, Settings, same_name};
use annals_core::error::Result;
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::advice::Advice;

/// Column names without case or punctuation, likeliest first.
const UPDATED: &str = "updatedat lastupdate lastupdated lastupdatedat modifiedat lastmodified lastmodifiedat lastmodifieddate updatetime \
    updatedtime updatedon updateddate updatedate modifiedon modifieddate modifytime datemodified dateupdated gmtmodified updated modified";
const CREATED: &str =
    "createdat createdate createddate createtime createdtime createdon insertedat datecreated gmtcreate created";
const ADDED_COLUMNS: [&str; 4] = ["valid_from", "valid_to", "is_current", "version_id"];

pub(super) struct Section {
    pub(super) text: String,
    /// It is commented out, since the table cannot be loaded as it is.
    pub(super) is_left_out: bool,
    pub(super) advice: Advice,
}

/// What is known of the config that a section is to go into.
pub(super) struct Place<'a> {
    /// `None` if the defaults name it.
    pub(super) source: Option<&'a str>,
    pub(super) defaults: &'a Settings,
}

/// `name` is the table's in the warehouse.
pub(super) fn section(connection: &mut Connection, table: &Listed, name: &str, place: &Place) -> Result<Section> {
    let mut lines = vec![format!("[tables.{}]", bare(name))];
    lines.extend(place.source.map(|source| format!("source = {}", quoted(source))));
    lines.extend((table.path() != name).then(|| format!("from = {}", quoted(&table.path()))));
    if table.is_view {
        let lines = lines.iter().map(|line| format!("# {line}\n")).join("");
        let why = "it is a view. Name the columns that identify a row, or set keyless = true.";
        return Ok(Section {
            text: format!("# Left out: {why}\n{lines}# key = []\n"),
            is_left_out: true,
            advice: Advice::default(),
        });
    }
    let key = catalog::best_key(&mut *connection.database, table)?.map(|key| key.columns).unwrap_or_default();
    let plan = Plan::new(name, Settings { from: Some(table.path()), ..Settings::default() })?;
    let read = TableRead::begin(&mut *connection.database, &connection.tables, &plan)?;
    let columns = read.kept().into_iter().cloned().collect_vec();
    read.end()?;
    if key.is_empty() {
        lines.push("keyless = true  # it has no primary key, and no unique key without NULLs".into());
    } else {
        lines.push(format!("key = {}", list(&key)));
        lines.extend(capture(&columns, &key, place.defaults));
        lines.extend(first_version(&columns, place.defaults));
    }
    let clashes = |name: &&String| {
        ADDED_COLUMNS.iter().any(|own| same_name(own, name)) || name.to_lowercase().starts_with("_annals_")
    };
    let clashing = columns.iter().map(|column| &column.source.name).filter(clashes);
    let renames = clashing.map(|name| format!("{} = {}", bare(name), quoted(&format!("source_{name}")))).join(", ");
    lines.extend(
        (!renames.is_empty()).then(|| format!("rename = {{ {renames} }}  # annals adds columns of these names")),
    );
    let advice = Advice::of(&columns, &key, place.defaults);
    lines.extend(advice.comments());
    Ok(Section { text: lines.join("\n") + "\n", is_left_out: false, advice })
}

/// Nothing, where the default mode does.
fn capture(columns: &[DbColumn], key: &[String], defaults: &Settings) -> Vec<String> {
    let has = |name: &Option<String>| {
        name.iter().all(|name| columns.iter().any(|column| same_name(&column.source.name, name)))
    };
    if defaults.capture.is_some()
        && [&defaults.updated, &defaults.created, &defaults.sequence, &defaults.flag].into_iter().all(has)
    {
        return vec![];
    }
    let timestamps =
        columns.iter().filter(|column| is_instant(column) && !key.contains(&column.source.name)).collect_vec();
    let updated =
        timestamps.iter().copied().find(|column| column.is_auto_updated).or_else(|| named_like(&timestamps, UPDATED));
    let Some(updated) = updated else {
        return vec!["capture = \"snapshot\"  # no column shows when a row was updated".into()];
    };

    vec!["capture = \"timestamp\"".into(), format!("updated = {}", quoted(&updated.source.name))]
}

/// Facts are older than the first run, so they find their rows only if those are assumed to be older too.
fn first_version(columns: &[DbColumn], defaults: &Settings) -> Vec<String> {
    let times = columns.iter().filter(|column| is_instant(column) || column.source.column_type == ColumnType::Date);
    let created = named_like(&times.collect_vec(), CREATED).map(|column| &column.source.name);
    let named = created.filter(|_| defaults.created.is_none()).map(|name| format!("created = {}", quoted(name)));
    let start = match (defaults.first_version, created.or(defaults.created.as_ref())) {
        (None, Some(_)) => {
            Some("first_version = \"created\"  # assumes that a row has had the values first read since it was created")
        }
        (None | Some(FirstVersion::Created), None) => Some(
            "first_version = \"beginning\"  # assumes that the first run's rows have always been there, with those values",
        ),
        (Some(_), _) => None,
    };
    named.into_iter().chain(start.map(Into::into)).collect()
}

/// A date is too coarse to poll by. SQLite keeps its times in columns of any type.
fn is_instant(column: &DbColumn) -> bool {
    let column_type = column.source.column_type;
    column_type != ColumnType::Date
        && (column_type.is_datetime() || column.source.untyped || column.declared.starts_with("TEXT"))
}

pub(super) fn named_like<'a>(columns: &[&'a DbColumn], names: &str) -> Option<&'a DbColumn> {
    let folded = |column: &DbColumn| column.source.name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    names.split_whitespace().find_map(|name| columns.iter().copied().find(|column| folded(column) == name))
}

pub(super) fn quoted(text: &str) -> String {
    // JSON's escapes are TOML's too, and keep the text on one line.
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

pub(super) fn list(texts: &[String]) -> String {
    format!("[{}]", texts.iter().map(|text| quoted(text)).join(", "))
}

pub(super) fn bare(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.into() } else { quoted(name) }
}
