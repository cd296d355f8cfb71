//! The rows that Spark could not load, judged as the other engine would judge them.

use annals_core::config::OnBadRow;
use annals_core::error::{Error, OrFail, Result, counted};
use annals_core::file::header::Fault;
use annals_core::input::Batch;
use annals_core::value::{ColumnType, normalize, to_text};
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use itertools::Itertools;

use crate::compare::differ::Differ;
use crate::compare::rejects::Rejected;
use crate::engine::Engine;
use crate::engine::spark::SparkEngine;
use crate::engine::spark::export::TOTAL;
use crate::index::pick;
use crate::warehouse::Warehouse;

/// Rejects are kept in the warehouse, so they do pass through annals.
const MOST_QUARANTINED: u64 = 1_000_000;

/// `count` is how many rows of `typed` are bad. Unless they are quarantined, the first is all that is fetched.
pub(super) fn judge(
    warehouse: &Warehouse,
    spark: &SparkEngine,
    differ: &Differ,
    typed: &str,
    count: u64,
) -> Result<Rejected> {
    let quarantine = differ.plan.settings.on_bad_row == Some(OnBadRow::Quarantine);
    if quarantine && count > MOST_QUARANTINED {
        return Err(Error::refused(format!(
            "{} has {}, and the Spark engine sets aside at most {MOST_QUARANTINED}",
            differ.input.label,
            counted(count, "bad row")
        ))
        .with_hint("load it without quarantine to see the first, and correct the export"));
    }
    let fields = (0..differ.binding.fields.len()).map(|slot| format!("f{slot}")).join(", ");
    let first = if quarantine { "" } else { "ORDER BY line LIMIT 1" };
    spark.create_as("bad", &|_| {
        format!("SELECT line, unread, fault, fields, {fields} FROM {typed} WHERE is_bad {first}")
    })?;
    let mut rejected = Rejected::default();
    warehouse.stream(&format!("{} ORDER BY line", spark.rows_of("bad")?), |rows| {
        let found = differ.diff_batch(batch(differ, &rows)?)?.rejected;
        if found.count < rows.num_rows() as u64 {
            return Err(first_that_is_good(differ, &rows)?);
        }
        rejected.merge(found);
        Ok(())
    })?;
    rejected.count = count;
    Ok(rejected)
}

fn batch(differ: &Differ, rows: &RecordBatch) -> Result<Batch> {
    let (lines, faults, fields) =
        (rows.column(0).as_primitive::<Int64Type>(), to_text(rows.column(2))?, to_text(rows.column(3))?);
    let (mut batch, mut whole) = (Batch::default(), Vec::new());
    for (row, fault) in faults.iter().enumerate() {
        let line = lines.value(row);
        let Some(fault) = fault else {
            batch.lines.push(line);
            whole.push(row);
            continue;
        };
        let fields: Vec<String> = serde_json::from_str(fields.value(row)).or_fail("reading Spark's answer")?;
        let fault = if fault == TOTAL {
            Fault::footer(&fields[0])
        } else {
            Fault::misshapen(fields.len(), differ.input.columns.len())
        };
        batch.malformed.push(fault.of_row(line, fields.iter().map(String::as_str)));
    }
    let column = |(array, field): (&ArrayRef, &crate::compare::binding::Field)| {
        normalize(&pick(array, &whole)?, field.arrives_as().unwrap_or(ColumnType::Text))
    };
    batch.columns = rows.columns()[4..].iter().zip(&differ.binding.fields).map(column).try_collect()?;
    Ok(batch)
}

/// The refusal for a value that annals would read and Spark cannot. To call it a bad row would be to lose it.
fn first_that_is_good(differ: &Differ, rows: &RecordBatch) -> Result<Error> {
    let mut row = rows.slice(0, 1);
    for at in 0..rows.num_rows() {
        row = rows.slice(at, 1);
        if (Differ { unsettled: false.into(), ..*differ }).diff_batch(batch(differ, &row)?)?.rejected.count == 0 {
            break;
        }
    }
    let (line, slot) = (
        row.column(0).as_primitive::<Int64Type>().value(0),
        row.column(1).as_primitive::<Int32Type>().value(0) as usize,
    );
    let (text, name) = (to_text(row.column(4 + slot))?, &differ.binding.fields[slot].source.name);
    Ok(Error::refused(format!(
        "{}, {}: the Spark engine does not read {:?} in the column {name}",
        differ.input.label,
        differ.input.place(line),
        text.value(0)
    ))
    .with_hint(format!(
        "export it in the column's type, written as 1234.5 or 2024-01-31 18:30:00, \
         or keep it as text with types = {{ {name:?} = \"text\" }} (--types)"
    )))
}
