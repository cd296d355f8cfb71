//! A stored table, and the pieces of SQL that follow from its columns.

pub(crate) mod relation;
pub(crate) mod typed_key;

use std::collections::HashMap;

use annals_core::config::{EngineKind, Settings, Strategy, same_name};
use annals_core::sql::{self, Literal, ident};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::relation::Relation;
use crate::dialect::{DUCKDB, Dialect};

/// The end of an open segment, in DuckDB's own queries that treat open and closed ones alike.
pub const FOREVER: &str = DUCKDB.forever;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Key,
    Tracked,
    Overwrite,
    PunchThrough,
    /// Dates the rows. Kept in place like `Overwrite`, but a new timestamp alone is not reported as a change.
    #[serde(rename = "stamp")]
    Timestamp,
    /// It was stored before `ignore` named it. Nothing shows its values, and later rows have none.
    Ignored,
}

impl Role {
    /// Whether a new value in such a column is reported as a change.
    pub fn is_reported(self) -> bool {
        !matches!(self, Self::Timestamp | Self::Ignored)
    }
}

/// Names of the source's columns that are not stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeftOut {
    /// Those that `alter --drop-column` has erased. They are ignored whatever the settings say.
    pub erased: Vec<String>,
    /// The ignored ones that the source has dropped, so that a column which it adds later is not taken for one.
    pub dropped_by_source: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub id: i64,
    pub name: String,
    pub column_type: ColumnType,
    pub role: Role,
    pub in_scope: bool,
    pub filled_at: Option<Time>,
}

impl Column {
    /// The column in storage. Users' names appear only in views, so none can clash with the catalog.
    pub fn stored(&self) -> String {
        format!("c{}", self.id)
    }

    pub fn of(&self, alias: &str) -> String {
        format!("{alias}.c{}", self.id)
    }

    /// The value as text that a person reads.
    pub fn text_of(&self, alias: &str) -> String {
        self.as_text(&self.of(alias))
    }

    /// `value` is an expression of this column's type.
    pub fn as_text(&self, value: &str) -> String {
        DUCKDB.canonical_text(value, self.column_type)
    }

    /// Its name in storage and its type, for `Engine::create`.
    pub fn definition(&self) -> (String, ColumnType) {
        (self.stored(), self.column_type)
    }

    pub fn differs(&self, a: &str, b: &str) -> String {
        format!("({} IS DISTINCT FROM {})", self.of(a), self.of(b))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub id: i64,
    pub name: String,
    pub settings: Settings,
    /// In the order that users see.
    pub columns: Vec<Column>,
    pub source_columns: Vec<String>,
    pub next_version_id: i64,
    pub newest: Option<Time>,
    pub undoable_run: Option<i64>,
    pub views_digest: Option<String>,
    pub pruned_to: Option<Time>,
    pub forgets: bool,
    pub imported: bool,
    /// The folder of its files, if it is on Spark.
    pub generation: Option<String>,
    pub left_out: LeftOut,
    /// The sequence number of its last change, if it has a change table.
    pub last_change: Option<i64>,
    /// Grows whenever its views may have changed by more than new segments and the end of open ones.
    pub restatements: i64,
}

impl Table {
    pub fn strategy(&self) -> Strategy {
        self.settings.strategy.unwrap_or_default()
    }

    pub fn engine(&self) -> EngineKind {
        if self.generation.is_some() { EngineKind::Spark } else { EngineKind::Duckdb }
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    /// In the order in which the key was given.
    pub fn key(&self) -> Vec<&Column> {
        self.settings.key.iter().filter_map(|name| self.column(name)).collect()
    }

    /// The columns that users see.
    pub fn shown(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role != Role::Ignored)
    }

    /// Whether its timeline has values that were replaced in place, which no view shows.
    pub fn has_replaced_values(&self) -> bool {
        let is_in_place =
            |column: &Column| matches!(column.role, Role::Overwrite | Role::PunchThrough | Role::Timestamp);
        self.strategy() == Strategy::Overwrite || self.columns.iter().any(is_in_place)
    }

    /// Whether something has been erased from it, or is ignored, that a copy of it may still have.
    pub fn withholds(&self) -> bool {
        self.forgets
            || self.pruned_to.is_some()
            || !self.left_out.erased.is_empty()
            || self.shown().count() < self.columns.len()
    }

    pub fn scope(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.in_scope)
    }

