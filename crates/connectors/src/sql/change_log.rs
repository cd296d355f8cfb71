//! `trigger` capture: a table beside the source's, into which triggers copy every written and deleted row.
//!
//! It has the source's columns and three more. `_annals_id` counts up, so one key's entries are in commit order.
//! `_annals_at` is in microseconds since 1970. `_annals_op` is `w` for written, `d` for deleted, `x` for a change that
//! the trigger could not copy, or `i` in the one entry that stays and tells this installation from any other.

use annals_core::config::Capture;
use annals_core::error::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::dialect::{Dialect, Triggers};
use super::table_read::TableRead;
use super::{Database, Relation};
use crate::listed::Listed;

const PREFIX: &str = "_annals_log_";
/// What is read of each entry beside the source's columns.
pub(super) const ENTRY: [&str; 3] = ["_annals_id", "_annals_gone", "_annals_at"];
/// With the prefix and a trigger's suffix, a name stays within the 63 bytes that Postgres keeps.
const LONGEST_NAME: usize = 40;

#[derive(Clone)]
pub struct ChangeLog {
    pub(crate) table: Listed,
    /// The log's name, which is also the stem of its triggers' names.
    pub(crate) name: String,
    /// The rest is quoted for SQL.
    pub(crate) source: String,
    pub(crate) log: String,
    pub(crate) columns: Vec<String>,
    pub(crate) key: Vec<String>,
    /// The declared type of each of `columns`.
    pub(crate) declared: Vec<String>,
    /// The names of `_annals_id`, `_annals_op` and `_annals_at`, which Oracle takes only in quotes.
    pub(crate) own: [String; 3],
    /// A query for the keys whose entries do not end as the table's row is, if there are any.
    pub(super) disputes: Option<String>,
    pub(super) dialect: &'static dyn Dialect,
    triggers: &'static dyn Triggers,
}

pub enum Health {
    Missing,
    /// It may lack changes, for this reason.
    Unfit(&'static str),
    /// Its entries are right, and its triggers are not those that `capture install` would make now.
    Outdated,
    Sound,
}

/// The name of an object that annals keeps beside a table.
pub(super) fn sibling_name(prefix: &str, stem: &str) -> String {
    match stem.len() {
        ..=LONGEST_NAME => format!("{prefix}{stem}"),
        _ => {
            let start = &stem[..stem.floor_char_boundary(LONGEST_NAME - 9)];
            format!("{prefix}{start}_{:08x}", xxh3_64(stem.as_bytes()) as u32)
        }
    }
}

/// Ranges of ids, both ends included. A gap may be a transaction that has yet to commit.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entries(Vec<(i64, i64)>);

impl Entries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl TableRead<'_> {
    pub fn change_log(&self) -> Result<ChangeLog> {
        let (table, dialect) = (self.base_table()?.clone(), self.database.dialect());
        let triggers = dialect.triggers().ok_or_else(|| {
            Error::usage("annals has no triggers for this database")
                .with_hint("use snapshot, timestamp or sequence capture")
        })?;
        let name = sibling_name(PREFIX, &table.name);
        let quoted = |columns: Vec<&crate::sql::DbColumn>| {
            columns.iter().map(|column| self.database.ident(&column.source.name)).collect()
        };
        let log = self.database.qualified(&table.schema, &name);
        Ok(ChangeLog {
            source: self.from.clone(),
            log,
            columns: quoted(self.kept()),
            key: quoted(self.key()?),
            declared: self.kept().iter().map(|column| column.declared.clone()).collect(),
            own: ["_annals_id", "_annals_op", "_annals_at"].map(|name| dialect.ident(name)),
            name,
            table,
            disputes: None,
            dialect,
            triggers,
        })
    }

