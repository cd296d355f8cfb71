//! The distinct shapes among many changes.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexSet;

use super::Shape;

/// So many are known by their address, which spares hashing their columns for each change.
const RECENT: usize = 16;

#[derive(Default)]
pub(super) struct Shapes {
    all: IndexSet<Arc<Shape>>,
    recent: VecDeque<(Arc<Shape>, usize)>,
}

impl Shapes {
    /// They are numbered as they first come.
    pub(super) fn number(&mut self, shape: &Arc<Shape>) -> usize {
        if let Some((_, number)) = self.recent.iter().find(|(known, _)| Arc::ptr_eq(known, shape)) {
            return *number;
        }
        let (number, _) = self.all.insert_full(shape.clone());
        self.recent.truncate(RECENT - 1);
        self.recent.push_front((shape.clone(), number));
        number
    }

    pub(super) fn get(&self, number: usize) -> &Arc<Shape> {
        &self.all[number]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Shape>> {
        self.all.iter()
    }
}
