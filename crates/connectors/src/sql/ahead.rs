//! A view of one small table that was opened and read before its run, in two or three round trips.
//!
//! The run then asks what it always asks, and is answered from memory. The view stays open, so whatever was not foreseen
//! goes to the server, and sees the same rows.

use std::collections::HashMap;

use annals_core::error::{OrFail, Result};
use annals_core::input::{Batch, Parts, deferred};
use annals_core::value::ColumnType;
use arrow::array::{AsArray, BooleanArray};
use arrow::compute::{cast, filter};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::{EVERY_ROW, Select, TextRow};

/// By the server's own figure, a larger table is left to its run.
pub(crate) const SMALL_TABLE_BYTES: u64 = 8 << 20;
/// That figure can be outdated, or be of compressed values.
pub(super) const MOST_ROWS: usize = 100_000;
const MOST_BYTES: usize = 32 << 20;
const END: &str = "ROLLBACK";

#[derive(Default)]
pub struct Ahead {
    /// By statement. It is empty unless such a view is open.
    answers: HashMap<String, Vec<TextRow>>,
    rows: Option<Rows>,
    /// The view has ended, and the server is told with the next statement.
    owes_end: bool,
}

/// The rows of a table, of which a run may select any columns and some subsets.
pub(super) struct Rows {
    select: Select,
    batches: Vec<Batch>,
    /// Each filter that they serve, with the value that it wants in the last column, if it goes by that.
    filters: Vec<(String, Option<i64>)>,
}

impl Ahead {
    /// `answers` has an entry for each statement of a view that has just been opened.
    pub(crate) fn open(&mut self, answers: impl IntoIterator<Item = (String, Vec<TextRow>)>) {
        self.answers = answers.into_iter().collect();
    }

    /// A statement's rows, if the server need not be asked.
    pub(crate) fn answer(&mut self, sql: &str) -> Option<Vec<TextRow>> {
        if sql == END && !self.answers.is_empty() {
            *self = Self { owes_end: true, ..Self::default() };
            return Some(vec![]);
        }
        self.answers.get(sql).cloned()
    }

    /// What is to be sent for some statements.
    pub(crate) fn with_owed_end(&mut self, sql: &str) -> String {
        if std::mem::take(&mut self.owes_end) { format!("{END}; {sql}") } else { sql.into() }
    }

    pub(super) fn take_owed_end(&mut self) -> Option<&'static str> {
        std::mem::take(&mut self.owes_end).then_some(END)
    }

    pub(super) fn hold(&mut self, rows: Option<Rows>) {
        self.rows = rows;
    }

    /// `None` unless the rows are held.
    pub(super) fn select<'a>(&self, wanted: &Select) -> Option<Parts<'a>> {
        let Rows { select, batches, filters } = self.rows.as_ref()?;
        let (_, flag) = filters.iter().find(|(filter, _)| *filter == wanted.filter && select.from == wanted.from)?;
        let position =
            |(_, column): &(usize, super::DbColumn)| select.columns.iter().position(|(_, own)| own.read == column.read);
        let positions: Vec<_> = wanted.columns.iter().map(position).collect::<Option<_>>()?;
        let mut rows_before = 0;
        let part = |batch: &Batch| {
            let picked = picked(batch, &positions, *flag, &mut rows_before)?;
            Ok(deferred(|| Ok(picked)))
        };
        Some(Box::new(batches.iter().map(part).collect_vec().into_iter()))
    }
}

impl Rows {
    /// `None` if they are too many, or if one is bad, which its run is to report in its own terms.
    pub(super) fn of(
        select: Select,
        parts: Parts,
        mut filters: Vec<(String, Option<i64>)>,
        is_whole: bool,
    ) -> Result<Option<Self>> {
        let (mut batches, mut rows, mut bytes, mut has_bad_row) = (Vec::new(), 0, 0, false);
        for batch in parts.flatten_ok() {
            let batch = batch??;
            rows += batch.lines.len();
            bytes += batch.columns.iter().map(|column| column.get_array_memory_size()).sum::<usize>();
            has_bad_row |= !batch.malformed.is_empty();
            batches.extend((bytes <= MOST_BYTES).then_some(batch));
        }
        filters.extend(is_whole.then(|| (EVERY_ROW.into(), None)));
        Ok((rows < MOST_ROWS && bytes <= MOST_BYTES && !has_bad_row).then_some(Self { select, batches, filters }))
    }
}

fn picked(batch: &Batch, positions: &[usize], flag: Option<i64>, rows_before: &mut i64) -> Result<Batch> {
    let wanted = match flag.zip(batch.columns.last()) {
        Some((flag, flags)) => {
            let flags = cast(flags, &ColumnType::BIGINT.arrow()).or_fail("selecting rows")?;
            flags.as_primitive::<Int64Type>().iter().map(|own| own == Some(flag)).collect()
        }
        None => BooleanArray::from(vec![true; batch.lines.len()]),
    };
    let columns =
        positions.iter().map(|at| filter(&batch.columns[*at], &wanted)).try_collect().or_fail("selecting rows")?;
    let lines = (*rows_before + 1..).take(wanted.true_count()).collect_vec();
    *rows_before += lines.len() as i64;
    Ok(Batch { columns, lines, ..Batch::default() })
}
