//! The three relations in which each table's timeline is stored: making them, and changing their columns.

pub(crate) mod displaced;
pub(crate) mod retype;
pub(crate) mod snapshots;

use annals_core::error::Result;
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::engine::{Alteration, Engine};
use crate::table::{Column, Table};

const FINGERPRINT: ColumnType = ColumnType::Integer { bits: 64, signed: false };

/// Makes the table's three relations, with the columns that it has.
pub fn create_storage(engine: &dyn Engine, table: &Table) -> Result<()> {
    let (time, number) = (ColumnType::TimestampTz, ColumnType::BIGINT);

    let segment = [
        ("observed_at", time),
        ("valid_from", time),
        ("version_id", number),
        ("run", number),
        ("fingerprint", FINGERPRINT),
    ];
    let end = [("valid_to", time), ("end_run", number), ("superseded", ColumnType::Boolean)];
    let note = [("kind", ColumnType::Text), ("observed_at", time), ("run", number)];
    for (relation, own) in table.storage().into_iter().zip([&segment[..], &[&segment[..], &end].concat(), &note]) {
        let own = own.iter().map(|(name, column_type)| (name.to_string(), *column_type));
        engine.create(relation, &own.chain(table.columns.iter().map(Column::definition)).collect_vec())?;
    }
    Ok(())
}

/// Lets `work` choose the columns' types. If the storage `is_blank`, it is made anew once, and not altered for each column,
/// which in DuckDB costs as much as the table is wide.
pub(crate) fn while_blank<T>(
    engine: &dyn Engine,
    table: &mut Table,
    is_blank: bool,
    work: impl FnOnce(&mut Table) -> Result<T>,
) -> Result<T> {
    if !is_blank || engine.is_spark() {
        return work(table);
    }
    let before = table.columns.clone();
    table.is_blank = true;
    let done = work(table);
    table.is_blank = false;
    if done.is_ok() && table.columns != before {
        create_storage(engine, table)?;
    }
    done
}

pub fn add_to_storage(engine: &dyn Engine, table: &Table, column: &Column) -> Result<()> {
    alter(engine, table, Alteration::Add(&column.stored(), column.column_type))
}

/// Takes a column and all its values out of the table.
pub fn drop_column(engine: &dyn Engine, table: &mut Table, index: usize) -> Result<()> {
    let column = table.columns.remove(index);
    table.transforms.remove(&column.id);
    displaced::drop_texts(engine.warehouse(), table, &column)?;
    alter(engine, table, Alteration::Drop(&column.stored()))?;
    drop_values_as_read(engine, table, &column)
}

/// Drops what `normalize` has kept of a column.
pub(crate) fn drop_values_as_read(engine: &dyn Engine, table: &mut Table, column: &Column) -> Result<()> {
    table.position_of(&column.name_as_read()).map_or(Ok(()), |index| drop_column(engine, table, index))
}

/// Has the next snapshot compare every row by value. Spark has no fingerprints.
pub(crate) fn clear_fingerprints(engine: &dyn Engine, table: &Table) -> Result<()> {
    let cleared = Alteration::Retype("fingerprint", FINGERPRINT, &|_| "NULL".into());
    if engine.is_spark() {
        Ok(())
    } else {
        [table.open(), table.closed()].into_iter().try_for_each(|it| engine.alter(it, cleared))
    }
}

pub(crate) fn alter(engine: &dyn Engine, table: &Table, alteration: Alteration) -> Result<()> {
    table.relations().try_for_each(|relation| engine.alter(relation, alteration))?;
    displaced::alter(engine.warehouse(), table, alteration)
}
