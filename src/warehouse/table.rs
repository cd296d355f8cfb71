//! A stored table's entry in the catalogue, and the pieces of SQL that follow from its columns.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::books::Line;
use super::{Warehouse, time_at};
use crate::config::{Engine, Settings, Strategy, same_name};
use crate::error::{Error, OrFail, Result, nearest};
use crate::sql::{self, Literal, ident};
use crate::time::{self, Time};
use crate::value::{ColumnType, canonical_sql};

/// The end of an open segment, in queries that treat open and closed ones alike.
pub(crate) const FOREVER: &str = "TIMESTAMPTZ 'infinity'";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Key,
    Tracked,
    Overwrite,
    PunchThrough,
    /// Dates the rows. Kept in place like `Overwrite`, but a new stamp alone is not reported as a change.
    Stamp,
    /// It was stored before `ignore` named it. Nothing shows its values, and later rows have none.
    Ignored,
}

impl Role {
    /// Whether a new value in such a column is reported as a change.
    pub(crate) fn is_reported(self) -> bool {
        !matches!(self, Self::Stamp | Self::Ignored)
    }
}

/// Names of the source's columns that are not stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LeftOut {
    /// Those that `alter --drop-column` has erased. They are ignored whatever the settings say.
    pub(crate) erased: Vec<String>,
    /// The ignored ones that the source has dropped, so that a column which it adds later is not taken for one.
    pub(crate) dropped_by_source: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) column_type: ColumnType,
    pub(crate) role: Role,
    pub(crate) in_scope: bool,
    pub(crate) filled_at: Option<Time>,
}

impl Column {
    /// The column in storage. Users' names appear only in views, so none can clash with the bookkeeping.
    pub(crate) fn stored(&self) -> String {
        format!("c{}", self.id)
    }

    pub(crate) fn of(&self, alias: &str) -> String {
        format!("{alias}.c{}", self.id)
    }

    /// The value as text that a person reads.
    pub(crate) fn text_of(&self, alias: &str) -> String {
        self.as_text(&self.of(alias))
    }

    /// `value` is an expression of this column's type.
    pub(crate) fn as_text(&self, value: &str) -> String {
        match self.column_type {
            ColumnType::Blob => format!(r"'\x' || lower(hex({value}))"),
            other => canonical_sql(value, other),
        }
    }