    pub fn tracked(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role == Role::Tracked)
    }

    pub fn punches_through(&self) -> bool {
        self.columns.iter().any(|column| column.role == Role::PunchThrough)
    }

    pub fn open(&self) -> Relation {
        Relation::Open(self.id)
    }

    pub fn closed(&self) -> Relation {
        Relation::Closed(self.id)
    }

    pub fn notes(&self) -> Relation {
        Relation::Notes(self.id)
    }

    pub fn storage(&self) -> [Relation; 3] {
        [self.open(), self.closed(), self.notes()]
    }

    /// It has one from its first sink on.
    pub fn changes(&self) -> Option<Relation> {
        self.last_change.map(|_| Relation::Changes(self.id))
    }

    /// Every relation that has its columns.
    pub fn relations(&self) -> impl Iterator<Item = Relation> {
        self.storage().into_iter().chain(self.changes())
    }

    pub fn topic(&self) -> &str {
        self.settings.topic.as_ref().unwrap_or(&self.name)
    }

    /// Open segments, and closed ones that reach `since`, as one relation.
    pub fn segments(&self, since: Option<Time>) -> String {
        self.segments_in(DUCKDB, since)
    }

    /// The same for either engine.
    pub fn segments_in(&self, dialect: Dialect, since: Option<Time>) -> String {
        self.segments_where(dialect, since, "true")
    }

    /// Those of them that meet a condition on `s`.
    pub fn segments_where(&self, dialect: Dialect, since: Option<Time>, condition: &str) -> String {
        let shared =
            format!("rowid AS row_id, {}, observed_at, valid_from, version_id, run, fingerprint", self.all("s"));
        let recent = since.map_or_else(|| "true".into(), |since| format!("valid_to >= {}", dialect.time(since)));
        format!(
            "(SELECT {shared}, {forever} AS valid_to, NULL::BIGINT AS end_run, false AS superseded FROM {open} s WHERE {condition}
              UNION ALL
              SELECT {shared}, valid_to, end_run, superseded FROM {closed} s WHERE {recent} AND {condition})",
            forever = dialect.forever, open = self.open(), closed = self.closed()
        )
    }

    /// The keys of which something was observed from a time on, as a relation.
    pub fn keys_observed_since(&self, since: Time) -> String {
        let ([open, closed, notes], keys, since) = (self.storage(), self.keys("s"), since.sql());
        format!(
            "(SELECT {keys} FROM {open} s WHERE observed_at >= {since}
              UNION ALL SELECT {keys} FROM {closed} s WHERE valid_to >= {since}
              UNION ALL SELECT {keys} FROM {notes} s WHERE observed_at >= {since} AND kind IN ('seen', 'gone'))"
        )
    }

    /// `alias.c1, alias.c2, ...`
    pub fn all(&self, alias: &str) -> String {
        self.columns.iter().map(|column| column.of(alias)).join(", ")
    }

    /// `alias.c1 AS "id", ...`, of the columns that users see.
    pub fn all_named(&self, alias: &str) -> String {
        self.shown().map(|column| format!("{} AS {}", column.of(alias), ident(&column.name))).join(", ")
    }

    pub fn keys(&self, alias: &str) -> String {
        self.key().iter().map(|column| column.of(alias)).join(", ")
    }

    /// Each part of the key as text.
    pub fn key_texts(&self, alias: &str) -> String {
        self.key().iter().map(|column| format!("coalesce({}, '')", column.text_of(alias))).join(", ")
    }

    /// `id=17`, for a message.
    pub fn key_text(&self, alias: &str) -> String {
        self.key_text_in(DUCKDB, alias)
    }

    /// The same for either engine.
    pub fn key_text_in(&self, dialect: Dialect, alias: &str) -> String {
        let part = |column: &&Column| {
            let value = dialect.canonical_text(&column.of(alias), column.column_type);
            format!("{} || '=' || coalesce({value}, '')", dialect.text(&column.name))
        };
        self.key().iter().map(part).join(" || ', ' || ")
    }

    /// In part of a compound key, NULL is a value.
    pub fn same_key(&self, a: &str, b: &str) -> String {
        let key = self.key();
        let equals = if key.len() == 1 { "=" } else { "IS NOT DISTINCT FROM" };
        key.iter().map(|column| format!("({} {equals} {})", column.of(a), column.of(b))).join(" AND ")
    }

    /// Whether the rows differ in a column with one of the roles that `counts` accepts.
    pub fn differs(&self, a: &str, b: &str, counts: impl Fn(Role) -> bool) -> String {
        let compared = self.columns.iter().filter(|column| column.role != Role::Key && counts(column.role));
        sql::any(compared.map(|column| column.differs(a, b)))
    }

    /// Whether the same segments would show otherwise in its views than they did `before`, but for added columns.
    pub fn shows_differently_from(&self, before: &Self) -> bool {
        let shape = |table: &Self| (table.strategy(), table.settings.layout, table.settings.max_values);
        let now: HashMap<_, _> =
            self.columns.iter().map(|now| (now.id, (&now.name, now.column_type, now.role))).collect();
        let stays = |was: &Column| now.get(&was.id) == Some(&(&was.name, was.column_type, was.role));
        shape(self) != shape(before)
            || !before.columns.iter().all(stays)
            || self.punches_through() != before.punches_through()
    }

    /// Whether the same segments would make other versions now than they did `before`.
    pub fn versions_differently_from(&self, before: &Self) -> bool {
        let rule = |column: &Column| (column.role == Role::Tracked).then_some(column.filled_at);
        // As numbers, 10.5 and 10.50 are one version.
        let is_parsed = |was: &Column, now: &Column| was.column_type == ColumnType::Text && now.column_type.is_number();
        let changed = |now: &Column| {
            before.columns.iter().any(|was| was.id == now.id && (rule(was) != rule(now) || is_parsed(was, now)))
        };
        self.strategy() != Strategy::Overwrite && self.columns.iter().any(changed)
    }

    /// Whether some columns have ceased to be tracked since `before`, and all else is as it was.
    pub fn only_tracks_less_than(&self, before: &Self) -> bool {
        let tracked_alike = |now: &Column| before.columns.iter().all(|was| was.id != now.id || was == now);
        self.tracked().all(tracked_alike)
    }

    /// Whether `new`, observed right after `old`, starts a version.
    pub fn starts_version(&self, dialect: Dialect, new: &str, old: &str) -> String {
        sql::any(self.tracked().map(|column| match column.filled_at {
            None => column.differs(new, old),
            Some(at) => format!(
                "({} AND NOT ({} IS NULL AND {new}.observed_at <= {}))",
                column.differs(new, old),
                column.of(old),
                dialect.time(at)
            ),
        }))
    }
}
