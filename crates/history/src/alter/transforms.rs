//! Bringing a table's stored values under `normalize` and `hash`.
//!
//! A hash is for good. What `normalize` changes is also kept as it was read, in a private column, so that a mistake in
//! that setting costs no history.

use crate::storage::displaced;
use annals_core::config::{HashKey, Plan};
use annals_core::error::{Error, Result, counted};
use annals_core::report::RunReport;
use annals_core::value::{ColumnType, normalize, to_text};
use arrow::array::ArrayRef;
use itertools::Itertools;

use super::{key, redraw};
use crate::catalog::checkpoints;
use crate::catalog::forgotten::Forgotten;
use crate::engine::Engine;
use crate::feed::outbox::{self, Ending, end_shape};
use crate::storage::retype::retype;
use crate::storage::{add_to_storage, clear_fingerprints, drop_values_as_read};
use crate::table::relation::Relation;
use crate::table::transform::{Hashing, Transform, hashes};
use crate::table::typed_key::parsed;
use crate::table::{Column, Role, Table};
use crate::timeline::erase::erase_traces;
use crate::timeline::erase_rejects;
use crate::warehouse::Warehouse;
use crate::warehouse::append::batch_of;

/// How many distinct values are in memory at once.
const PAGE: u64 = 200_000;

pub(super) fn apply(warehouse: &Warehouse, table: &mut Table, plan: &Plan, report: &mut RunReport) -> Result<()> {
    for column in table.columns.iter().filter(|column| !column.is_private()).cloned().collect_vec() {
        let stored = table.transforms.get(&column.id).cloned().unwrap_or_default();
        let (normalization, key) = (plan.normalization(&column.name), plan.hash_key_of(&column.name));
        if let Some(hashing) = &stored.hashing {
            if !plan.ignores_stored(&column.name) {
                require_same_hash(table, &column, hashing, key, normalization == stored.normalization)?;
            }
            continue;
        }
        if normalization == stored.normalization && key.is_none() {
            continue;
        }
        if key.is_some() {
            report.warnings.extend(outbox::discard(warehouse, table)?);
        }
        if column.role == Role::Key
            || Forgotten::of(warehouse, table)?.by_columns.keys().flatten().contains(&column.name)
        {
            refuse_if_forgotten(warehouse, table, &column)?;
            end_shape(warehouse, table, if key.is_some() { Ending::Erase } else { Ending::Retract })?;
            checkpoints::require_verification(warehouse, &table.name)?;
        }
        if normalization != stored.normalization {
            normalize_past(warehouse, table, plan, &column.name, report)?;
        }
        if let Some(key) = key {
            hash_past(warehouse, table, plan, &column.name, key, report)?;
        }
    }
    Ok(())
}

fn require_same_hash(
    table: &Table,
    column: &Column,
    stored: &Hashing,
    key: Option<&HashKey>,
    is_same_text: bool,
) -> Result<()> {
    let (cause, way_out) = match key {
        None => ("and hash no longer names it", "put it back under hash"),
        Some(key) if key.check_value() != stored.key_check => {
            ("under another hash_key", "use the key that it was loaded with")
        }
        Some(_) if !is_same_text => ("and normalize has changed for it", "set normalize as it was"),
        Some(_) => return Ok(()),
    };
    let [table, name] = [&table.name, &column.name].map(|name| shlex::try_quote(name).unwrap_or_default());
    Err(Error::usage(format!("the column {name} is stored as hashes, {cause}, so every row would seem to change")).with_hint(format!(
        "{way_out}. To start the column afresh, run `annals alter {table} --drop-column {name}`, and then the same with `--lift`"
    )))
}

/// A digest of a key cannot be brought to the key's new form.
fn refuse_if_forgotten(warehouse: &Warehouse, table: &Table, column: &Column) -> Result<()> {
    if Forgotten::of(warehouse, table)?.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "keys were forgotten by the values of {}, and hash or normalize would let them back in",
        column.name
    ))
    .with_hint("lift them with `annals forget --lift`, load once, and forget them again"))
}

