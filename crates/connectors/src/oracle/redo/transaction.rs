//! The records of one transaction that stand, once its rollbacks to savepoints are taken out.

use std::collections::BTreeSet;

use annals_core::change::Change;
use annals_core::error::Result;
use annals_core::spool::Spool;

use super::{Record, RedoDecoder};

#[derive(Default)]
pub(crate) struct Transaction {
    records: Spool<Record>,
    /// The indexes of those that are undone, though later ones stand.
    undone: BTreeSet<usize>,
    /// A statement whose text goes on in the next record.
    unfinished: Option<Record>,
}

impl Transaction {
    pub(crate) fn add(&mut self, record: Record) -> Result<()> {
        let record = match self.unfinished.take() {
            Some(first) => Record { text: first.text + &record.text, continued: record.continued, ..first },
            None => record,
        };
        if record.continued {
            self.unfinished = Some(record);
        } else if !record.undoes {
            self.records.push(record);
        } else if (1..=3).contains(&record.operation) {
            self.undo(&record)?;
        }
        Ok(())
    }

    /// A rollback to a savepoint undoes the last changes first. A row whose insert failed has no id of its own.
    fn undo(&mut self, undo: &Record) -> Result<()> {
        let has_no_id = |record: &Record| record.row_id.is_empty() || record.row_id.ends_with("AAAAAAAAAAAA");
        let mut last = None;
        let of_row = self.records.rposition(|index, record| {
            let is_change = record.is_of(undo) && (1..=3).contains(&record.operation) && !self.undone.contains(&index);
            last = last.or(is_change.then(|| (index, has_no_id(record) || has_no_id(undo))));
            is_change && record.row_id == undo.row_id
        })?;
        self.undone.extend(of_row.or(last.filter(|(_, is_undone)| *is_undone).map(|(index, _)| index)));
        while self.undone.last().is_some_and(|index| index + 1 == self.records.len()) {
            self.undone.pop_last();
            self.records.truncate(self.records.len() - 1);
        }
        Ok(())
    }

    /// Hands over its changes to one table, each with its record.
    pub(crate) fn each_change(
        &self,
        table: (&str, &str),
        rows: &mut RedoDecoder,
        mut each: impl FnMut(&Record, Change),
    ) -> Result<()> {
        rows.begin_transaction();
        self.each_record(|record| {
            if (&*record.schema, &*record.table) == table {
                record.change(rows).into_iter().for_each(|change| each(record, change));
            }
        })
    }

    pub(super) fn each_record(&self, mut see: impl FnMut(&Record)) -> Result<()> {
        self.records.scan(|index, record| {
            if !self.undone.contains(&index) {
                see(record);
            }
        })?;
        self.unfinished.iter().for_each(see);
        Ok(())
    }
}
