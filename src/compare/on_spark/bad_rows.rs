//! The rows that Spark could not load, judged as the other engine would judge them.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type};
use itertools::Itertools;

use crate::compare::rejects::Rejected;
use crate::compare::sift::{Sifter, pick};
use crate::config::OnBadRow;
use crate::error::{Error, OrFail, Result, counted};
use crate::extract::Batch;
use crate::extract::file::header::Fault;
use crate::spark::Job;
use crate::spark::export::TOTAL;
use crate::value::{ColumnType, normalize, to_text};
use crate::warehouse::Warehouse;

/// Rejects are kept in the warehouse, so they do pass through annals.
const MOST_QUARANTINED: u64 = 1_000_000;

/// `count` is how many rows of `typed` are bad. Unless they are quarantined, the first is all that is fetched.
pub(super) fn judge(warehouse: &Warehouse, job: &Job, sifter: &Sifter, typed: &str, count: u64) -> Result<Rejected> {
    let quarantine = sifter.plan.settings.on_bad_row == Some(OnBadRow::Quarantine);
    if quarantine && count > MOST_QUARANTINED {
        return Err(Error::refused(format!(
            "{} has {}, and the Spark engine sets aside at most {MOST_QUARANTINED}",
            sifter.input.label,
            counted(count, "bad row")
        ))
        .with_hint("load it without quarantine to see the first, and correct the export"));
    }
    let fields = (0..sifter.binding.fields.len()).map(|slot| format!("f{slot}")).join(", ");
    let first = if quarantine { "" } else { "ORDER BY line LIMIT 1" };
    warehouse.scratch(
        "bad",
        &format!("AS SELECT line, unread, fault, fields, {fields} FROM {typed} WHERE is_bad {first}"),
    )?;
    let mut rejected = Rejected::default();
    warehouse.stream(&format!("{} ORDER BY line", job.rows_of("bad")?), |rows| {
        let found = sifter.sift(batch(sifter, &rows)?)?.rejected;
        if found.count < rows.num_rows() as u64 {
            return Err(first_that_is_good(sifter, &rows)?);
        }
        rejected.merge(found);
        Ok(())
    })?;
    rejected.count = count;
    Ok(rejected)
}

fn batch(sifter: &Sifter, rows: &RecordBatch) -> Result<Batch> {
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
            Fault::misshapen(fields.len(), sifter.input.columns.len())
        };
        batch.malformed.push(fault.of_row(line, fields.iter().map(String::as_str)));
    }
    let column = |(array, field): (&ArrayRef, &crate::compare::binding::Field)| {
        normalize(&pick(array, &whole)?, field.arrives_as().unwrap_or(ColumnType::Text))
    };
    batch.columns = rows.columns()[4..].iter().zip(&sifter.binding.fields).map(column).try_collect()?;
    Ok(batch)
}

/// The refusal for a value that annals would read and Spark cannot. To call it a bad row would be to lose it.
fn first_that_is_good(sifter: &Sifter, rows: &RecordBatch) -> Result<Error> {
    let mut row = rows.slice(0, 1);
    for at in 0..rows.num_rows() {
        row = rows.slice(at, 1);
        if (Sifter { unsettled: false.into(), ..*sifter }).sift(batch(sifter, &row)?)?.rejected.count == 0 {
            break;
        }
    }
    let (line, slot) = (
        row.column(0).as_primitive::<Int64Type>().value(0),
        row.column(1).as_primitive::<Int32Type>().value(0) as usize,
    );
    let (text, name) = (to_text(row.column(4 + slot))?, &sifter.binding.fields[slot].source.name);
    Ok(Error::refused(format!(
        "{}, {}: the Spark engine does not read {:?} in the column {name}",
        sifter.input.label,
        sifter.input.place(line),
        text.value(0)
    ))
    .with_hint(format!(
        "export it in the column's type, written as 1234.5 or 2024-01-31 18:30:00, \
         or keep it as text with types = {{ {name:?} = \"text\" }} (--types)"
    )))
}
