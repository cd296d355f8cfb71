//! The binlog has no rows for what a foreign key's cascade does. So the tables that it starts from are watched too,
//! and a change there that may have cascaded calls for a snapshot.

use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::config::{Plan, Settings};
use annals_core::error::Result;
use itertools::Itertools;

use super::binlog::Wanted;
use super::definition::Cascade;

/// A table whose changes may cascade into a watched one.
pub(super) struct Parent {
    /// The watched table's index.
    child: usize,
    cascade: Cascade,
    /// Its key is the columns that are referred to, so that their old values are decoded.
    plan: Plan,
}

impl Parent {
    pub(super) fn new(child: usize, cascade: &Cascade) -> Result<Self> {
        let plan = Plan::new("parent", Settings { key: cascade.columns.clone(), ..Settings::default() })?;
        Ok(Self { child, cascade: cascade.clone(), plan })
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        Wanted::new(Some(&self.cascade.schema), &self.cascade.parent, &self.plan)
    }

    /// What a change of the parent means for the child.
    pub(super) fn needs_snapshot(&self, change: &Change) -> Option<(usize, Change)> {
        let Cascade { name, on_delete, on_update, .. } = &self.cascade;
        let may_cascade = match change {
            Change::Insert(..) | Change::Statement(..) | Change::Truncate => false,
            Change::Delete(..) => *on_delete,
            Change::Update(shape, Some(before), after) => {
                *on_update && self.key(shape, before) != self.key(shape, after)
            }
            Change::NeedsSnapshot { wrote_rows, .. } => *wrote_rows,
            Change::Update(..) | Change::Bad { .. } => true,
        };
        let why = || format!("the binlog does not show the rows that the foreign key {name} may have changed");
        may_cascade.then(|| (self.child, Change::NeedsSnapshot { why: why(), wrote_rows: true }))
    }

    fn key<'a>(&self, shape: &Shape, row: &'a Row) -> Vec<Cell<'a>> {
        let cells = shape.columns.iter().zip(row.cells());
        cells
            .filter(|(column, _)| self.plan.lists(&self.cascade.columns, &column.name))
            .map(|(_, cell)| cell)
            .collect_vec()
    }
}
