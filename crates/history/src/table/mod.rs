//! A stored table, and the pieces of SQL that follow from its columns.

pub(crate) mod by_type;
pub mod displaced;
pub mod presentation;
pub(crate) mod relation;
pub mod transform;
pub(crate) mod typed_key;

use std::collections::{BTreeMap, HashMap};

use annals_core::config::{EngineKind, Plan, Settings, Shard, Strategy, same_name};
use annals_core::error::Result;
use annals_core::sql::{self, Literal, ident};
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::relation::Relation;
use self::transform::{Hashing, Transform};
use crate::dialect::{DUCKDB, Dialect};

/// The end of an open segment, in DuckDB's own queries that treat open and closed ones alike.
pub const FOREVER: &str = DUCKDB.forever;

/// How the names of annals' own columns start. No source's may.
pub const PRIVATE: &str = "_annals_";
/// The column that numbers the equal rows of a table without a key, from 1. With all the others, it is their key.
pub const COPY: &str = "_annals_copy";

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

/// The names that `alter` has taken from a table and from its columns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FormerNames {
    pub table: Vec<String>,
    /// Each with the present name, under which an input's column of that name is still stored.
    pub columns: BTreeMap<String, String>,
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
    /// Whether it is annals' own, and no source's.
    pub fn is_private(&self) -> bool {
        self.name.starts_with(PRIVATE)
    }

    pub fn is_shown(&self) -> bool {
        self.role != Role::Ignored && !self.is_private()
    }

    /// The name of the private column that keeps those of its values which `normalize` has changed in the past.
    pub fn name_as_read(&self) -> String {
        format!("{PRIVATE}as_read_{}", self.id)
    }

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
    pub former_names: FormerNames,
    /// By column id, for the columns that have one.
    pub transforms: BTreeMap<i64, Transform>,
    /// `None` if it is yet to be looked up.
    pub first_load: Option<presentation::FirstLoad>,
    /// `None` until a run displaces a segment.
    pub displaced: Option<displaced::Displaced>,
    /// Only during `storage::while_blank`.
    pub is_blank: bool,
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

    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }

    /// A column that it does not have yet.
    pub fn new_column(&self, name: &str, column_type: ColumnType, role: Role) -> Column {
        let id = self.columns.iter().map(|column| column.id).max().unwrap_or(0) + 1;
        Column { id, name: name.into(), column_type, role, in_scope: false, filled_at: None }
    }

    pub fn hashing(&self, column: &Column) -> Option<&Hashing> {
        self.transforms.get(&column.id)?.hashing.as_ref()
    }

    /// How its inputs are read, as far as that is known without one. `section` is its own in the config.
    pub fn plan(&self, section: Option<Settings>) -> Result<Plan> {
        let key = if self.settings.is_keyless() { vec![] } else { self.settings.key.clone() };
        Plan::new(
            &self.name,
            self.with_former_names(section.unwrap_or_else(|| Settings { key, ..self.settings.clone() })),
        )
    }

    /// Settings in which `rename` also has what `alter --rename-column` has done.
    pub fn with_former_names(&self, mut settings: Settings) -> Settings {
        for (former, present) in &self.former_names.columns {
            let is_outdated = |stored: &&mut String| same_name(stored, former) && self.column(former).is_none();
            settings.rename.values_mut().filter(is_outdated).for_each(|stored| stored.clone_from(present));
            if !settings.rename.keys().any(|source| same_name(source, former)) {
                settings.rename.insert(former.clone(), present.clone());
            }
        }
        settings
    }

    /// The same table, as if these columns were its key.
    pub fn keyed_by(&self, key: &[String]) -> Self {
        Self { settings: Settings { key: key.into(), ..self.settings.clone() }, ..self.clone() }
    }

    /// The names of the columns by which users know a row. Equal rows of a table without a key are all one to them.
    pub fn visible_key(&self) -> Vec<String> {
        self.key().into_iter().filter(|column| !column.is_private()).map(|column| column.name.clone()).collect()
    }

    /// A condition: the row `alias` is of the shard, if there is one.
    pub fn in_shard(&self, shard: Option<&Shard>, alias: &str) -> String {
        let condition =
            |shard: &Shard| Some(format!("{} = {}", self.column(&shard.column)?.of(alias), shard.name.sql()));
        shard.and_then(condition).unwrap_or_else(|| "true".into())
    }

    /// In the order in which the key was given.
    pub fn key(&self) -> Vec<&Column> {
        self.settings.key.iter().filter_map(|name| self.column(name)).collect()
    }

    /// The columns that users see.
    pub fn shown(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.is_shown())
    }

    /// The columns of the source that are stored, and that nothing shows.
    pub fn ignored(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role == Role::Ignored && !column.is_private())
    }

    /// Whether its timeline has values that were replaced in place, which no view shows.
    pub fn has_replaced_values(&self) -> bool {
        let is_in_place =
            |column: &Column| matches!(column.role, Role::Overwrite | Role::PunchThrough | Role::Timestamp);
        self.strategy() == Strategy::Overwrite || self.columns.iter().any(is_in_place)
    }

    /// Whether something has been erased from it, or is ignored or hashed, that a copy of it may still have.
    pub fn withholds(&self) -> bool {
        self.forgets
            || self.pruned_to.is_some()
            || !self.left_out.erased.is_empty()
            || self.ignored().next().is_some()
            || self.columns.iter().any(|column| self.hashing(column).is_some())
    }

    pub fn scope(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.in_scope)
    }

    pub fn tracked(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.role == Role::Tracked)
    }

    /// Whether what DuckDB spends on each column, whatever the rows, is worth sparing.
    pub fn is_wide(&self) -> bool {
        self.columns.len() >= 500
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

    /// Every relation that has its columns, but that of the displaced segments, which is in DuckDB on either engine.
    pub fn relations(&self) -> impl Iterator<Item = Relation> {
        let storage = (!self.is_blank).then(|| self.storage());
        storage.into_iter().flatten().chain(self.changes())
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
        self.key().iter().filter(|column| !column.is_private()).map(part).join(" || ', ' || ")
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
            || !self.settings.is_presented_as(&before.settings)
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