    /// Also returns a value that changes whenever a trigger is turned off or made anew.
    pub fn health_of(&mut self, log: &ChangeLog, tables: &[Listed]) -> Result<(Health, String)> {
        let Some(listed) = tables.iter().find(|listed| listed.schema == log.table.schema && listed.name == log.name)
        else {
            return Ok((Health::Missing, String::new()));
        };
        let (_, logged) = self.database.describe(Relation::Table(listed), self.plan)?;
        // SQLite's log declares no types, so that it converts no value.
        let is_logged = |column: &&crate::sql::DbColumn| {
            logged.iter().any(|copy| {
                let is_same_type = copy.declared == column.declared && copy.collation == column.collation;
                copy.source.name == column.source.name && (is_same_type || copy.declared.is_empty())
            })
        };
        let has_columns = self.kept().iter().all(is_logged) && logged.len() == log.columns.len() + ENTRY.len();
        let triggers = self.database.one(&log.triggers.is_fed_sql(log))?;
        let failures = format!("SELECT count(*) FROM {} WHERE {} = 'x'", log.log, log.own[1]);
        let health = if !has_columns {
            Health::Unfit("its columns have changed since its change log was installed")
        } else if !triggers.is_true(0) {
            Health::Unfit("its triggers are missing, turned off or hidden from this user")
        } else if self.database.one(&failures)?.text(0) != "0" {
            Health::Unfit("its triggers could not copy some rows, as while a column has another name")
        } else if triggers.is_true(1) {
            Health::Outdated
        } else {
            Health::Sound
        };
        Ok((health, triggers.text(2).into()))
    }

    /// Why the table can change with no entry in its change log, if it can.
    pub fn blind_spot_of(&mut self, log: &ChangeLog) -> Result<Option<String>> {
        log.dialect.blind_spot(self.database, &log.table, Capture::Trigger)
    }

    /// What tells this installation from any other.
    pub fn installation_of(&mut self, log: &ChangeLog) -> Result<String> {
        let ChangeLog { own: [_, op, at], log, .. } = log;
        Ok(self.database.one(&format!("SELECT max({at}) FROM {log} WHERE {op} = 'i'"))?.text(0).into())
    }

    /// The entries in this view.
    pub fn entries_of(&mut self, log: &ChangeLog) -> Result<Entries> {
        let ChangeLog { own: [id, op, _], log, .. } = log;
        // Without window functions, which MySQL 5.7 lacks.
        let mut ends = |step: &str| -> Result<Vec<i64>> {
            let rows = self.database.texts(&format!(
                "SELECT {id} FROM {log} own WHERE {op} <> 'i'
                   AND NOT EXISTS (SELECT 1 FROM {log} other WHERE other.{id} = own.{id} {step} AND other.{op} <> 'i')
                 ORDER BY 1"
            ))?;
            Ok(rows.iter().filter_map(|row| row.text(0).parse().ok()).collect())
        };
        Ok(Entries(ends("- 1")?.into_iter().zip(ends("+ 1")?).collect()))
    }

    /// The time of the newest entry in this view, in microseconds.
    pub fn newest_entry(&mut self, log: &ChangeLog) -> Result<Option<i64>> {
        Ok(self.database.one(&format!("SELECT max({}) FROM {}", log.own[2], log.log))?.text(0).parse().ok())
    }

    /// Whether any of the entries is in this view.
    pub fn sees_any(&mut self, log: &ChangeLog, entries: &Entries) -> Result<bool> {
        let Entries(present) = self.entries_of(log)?;
        let overlaps = |(first, last): &(i64, i64)| {
            present.get(present.partition_point(|range| range.1 < *first)).is_some_and(|range| range.0 <= *last)
        };
        Ok(entries.0.iter().any(overlaps))
    }
}

