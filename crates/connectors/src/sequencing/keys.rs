//! Which keys an event is about, by a digest of each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use annals_core::change::event::Event;
use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::config::Plan;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(crate) struct Keys<'a> {
    plan: &'a Plan,
    /// For each shape that was met, the positions of the key's columns. Holding a shape keeps its address its own.
    layouts: RefCell<HashMap<*const Shape, KeyOfShape>>,
}

type KeyOfShape = (Arc<Shape>, Vec<usize>);

impl<'a> Keys<'a> {
    pub(crate) fn new(plan: &'a Plan) -> Self {
        Self { plan, layouts: RefCell::default() }
    }

    /// Those that it writes, ends or leaves.
    pub(super) fn of(&self, event: &Event) -> Vec<u64> {
        let mut keys: Vec<_> =
            event.changes.iter().flat_map(|change| [self.before(change), self.after(change)]).flatten().collect();
        keys.dedup();
        keys
    }

    /// That of the row which it leaves or deletes.
    pub(super) fn after(&self, change: &Change) -> Option<u64> {
        Some(self.digest(change.shape()?, change.row()?, change.row()?))
    }

    /// That which the row had.
    pub(super) fn before(&self, change: &Change) -> Option<u64> {
        match change {
            Change::Update(shape, Some(before), after) => Some(self.digest(shape, before, after)),
            other => self.after(other),
        }
    }

    /// `other` has the cells that `row` leaves out.
    fn digest(&self, shape: &Arc<Shape>, row: &Row, other: &Row) -> u64 {
        let (plan, mut layouts) = (self.plan, self.layouts.borrow_mut());
        let (_, positions) = layouts.entry(Arc::as_ptr(shape)).or_insert_with(|| {
            let key = if plan.settings.key.is_empty() { &shape.primary_key } else { &plan.settings.key };
            let position = |name: &String| {
                shape.columns.iter().position(|column| plan.means(name, plan.stored_name(&column.name)))
            };
            (shape.clone(), key.iter().filter_map(position).collect())
        });
        positions.iter().fold(0, |digest, position| {
            let cell =
                [row, other].iter().filter_map(|row| row.cells().nth(*position)).find(|cell| *cell != Cell::Absent);
            xxh3_64_with_seed(if let Some(Cell::Value(bytes)) = cell { bytes } else { b"\0" }, digest)
        })
    }
}
