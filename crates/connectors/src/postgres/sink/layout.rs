//! What Postgres is to have of a table: the names, types and indexes of its tables, and what its view and function read.

use annals_core::error::Result;
use annals_core::sink::{Grain, TableViews, Validity, View};
use annals_core::value::ColumnType::{self, *};
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// In bytes. Postgres cuts a longer name short.
pub(super) const LONGEST_NAME: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
/// Holds each row's id, in a table whose view has no column for that.
const ID_COLUMN: &str = "_annals_id";

/// The sink stores it, to tell what it has made. So later releases must read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    /// One for each of `views_of`.
    pub(super) tables: Vec<TableLayout>,
    /// The names of `T_current` and of `T_as_of`.
    pub(super) view: String,
    pub(super) function: String,
    /// The source's columns, which those two give.
    pub(super) shown: Vec<String>,
    /// The table that has just the current rows, if there is one.
    pub(super) current: Option<String>,
    pub(super) versions: Option<Versions>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TableLayout {
    pub(super) name: String,
    /// The view's, and then `ID_COLUMN` if it needs that.
    pub(super) columns: Vec<Column>,
    /// The column that has each row's id.
    pub(super) id: String,
    pub(super) has_unique_ids: bool,
    /// The columns of its index for a lookup by key and time.
    pub(super) lookup: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    /// One that Postgres has.
    pub(super) column_type: ColumnType,
}

/// The table that has every version, and its columns that date them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Versions {
    pub(super) table: String,
    pub(super) from: String,
    pub(super) to: String,
    pub(super) open_end: Option<Time>,
    /// As `TableViews::horizon`.
    pub(super) horizon: Option<(Time, String)>,
}

/// Those that get a table each.
pub(super) fn views_of<'a>(table: &'a TableViews) -> impl Iterator<Item = &'a dyn View> {
    table.published.iter().chain(&table.private_versions).map(|view| &**view as &dyn View)
}

impl Layout {
    pub(super) fn of(table: &TableViews) -> Result<Self> {
        let mut layout = Self {
            view: shortened(table.current.name()),
            function: shortened(&format!("{}_as_of", table.name)),
            shown: table.current.columns()?.iter().map(|(name, _)| column_name(name)).collect(),
            ..Self::default()
        };
        for view in views_of(table) {
            let copy = TableLayout::of(view, &table.key)?;
            match view.grain() {
                Grain::CurrentRow => layout.current = Some(copy.name.clone()),
                Grain::Version(Validity { from, to, open_end, .. }) => {
                    let (from, to, horizon) = (column_name(&from), column_name(&to), table.horizon.clone());
                    layout.versions = Some(Versions { table: copy.name.clone(), from, to, open_end, horizon });
                }
                Grain::Key | Grain::Change { .. } => {}
            }
            layout.tables.push(copy);
        }
        Ok(layout)
    }

    pub(super) fn table(&self, name: &str) -> Option<&TableLayout> {
        self.tables.iter().find(|table| table.name == name)
    }

    /// The names of its tables and of its view.
    pub(super) fn relations(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().map(|table| &table.name).chain([&self.view])
    }
}

impl TableLayout {
    fn of(view: &dyn View, key: &[String]) -> Result<Self> {
        let column = |(name, column_type): (String, ColumnType)| -> Result<Column> {
            // Postgres's timestamps end at microseconds, and most columns of nanoseconds have no more than that.
            let column_type = match column_type {
                TimestampNs if view.has_nanoseconds(&name)? => Text,
                other => in_postgres(other),
            };
            Ok(Column { name: column_name(&name), column_type })
        };
        let mut columns: Vec<_> = view.columns()?.into_iter().map(column).try_collect()?;
        let grain = view.grain();
        let (id, time) = match &grain {
            Grain::Version(validity) => (column_name(&validity.version_id), Some(&validity.from)),
            Grain::Change { changed_at } => (ID_COLUMN.into(), Some(changed_at)),
            Grain::CurrentRow | Grain::Key => (ID_COLUMN.into(), None),
        };
        if id == ID_COLUMN {
            columns.push(Column { name: id.clone(), column_type: ColumnType::BIGINT });
        }
        Ok(Self {
            name: shortened(view.name()),
            columns,
            id,
            has_unique_ids: !matches!(grain, Grain::Change { .. }),
            lookup: key.iter().chain(time).map(|name| column_name(name)).collect(),
        })
    }

    /// Whether its last column is the id, which the view lacks.
    pub(super) fn adds_id(&self) -> bool {
        self.id == ID_COLUMN
    }

    pub(super) fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }
}

impl Column {
    /// Its type, as `format_type` writes it.
    pub(super) fn declared(&self) -> String {
        match self.column_type {
            Boolean => "boolean",
            Integer { bits: 16, .. } => "smallint",
            Integer { bits: 32, .. } => "integer",
            Integer { .. } => "bigint",
            Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
            Float => "real",
            Double => "double precision",
            Date => "date",
            ColumnType::Time => "time without time zone",
            Timestamp | TimestampNs => "timestamp without time zone",
            TimestampTz => "timestamp with time zone",
            Uuid => "uuid",
            Json => "jsonb",
            Blob => "bytea",
            Unknown | Numeric | ColumnType::Duration | Text => "text",
        }
        .into()
    }
}

/// The narrowest type that Postgres has for a column's values.
fn in_postgres(column_type: ColumnType) -> ColumnType {
    match column_type {
        Integer { bits: 64, signed: false } => Decimal { precision: 20, scale: 0 },
        Integer { bits, signed: false } => Integer { bits: 2 * bits, signed: true },
        Integer { bits, signed: true } => Integer { bits: bits.max(16), signed: true },
        TimestampNs => Timestamp,
        Unknown | Numeric => Text,
        same => same,
    }
}

/// A name that is too long ends in a hash of the whole, so that two of them stay apart.
fn shortened(name: &str) -> String {
    if name.len() <= LONGEST_NAME {
        return name.into();
    }
    let end = format!("_{:08x}", xxh3_64(name.as_bytes()) as u32);
    format!("{}{end}", &name[..name.floor_char_boundary(LONGEST_NAME - end.len())])
}

fn column_name(name: &str) -> String {
    if SYSTEM_COLUMNS.contains(&name) { format!("{name}_") } else { shortened(name) }
}