impl ChangeLog {
    /// The log's entries and the table's rows that meet `filter`, as one relation.
    pub(super) fn beside_rows(&self, columns: &str, filter: &str) -> String {
        let (Self { own: [id, op, at], log, source, .. }, gone) = (self, self.dialect.ident(ENTRY[1]));
        let entry = format!("{columns}, {id}, CASE {op} WHEN 'd' THEN 1 ELSE 0 END AS {gone}, {at}");
        let entries = match &self.disputes {
            None => format!("SELECT {entry} FROM {log} WHERE {op} <> 'i'"),
            Some(disputes) => self.settled_entries(disputes, &entry, columns, filter),
        };
        format!("({entries} UNION ALL SELECT {columns}, NULL, NULL, NULL FROM {source} WHERE {filter}) entries")
    }

    /// A condition on the source's table.
    pub fn has_entry(&self) -> String {
        let Self { own: [_, op, _], log, source, key, .. } = self;
        if self.dialect.has_row_values() {
            return format!("({0}) IN (SELECT {0} FROM {log} WHERE {op} <> 'i')", key.join(", "));
        }
        let same_key = key.iter().map(|column| format!("entry.{column} = {source}.{column}")).join(" AND ");
        format!("EXISTS (SELECT 1 FROM {log} entry WHERE entry.{op} <> 'i' AND {same_key})")
    }

    /// The whole name of a trigger or a sequence that belongs to the log.
    pub(crate) fn sibling(&self, suffix: &str) -> String {
        self.dialect.qualified(&self.table.schema, &format!("{}_{suffix}", self.name))
    }

    /// The start of a statement that adds entries: each has its kind, its time, and the columns.
    pub(crate) fn insert(&self) -> String {
        let Self { own: [_, op, at], log, columns, .. } = self;
        format!("INSERT INTO {log} ({op}, {at}, {})", columns.join(", "))
    }

    /// The statement with which a trigger logs the row `NEW` or `OLD`, if `condition` holds. It names the log `log`.
    pub(super) fn append(&self, log: &str, row: &str, now: &str, condition: &str) -> String {
        let values = self.columns.iter().map(|column| format!("{row}.{column}")).join(", ");
        let op = if row == "OLD" { 'd' } else { 'w' };
        format!(
            "INSERT INTO {log} (_annals_op, _annals_at, {}) SELECT '{op}', {now}, {values}{condition}",
            self.columns.join(", ")
        )
    }

    /// Each event, with what a trigger runs for it. An update that changes the key deletes the old one.
    pub(crate) fn bodies(&self, log: &str, now: &str, key_changed: &str) -> [(&'static str, String); 3] {
        let (written, deleted) = (self.append(log, "NEW", now, ""), self.append(log, "OLD", now, ""));
        [
            ("insert", written.clone()),
            ("update", format!("{};\n  {written}", self.append(log, "OLD", now, key_changed))),
            ("delete", deleted),
        ]
    }

    pub fn installation(&self) -> Vec<String> {
        // MySQL's copy of a column without a default has none either, so each is given its NULL.
        let (now, nulls) = (self.triggers.now_micros(), ", NULL".repeat(self.columns.len()));
        let mark = format!("{} VALUES ('i', {now}{nulls})", self.insert());
        self.removal().into_iter().chain(self.triggers.creation(self)).chain([mark]).collect()
    }

    pub fn removal(&self) -> Vec<String> {
        self.triggers.removal(self)
    }

    pub fn renewal(&self) -> Vec<String> {
        self.triggers.renewal(self)
    }

    /// Deletes entries that are stored. After a restore others have their ids, so none later than `newest` is deleted.
    pub fn clear(&self, writer: &mut dyn Database, entries: &Entries, newest: i64) -> Result<()> {
        let Self { own: [id, _, at], log, .. } = self;
        let delete = |ranges: &[(i64, i64)]| {
            let ranges = ranges.iter().map(|(first, last)| format!("{id} BETWEEN {first} AND {last}"));
            format!("DELETE FROM {log} WHERE ({}) AND {at} <= {newest}", ranges.format(" OR "))
        };
        writer.apply(&entries.0.chunks(200).map(delete).collect_vec())
    }
}