    pub(crate) fn differs(&self, a: &str, b: &str) -> String {
        format!("({} IS DISTINCT FROM {})", self.of(a), self.of(b))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table {
    pub(crate) id: i64,
    pub(crate) name: String,
    pub(crate) settings: Settings,
    /// In the order that users see.
    pub(crate) columns: Vec<Column>,
    pub(crate) source_columns: Vec<String>,
    pub(crate) next_version_id: i64,
    pub(crate) newest: Option<Time>,
    pub(crate) undoable_run: Option<i64>,
    pub(crate) views_digest: Option<String>,
    pub(crate) pruned_to: Option<Time>,
    pub(crate) forgets: bool,
    pub(crate) imported: bool,
    /// The folder of its files, if it is on Spark.
    pub(crate) generation: Option<String>,
    pub(crate) left_out: LeftOut,
}

impl Table {
    pub(crate) fn every(warehouse: &Warehouse) -> Result<Vec<Self>> {
        Self::select(warehouse, "true")
    }

    /// The named tables. No names means every table.
    pub(crate) fn chosen(warehouse: &Warehouse, names: &[String]) -> Result<Vec<Self>> {
        match names {
            [] => Self::every(warehouse),
            _ => names.iter().map(|name| Self::named(warehouse, name)).collect(),
        }
    }

    /// The entry of a table that is not stored yet.
    pub(crate) fn fresh(warehouse: &Warehouse, name: &str) -> Result<Self> {
        let id = warehouse.one("SELECT coalesce(max(table_id), 0) + 1 FROM _annals.tables", |row| row.get(0))?;
        Ok(Self { id, name: name.into(), next_version_id: 1, ..Self::default() })
    }

    /// The table, or an error that suggests another.
    pub(crate) fn named(warehouse: &Warehouse, name: &str) -> Result<Self> {
        if let Some(table) = Self::find(warehouse, name)? {
            return Ok(table);
        }
        let hint = match nearest(name, Self::every(warehouse)?.iter().map(|table| table.name.as_str())) {
            Some(known) => format!("did you mean {known}? `annals status` lists the tables"),
            None => "nothing has been loaded yet".into(),
        };
        Err(Error::usage(format!("the warehouse has no table {name:?}")).with_hint(hint))
    }

    pub(crate) fn find(warehouse: &Warehouse, name: &str) -> Result<Option<Self>> {
        Ok(Self::select(warehouse, &is_named(name))?.pop())
    }

    pub(crate) fn find_on_spark(warehouse: &Warehouse, name: &str) -> Result<Option<Self>> {
        Ok(Self::select(warehouse, &format!("{} AND generation IS NOT NULL", is_named(name)))?.pop())
    }

    fn select(warehouse: &Warehouse, condition: &str) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT table_id, table_name, next_version_id, epoch_us(newest), undoable_run, views_digest,
                    settings, source_columns, epoch_us(pruned_to), forgets, imported, generation, {left_out}
             FROM _annals.tables WHERE {condition} ORDER BY table_name",
            left_out = if warehouse.format < 2 { "'{}'" } else { "left_out" }
        );
        let found = warehouse.rows(&sql, |row| {
            let table = Self {
                id: row.get(0)?,
                name: row.get(1)?,
                next_version_id: row.get(2)?,
                newest: time_at(row, 3)?,
                undoable_run: row.get(4)?,
                views_digest: row.get(5)?,
                pruned_to: time_at(row, 8)?,
                forgets: row.get(9)?,
                imported: row.get(10)?,
                generation: row.get(11)?,
                ..Self::default()
            };
            Ok((table, [row.get(6)?, row.get(7)?, row.get(12)?]))
        })?;
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let mut columns = read_columns(warehouse, found.iter().map(|(table, ..)| table.id))?;
        let whole = |(table, [settings, source_columns, left_out]): (Self, [String; 3])| {
            Ok(Self {
                settings: serde_json::from_str(&settings).or_fail("reading a table's settings")?,
                source_columns: serde_json::from_str(&source_columns).or_fail("reading a table's columns")?,
                left_out: serde_json::from_str(&left_out).or_fail("reading a table's columns")?,
                columns: columns.remove(&table.id).unwrap_or_default(),
                ..table
            })
        };
        found.into_iter().map(whole).collect()
    }

    /// Writes the entry. `before` is the entry as it was read.
    pub(crate) fn save(&self, warehouse: &Warehouse, before: Option<&Self>) -> Result<()> {
        let id = self.id;
        if before.is_none_or(|before| before.columns != self.columns) {
            let rows = self.columns.iter().enumerate().map(|(position, column)| {
                let role = serde_json::json!(column.role);
                format!(
                    "({id}, {}, {position}, {}, '{}', {}, {}, {})",
                    column.id,
                    column.name.sql(),
                    column.column_type,
                    role.as_str().sql(),
                    column.in_scope,
                    column.filled_at.sql()
                )
            });
            warehouse.execute(&format!(
                "DELETE FROM _annals.stored_columns WHERE table_id = {id};
                 INSERT INTO _annals.stored_columns VALUES {}",
                rows.format(", ")
            ))?;
        }
        let values = format!(
            "{id}, {}, '{}', {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}",
            self.name.sql(),
            self.strategy(),
            serde_json::Value::from(self.settings.to_json()).to_string().sql(),
            serde_json::json!(self.source_columns).to_string().sql(),
            self.next_version_id,
            self.newest.sql(),
            self.undoable_run.sql(),
            self.views_digest.sql(),
            self.pruned_to.sql(),
            self.forgets,
            self.imported,
            self.generation.sql(),
            serde_json::json!(self.left_out).to_string().sql()
        );
        warehouse.write_down(Line { book: "tables", replaces: Some(("table_id", id.to_string())), values })
    }