fn normalize_past(
    warehouse: &Warehouse,
    table: &mut Table,
    plan: &Plan,
    name: &str,
    report: &mut RunReport,
) -> Result<()> {
    let (normalization, index) =
        (plan.normalization(name), |table: &Table| table.position_of(name).unwrap_or_default());
    let column = table.columns[index(table)].clone();
    if let Some(as_read) = table.column(&column.name_as_read()) {
        let restored =
            format!("coalesce({}, {}) AS {}", parsed(&column, &as_read.of("r")), column.of("r"), column.stored());
        rewrite(warehouse, table, &restored, "")?;
        drop_values_as_read(warehouse, table, &column)?;
    }
    if normalization.with_room(column.column_type) != column.column_type {
        retype(warehouse, table, index(table), normalization.with_room(column.column_type), plan.zone)?;
    }
    let column = table.columns[index(table)].clone();
    let join = map_values(warehouse, table, &column, column.column_type, |values| {
        normalization.apply(values, column.column_type)
    })?;
    if warehouse.count("SELECT count(*) FROM mapping WHERE after <> before")? > 0 {
        let as_read = table.new_column(&column.name_as_read(), ColumnType::Text, Role::Ignored);
        add_to_storage(warehouse, table, &as_read)?;
        let (own, text) = (column.stored(), column.text_of("r"));
        let values =
            format!("coalesce(after, r.{own}) AS {own}, if(after <> before, {text}, NULL) AS {}", as_read.stored());
        table.columns.push(as_read);
        rewrite(warehouse, table, &values, &join)?;
    }
    table.transforms.insert(column.id, Transform { normalization, hashing: None });
    table.transforms.retain(|_, transform| *transform != Transform::default());
    if column.role == Role::Key && !table.settings.is_keyless() {
        key::refuse_collisions(warehouse, table, None)?;
    }
    let redrawn = redraw(warehouse, table, report.run)?;
    if redrawn.added + redrawn.removed > 0 {
        let added = counted(redrawn.added, "version");
        report
            .warnings
            .push(format!("normalize has changed for {name}, so the past gained {added} and lost {}", redrawn.removed));
    }
    clear_fingerprints(warehouse, table)
}

fn hash_past(
    warehouse: &Warehouse,
    table: &mut Table,
    plan: &Plan,
    name: &str,
    key: &HashKey,
    report: &mut RunReport,
) -> Result<()> {
    let column = table.columns[table.position_of(name).unwrap_or_default()].clone();
    let (from, normalization) = (column.column_type, plan.normalization(name));
    drop_values_as_read(warehouse, table, &column)?;
    displaced::drop_texts(warehouse, table, &column)?;
    let join = map_values(warehouse, table, &column, ColumnType::Text, |values| {
        hashes(to_text(values)?, from, normalization, key)
    })?;
    rewrite(warehouse, table, &format!("after AS {}", column.stored()), &join)?;
    clear_fingerprints(warehouse, table)?;
    table.columns.iter_mut().filter(|own| own.id == column.id).for_each(|own| own.column_type = ColumnType::Text);
    let read_as = (!matches!(from, ColumnType::Text | ColumnType::Unknown)).then_some(from);
    table.transforms.insert(
        column.id,
        Transform { normalization, hashing: Some(Hashing { key_check: key.check_value(), read_as }) },
    );
    warehouse.execute(&format!(
        "UPDATE _annals.run_columns SET type = 'VARCHAR', canonical = true WHERE table_id = {} AND column_id = {}",
        table.id, column.id
    ))?;
    // Equal values have equal hashes, and segments that differed only as they were read are now one.
    redraw(warehouse, table, report.run)?;

    let mut without = table.clone();
    without.columns.retain(|own| own.id != column.id);
    without.left_out.erased.push(column.name);
    erase_rejects::of_columns(warehouse, &without, plan)?;
    report.warnings.push(format!(
        "{name} is hashed in every version now. Earlier backups, and what a topic was sent, still have its values"
    ));
    erase_traces(warehouse, &table.name, plan.settings.name_in_source(&table.name), report.run)
}

/// Makes `mapping`: each distinct value of the column as `before`, and what `map` makes of it as `after`. Returns the
/// join that adds those to a row `r`.
fn map_values(
    warehouse: &Warehouse,
    table: &Table,
    column: &Column,
    to: ColumnType,
    map: impl Fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<String> {
    let values = table
        .relations()
        .chain(table.displaced())
        .map(|relation| format!("SELECT {} AS before FROM {relation}", column.stored()))
        .join(" UNION ");
    warehouse.create_temporary("unmapped", &format!("AS SELECT row_number() OVER () AS n, before FROM ({values})"))?;
    warehouse.create(Relation::Temporary("mapped"), &[("n".into(), ColumnType::BIGINT), ("after".into(), to)])?;
    for first in (1..=warehouse.count("SELECT count(*) FROM unmapped")?).step_by(PAGE as usize) {
        let mut batches = Vec::new();
        warehouse.stream(&format!("FROM unmapped WHERE n >= {first} AND n < {}", first + PAGE), |batch| {
            batches
                .push(batch_of(vec![batch.column(0).clone(), map(&normalize(batch.column(1), column.column_type)?)?]));
            Ok(())
        })?;
        warehouse.append("mapped", batches)?;
    }
    warehouse.create_temporary("mapping", "AS SELECT before, after FROM unmapped JOIN mapped USING (n)")?;
    Ok(format!("LEFT JOIN mapping ON before = {}", column.of("r")))
}

/// Writes each of the table's relations anew, with some columns of its rows `r` replaced.
fn rewrite(warehouse: &Warehouse, table: &Table, replaced: &str, join: &str) -> Result<()> {
    table.relations().chain(table.displaced()).try_for_each(|relation| {
        warehouse.execute(&format!(
            "CREATE OR REPLACE TABLE {relation} AS SELECT r.* REPLACE ({replaced}) FROM {relation} r {join}"
        ))
    })
}
