//! One pass over the input on Spark: its counts, and a few values of each column that stand for all the others.

use std::sync::Arc;

use annals_core::error::{OrFail, Result};
use annals_core::value::ColumnType;
use arrow::array::{ArrayRef, StringArray};
use itertools::Itertools;
use serde::Deserialize;

use crate::compare::binding::Binding;
use crate::compare::differ::Shown;
use crate::compare::stage::Scan;
use crate::compare::typing::Typing;
use crate::engine::spark::SparkEngine;
use crate::table::Table;

pub(super) struct Survey {
    pub(super) scan: Scan,
    pub(super) bad: u64,
    /// Of all that was read. It stands in for the file's, which annals would have to read whole.
    pub(super) digest: String,
}

#[derive(Deserialize)]
struct Answer {
    read: u64,
    live: u64,
    bad: u64,
    padded: u64,
    first_padded: Option<i64>,
    digest: Option<String>,
    fields: Vec<Field>,
}

#[derive(Deserialize)]
struct Field {
    has_values: bool,
    cast_failures: bool,
    /// The first line on which a marker stands for NULL.
    first_null: Option<i64>,
    /// Of the values that Spark could not convert, or that are not plainly written.
    examples: Vec<Option<Example>>,
    stand_ins: Vec<String>,
}

#[derive(Deserialize)]
struct Example {
    line: i64,
    text: String,
}

pub(crate) fn take(
    spark: &SparkEngine,
    typed: &str,
    table: &Table,
    binding: &Binding,
    typing: &Typing,
) -> Result<Survey> {
    let slots = 0..binding.fields.len();
    let stored_type = |slot: usize| binding.fields[slot].column.map(|index| table.columns[index].column_type);
    let is_parsed = |slot: usize| match binding.fields[slot].arrives_as() {
        None => stored_type(slot).is_some(),
        Some(from) => from == ColumnType::Text && stored_type(slot).is_some_and(|to| to != from),
    };
    let stand_ins = slots.clone().filter(|slot| is_parsed(*slot));
    let stand_ins = stand_ins.map(|slot| format!(", {} AS s{slot}", typing.reader(slot).stand_in(&format!("f{slot}"))));
    let fields = slots.clone().map(|slot| {
        field(slot, stored_type(slot).map(|to| typing.reader(slot).is_value(&format!("f{slot}"), to)), is_parsed(slot))
    });
    let sql = format!(
        "SELECT to_json(struct(count(*) AS read, count(*) FILTER (WHERE NOT is_bad AND NOT gone) AS live, count(*) FILTER (WHERE is_bad) AS bad,
                count(*) FILTER (WHERE padded) AS padded, min(line) FILTER (WHERE padded) AS first_padded,
                CAST(sum(CAST(xxhash64(line, fields, {}) AS DECIMAL(20, 0))) AS STRING) AS digest, array({}) AS fields))
         FROM (SELECT *{} FROM {typed})",
        slots.clone().map(|slot| format!("f{slot}, f{slot} IS NULL")).join(", "),
        fields.format(", "),
        stand_ins.format("")
    );
    let text = spark.collect(&sql)?.concat().iter().filter_map(|text| text.as_str()).join("");
    let Answer { read, live, bad, padded, first_padded, digest, fields } =
        serde_json::from_str(&text).or_fail("reading Spark's answer")?;
    let show = |(slot, field): (usize, Field)| match stored_type(slot) {
        Some(to) if is_parsed(slot) => profile(binding, typing, slot, to, field),
        _ => Ok(Shown { values: field.has_values, cast_failures: field.cast_failures, ..Shown::default() }),
    };
    let shown = slots.zip(fields).map(show).try_collect()?;
    let digest = xxhash_rust::xxh3::xxh3_128(
        format!("{:?}{digest:?}", typing.input.columns.iter().map(|column| &column.name).collect_vec()).as_bytes(),
    );
    Ok(Survey {
        scan: Scan { shown, read, live, padded, first_padded, ..Scan::default() },
        bad,
        digest: format!("{digest:032x}"),
    })
}

/// The aggregates that make a `Field`. A stored field has `is_value`, a condition that its text is no NULL.
fn field(slot: usize, is_value: Option<String>, is_parsed: bool) -> String {
    let present = format!("fault IS NULL AND f{slot} IS NOT NULL");
    let cast_failure = is_value
        .as_ref()
        .map_or_else(|| "false".into(), |is_value| format!("fault IS NULL AND {is_value} AND v{slot} IS NULL"));
    let is_value = is_value.unwrap_or_else(|| "true".into());
    let (mut examples, mut stand_ins) = ("array()".to_owned(), "array()".to_owned());
    if is_parsed {
        let example = format!("named_struct('line', line, 'text', f{slot})");
        let extremes = [cast_failure.clone(), format!("{present} AND s{slot} IS NULL")].map(|kind| {
            format!("min({example}) FILTER (WHERE {kind}), min_by({example}, f{slot}) FILTER (WHERE {kind}), max_by({example}, f{slot}) FILTER (WHERE {kind})")
        });
        (examples, stand_ins) =
            (format!("array({})", extremes.join(", ")), format!("collect_set(s{slot}) FILTER (WHERE {present})"));
    }
    format!(
        "struct(count(*) FILTER (WHERE {present}) > 0 AS has_values, count(*) FILTER (WHERE {cast_failure}) > 0 AS cast_failures,
                min(line) FILTER (WHERE {present} AND NOT ({is_value})) AS first_null,
                CAST({examples} AS ARRAY<STRUCT<line BIGINT, text STRING>>) AS examples, CAST({stand_ins} AS ARRAY<STRING>) AS stand_ins)"
    )
}

/// What annals's own conversion makes of the samples. A stand-in has a value's type, but says nothing of whether it fits.
fn profile(binding: &Binding, typing: &Typing, slot: usize, to: ColumnType, field: Field) -> Result<Shown> {
    let examples = field.examples.into_iter().flatten().sorted_by_key(|example| example.line).collect_vec();
    let texts = examples.iter().map(|example| &example.text).chain(&field.stand_ins);
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
    let lines = examples.iter().map(|example| example.line).pad_using(texts.len(), |_| 0).collect_vec();
    let mut converted = typing.conversion(slot, &binding.fields[slot], to).apply(&texts, &lines)?;
    converted.cast_failures.retain(|row| *row < examples.len());
    // A marker's stand-in has no line, so Spark gives that.
    converted.profile.null_marker =
        converted.profile.null_marker.map(|(line, marker)| (line.max(field.first_null.unwrap_or(0)), marker));
    // A stand-in does not show how a float was written.
    converted.profile.reformatted |= matches!(to, ColumnType::Float | ColumnType::Double);
    Ok(Shown::of(&converted, &binding.fields[slot], to, field.has_values))
}
