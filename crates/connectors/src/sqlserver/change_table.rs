//! The rows of SQL Server's change tables, from a server or a file.

use std::sync::Arc;

use annals_core::change::{Change, Row, Shape};

/// Joins the two rows of an update.
pub(crate) struct Pairing {
    shape: Arc<Shape>,
    before: Option<Row>,
}

impl Pairing {
    pub(crate) fn new(shape: Arc<Shape>) -> Self {
        Self { shape, before: None }
    }

    /// `None` for an update's first row.
    pub(crate) fn change(&mut self, operation: &str, row: Row) -> Option<Change> {
        let (shape, before) = (self.shape.clone(), self.before.take());
        Some(match (operation.trim(), before) {
            ("4", before) => Change::Update(shape, before, row),
            (_, Some(_)) => Self::unpaired(),
            ("1", _) => Change::Delete(shape, row),
            // Net changes have 5 for a row that is either new or changed.
            ("2" | "5", _) => Change::Insert(shape, row),
            ("3", _) => {
                self.before = Some(row);
                return None;
            }
            _ => Change::bad("__$operation is none of 1 to 5", "export the change table as it is"),
        })
    }

    /// The fault, if the last row began an update.
    pub(crate) fn finish(self) -> Option<Change> {
        self.before.map(|_| Self::unpaired())
    }

    fn unpaired() -> Change {
        Change::bad("an update's old row (__$operation 3) has no new one after it", "export whole transactions")
    }
}
