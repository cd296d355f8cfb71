//! Changes in a spool. Their shapes and hints stay in memory.

use std::sync::{Arc, LazyLock};

use indexmap::IndexSet;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shapes::Shapes;
use super::{Change, Shape};
use crate::spool::Spooled;

pub trait HoldsChanges {
    fn changes(&self) -> &[Change];

    fn changes_mut(&mut self) -> &mut [Change];
}

impl HoldsChanges for Change {
    fn changes(&self) -> &[Change] {
        std::slice::from_ref(self)
    }

    fn changes_mut(&mut self) -> &mut [Change] {
        std::slice::from_mut(self)
    }
}

#[derive(Default)]
pub struct ShapesAndHints {
    shapes: Shapes,
    hints: IndexSet<&'static str>,
}

/// What a change has when it is read from the file, until it is given its own.
pub(super) fn no_shape() -> Arc<Shape> {
    static NONE: LazyLock<Arc<Shape>> = LazyLock::new(Arc::default);
    NONE.clone()
}

impl<T: HoldsChanges + Clone + Serialize + DeserializeOwned> Spooled for T {
    type Shared = ShapesAndHints;

    fn heap_bytes(&self) -> usize {
        self.changes().iter().map(Change::size).sum()
    }

    fn number_shared(&self, shared: &mut ShapesAndHints, numbers: &mut Vec<usize>) {
        numbers.extend(self.changes().iter().map(|change| match change {
            Change::Bad { hint, .. } => shared.hints.insert_full(hint).0,
            other => other.shape().map_or(0, |shape| shared.shapes.number(shape)),
        }));
    }

    fn restore_shared(&mut self, shared: &ShapesAndHints, numbers: &mut impl Iterator<Item = usize>) {
        for (change, number) in self.changes_mut().iter_mut().zip(numbers) {
            match change {
                Change::Insert(shape, _) | Change::Update(shape, ..) | Change::Delete(shape, _) => {
                    *shape = shared.shapes.get(number).clone();
                }
                Change::Bad { hint, .. } => *hint = shared.hints[number],
                Change::Truncate | Change::NeedsSnapshot { .. } | Change::Statement(..) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::change::Cell;
    use crate::spool::Spool;

    #[test]
    fn changes_come_back_with_their_shapes_and_hints() {
        let shape = |key: &str| Arc::new(Shape { columns: vec![], primary_key: vec![key.into()] });
        let row = || [Cell::Value(b"1"), Cell::Null, Cell::Absent].into_iter().collect();
        let mut spool = Spool::default();
        spool.extend([
            Change::Insert(shape("a"), row()),
            Change::bad("why", "the way out"),
            Change::Update(shape("b"), Some(row()), row()),
            Change::Delete(shape("a"), row()),
        ]);
        spool.move_to_disk();
        let changes: Vec<_> = spool.into_items().try_collect().unwrap();
        let keys = changes.iter().filter_map(Change::shape).map(|shape| shape.primary_key.concat());
        assert_eq!(keys.collect_vec(), ["a", "b", "a"]);
        assert!(matches!(&changes[1], Change::Bad { reason, hint: "the way out", .. } if reason == "why"));
        assert!(changes.iter().filter_map(Change::row).all(|own| *own == row()));
    }
}