    pub(crate) fn strategy(&self) -> Strategy {
        self.settings.strategy.unwrap_or_default()
    }

    pub(crate) fn engine(&self) -> Engine {
        if self.generation.is_some() { Engine::Spark } else { Engine::Duckdb }
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    /// In the order in which the key was given.
    pub(crate) fn key(&self) -> Vec<&Column> {
        self.settings.key.iter().filter_map(|name| self.column(name)).collect()
    }

    /// The columns that users see.
    pub(crate) fn shown(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role != Role::Ignored)
    }

    /// Whether its timeline has values that were replaced in place, which no view shows.
    pub(crate) fn has_replaced_values(&self) -> bool {
        let is_in_place = |column: &Column| matches!(column.role, Role::Overwrite | Role::PunchThrough | Role::Stamp);
        self.strategy() == Strategy::Overwrite || self.columns.iter().any(is_in_place)
    }

    pub(crate) fn scope(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.in_scope)
    }

    pub(crate) fn tracked(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role == Role::Tracked)
    }

    pub(crate) fn punches_through(&self) -> bool {
        self.columns.iter().any(|column| column.role == Role::PunchThrough)
    }

    pub(crate) fn open(&self) -> String {
        format!("_annals.t{}_open", self.id)
    }

    pub(crate) fn closed(&self) -> String {
        format!("_annals.t{}_closed", self.id)
    }

    pub(crate) fn notes(&self) -> String {
        format!("_annals.t{}_notes", self.id)
    }

    pub(crate) fn storage(&self) -> [String; 3] {
        [self.open(), self.closed(), self.notes()]
    }

    /// Open segments, and closed ones that reach `since`, as one relation.
    pub(crate) fn segments(&self, since: Option<Time>) -> String {
        self.segments_where(since, "true")
    }

    /// Those of them that meet a condition on `s`.
    pub(crate) fn segments_where(&self, since: Option<Time>, condition: &str) -> String {
        let shared =
            format!("rowid AS row_id, {}, observed_at, valid_from, version_id, run, fingerprint", self.all("s"));
        let recent = since.map_or_else(|| "true".into(), |since| format!("valid_to >= {}", since.sql()));
        format!(
            "(SELECT {shared}, {FOREVER} AS valid_to, NULL::BIGINT AS end_run, false AS superseded FROM {open} s WHERE {condition}
              UNION ALL
              SELECT {shared}, valid_to, end_run, superseded FROM {closed} s WHERE {recent} AND {condition})",
            open = self.open(),
            closed = self.closed()
        )
    }

    /// The keys of which something was observed from a time on, as a relation.
    pub(crate) fn keys_observed_since(&self, since: Time) -> String {
        let ([open, closed, notes], keys, since) = (self.storage(), self.keys("s"), since.sql());
        format!(
            "(SELECT {keys} FROM {open} s WHERE observed_at >= {since}
              UNION ALL SELECT {keys} FROM {closed} s WHERE valid_to >= {since}
              UNION ALL SELECT {keys} FROM {notes} s WHERE observed_at >= {since} AND kind IN ('seen', 'gone'))"
        )
    }

    /// `alias.c1, alias.c2, ...`
    pub(crate) fn all(&self, alias: &str) -> String {
        self.columns.iter().map(|column| column.of(alias)).join(", ")
    }

    /// `alias.c1 AS "id", ...`, of the columns that users see.
    pub(crate) fn all_named(&self, alias: &str) -> String {
        self.shown().map(|column| format!("{} AS {}", column.of(alias), ident(&column.name))).join(", ")
    }

    pub(crate) fn keys(&self, alias: &str) -> String {
        self.key().iter().map(|column| column.of(alias)).join(", ")
    }

    /// Each part of the key as text.
    pub(crate) fn key_texts(&self, alias: &str) -> String {
        self.key().iter().map(|column| format!("coalesce({}, '')", column.text_of(alias))).join(", ")
    }

    /// `id=17`, for a message.
    pub(crate) fn key_text(&self, alias: &str) -> String {
        let part =
            |column: &&Column| format!("{} || '=' || coalesce({}, '')", column.name.sql(), column.text_of(alias));
        self.key().iter().map(part).join(" || ', ' || ")
    }

    /// In part of a compound key, NULL is a value.
    pub(crate) fn same_key(&self, a: &str, b: &str) -> String {
        let key = self.key();
        let equals = if key.len() == 1 { "=" } else { "IS NOT DISTINCT FROM" };
        key.iter().map(|column| format!("({} {equals} {})", column.of(a), column.of(b))).join(" AND ")
    }

    /// Whether the rows differ in a column with one of the roles that `counts` accepts.
    pub(crate) fn differs(&self, a: &str, b: &str, counts: impl Fn(Role) -> bool) -> String {
        let compared = self.columns.iter().filter(|column| column.role != Role::Key && counts(column.role));
        sql::any(compared.map(|column| column.differs(a, b)))
    }

    /// Whether the same segments would make other versions now than they did `before`.
    pub(crate) fn versions_differently_from(&self, before: &Self) -> bool {
        let rule = |column: &Column| (column.role == Role::Tracked).then_some(column.filled_at);
        // As numbers, 10.5 and 10.50 are one version.
        let is_parsed = |was: &Column, now: &Column| was.column_type == ColumnType::Text && now.column_type.is_number();
        let changed = |now: &Column| {
            before.columns.iter().any(|was| was.id == now.id && (rule(was) != rule(now) || is_parsed(was, now)))
        };
        self.strategy() != Strategy::Overwrite && self.columns.iter().any(changed)
    }

    /// Whether some columns have ceased to be tracked since `before`, and all else is as it was.
    pub(crate) fn only_tracks_less_than(&self, before: &Self) -> bool {
        let tracked_alike = |now: &Column| before.columns.iter().all(|was| was.id != now.id || was == now);
        self.tracked().all(tracked_alike)
    }

    /// Whether `new`, observed right after `old`, starts a version.
    pub(crate) fn starts_version(&self, new: &str, old: &str) -> String {
        sql::any(self.tracked().map(|column| match column.filled_at {
            None => column.differs(new, old),
            Some(at) => format!(
                "({} AND NOT ({} IS NULL AND {new}.observed_at <= {}))",
                column.differs(new, old),
                column.of(old),
                at.sql()
            ),
        }))
    }
}

fn is_named(name: &str) -> String {
    format!("lower(table_name) = lower({})", name.trim().sql())
}

fn read_columns(warehouse: &Warehouse, table_ids: impl Iterator<Item = i64>) -> Result<HashMap<i64, Vec<Column>>> {
    let sql = format!(
        "SELECT table_id, column_id, column_name, type, role, in_scope, epoch_us(filled_at)
         FROM _annals.stored_columns WHERE table_id IN ({}) ORDER BY position",
        table_ids.format(", ")
    );
    let rows: Vec<(_, _, _, String, String, _, Option<_>)> = warehouse.rows(&sql, |row| row.try_into())?;
    let columns = rows.into_iter().map(|(table_id, id, name, column_type, role, in_scope, filled_at)| {
        let role = serde_json::from_value(role.into()).or_fail("reading a column's role")?;
        Ok((
            table_id,
            Column {
                id,
                name,
                column_type: column_type.parse()?,
                role,
                in_scope,
                filled_at: filled_at.map(time::from_micros),
            },
        ))
    });
    columns.process_results(|columns| columns.into_group_map())
}
