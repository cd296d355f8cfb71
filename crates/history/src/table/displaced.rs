//! The SQL that reads a table's displaced segments.
//!
//! An undo may narrow a column until it no longer holds what the undone run had loaded, or take it away. Such values are
//! kept as text, in further columns that only this relation has.

use std::collections::BTreeMap;

use annals_core::value::ColumnType;
use chrono_tz::Tz;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::relation::Relation;
use super::typed_key::parsed;
use super::{Column, Table};
use crate::dialect::DUCKDB;

/// The columns of a displaced segment that a stored one has too.
pub(crate) const SEGMENT: &str = "observed_at, valid_from, valid_to, version_id, run, end_run, superseded";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Displaced {
    /// For each column that has such texts, by its id: a type that holds them all.
    pub former_types: BTreeMap<i64, ColumnType>,
    pub withdrawn: Vec<Withdrawn>,
}

/// A column that an undo has taken away. Its texts wait for the next column of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Withdrawn {
    pub name: String,
    /// The column that has them.
    pub stored: String,
    pub column_type: ColumnType,
    /// `Hashing::key_check`, if they are hashes.
    pub key_check: Option<String>,
}

impl Column {
    /// The name of the column that has those texts of it.
    pub(crate) fn former(&self) -> String {
        format!("w{}", self.id)
    }
}

impl Table {
    pub fn displaced(&self) -> Option<Relation> {
        self.displaced.as_ref().map(|_| Relation::Displaced(self.id))
    }

    pub(crate) fn former_type(&self, column: &Column) -> Option<ColumnType> {
        self.displaced.as_ref()?.former_types.get(&column.id).copied()
    }

    /// The same table, in types that hold its displaced values too.
    pub(crate) fn widened(&self) -> Self {
        let widened = |column: &Column| {
            let column_type = column.column_type.join(self.former_type(column).unwrap_or_default());
            Column { column_type, ..column.clone() }
        };
        Self { columns: self.columns.iter().map(widened).collect(), ..self.clone() }
    }

    /// The stored columns of a segment `s`, in the types of `shape`.
    pub(crate) fn values_as(&self, shape: &Self, is_displaced: bool) -> String {
        let value = |(own, to): (&Column, &Column)| {
            let value = match own.column_type == to.column_type {
                true => own.of("s"),
                false => DUCKDB.retyped(&own.of("s"), own.column_type, to.column_type, self.zone()),
            };
            match self.former_type(own) {
                Some(_) if is_displaced => {
                    format!("coalesce({}, {value}) AS {}", parsed(to, &own.former()), own.stored())
                }
                _ => format!("{value} AS {}", own.stored()),
            }
        };
        self.columns.iter().zip(&shape.columns).map(value).join(", ")
    }

    /// Its displaced segments as a relation, in the types of `shape`. A value that those cannot hold is NULL.
    pub(crate) fn displaced_segments(&self, shape: &Self) -> Option<String> {
        let (relation, values) = (self.displaced()?, self.values_as(shape, true));
        Some(format!("(SELECT rowid AS row_id, {values}, {SEGMENT}, placed_by, displaced_by FROM {relation} s)"))
    }

    /// The segments that it has or has had, as a relation of the stored columns, `valid_from`, `valid_to` and `is_open`.
    pub(crate) fn segments_ever(&self) -> String {
        let shared = format!("SELECT {}, valid_from, valid_to", self.all("s"));
        let displaced = self.displaced_segments(self).map(|rows| format!("UNION ALL {shared}, false FROM {rows} s"));
        format!(
            "({shared}, valid_to = {} AS is_open FROM {} s {})",
            DUCKDB.forever,
            self.segments(None),
            displaced.unwrap_or_default()
        )
    }

    /// That of its timestamps without one.
    pub(crate) fn zone(&self) -> Tz {
        self.settings.timezone.as_ref().and_then(|name| name.parse().ok()).unwrap_or(Tz::UTC)
    }
}
