//! A table's changes on their way to its sinks. They are numbered in the run's transaction, and dropped once every sink
//! has them.

use annals_core::config::{ChangeMode, Settings};
use annals_core::error::Result;
use annals_core::sql::{Literal, ident};
use annals_core::time;
use annals_core::value::ColumnType;
use annals_core::value::time::Time;
use itertools::Itertools;

use crate::catalog::sink_offsets;
use crate::engine::Engine;
use crate::query::added;
use crate::query::changes::changelog;
use crate::table::relation::Relation;
use crate::table::{Column, FOREVER, Role, Table};
use crate::warehouse::Warehouse;

/// What a run has done to a table.
pub(crate) enum Effect {
    None,
    /// Changes that follow all earlier ones. Those up to a time are an earlier batch's.
    InOrder(Option<Time>),
    /// A splice, whose temporary tables stand. A sink gets its net effect on the current rows.
    Spliced,
}

/// Records what a run has done. A sink that is new to the table starts with its current rows, and under a new topic or
/// mode every sink is new. The caller saves the table's entry.
pub(crate) fn record(
    warehouse: &Warehouse,
    table: &mut Table,
    before: Option<&Table>,
    run: i64,
    effect: Effect,
) -> Result<()> {
    let sinks = table.settings.sinks().iter().unique().cloned().collect_vec();
    if table.last_change.is_none() {
        if sinks.is_empty() {
            return Ok(());
        }
        create(warehouse, table)?;
    }
    let shape = |settings: &Settings| (settings.topic.clone(), settings.mode.unwrap_or_default());
    let is_same_shape = before.is_some_and(|before| shape(&before.settings) == shape(&table.settings));
    let (staying, leaving): (Vec<_>, Vec<_>) =
        sink_offsets::sinks_of(warehouse, table)?.into_iter().partition(|sink| is_same_shape && sinks.contains(sink));
    if !leaving.is_empty() {
        leaving.iter().try_for_each(|sink| sink_offsets::remove(warehouse, table, sink))?;
        trim(warehouse, table)?;
    }
    if !staying.is_empty() {
        append(warehouse, table, run, changes_of(table, run, &effect), None)?;
    }
    for sink in sinks.iter().filter(|sink| !staying.contains(sink)) {
        sink_offsets::set(warehouse, table, sink, table.last_change.unwrap_or_default())?;
        let rows = match before {
            // A first run may hold a history of its own.
            None => changes_of(table, run, &effect),
            Some(_) => Some(format!(
                "SELECT '+I' AS change, {}, valid_from AS changed_at FROM {} v",
                table.all("v"),
                table.open()
            )),
        };
        append(warehouse, table, run, rows, Some(sink))?;
    }
    Ok(())
}

/// For a table that moves to an engine without sinks.
pub(crate) fn remove(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    let Some(changes) = table.changes() else { return Ok(()) };
    table.last_change = None;
    sink_offsets::sinks_of(warehouse, table)?
        .iter()
        .try_for_each(|sink| sink_offsets::remove(warehouse, table, sink))?;
    warehouse.execute(&format!("DROP TABLE {changes}"))
}

/// The table's columns that a sink is sent. It needs the whole key, even a part that no view shows.
fn sent(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns.iter().filter(|column| column.is_shown() || column.role == Role::Key)
}

/// The columns of a `Backlog`'s batch, from a change `v`.
pub(super) fn sent_columns(table: &Table) -> String {
    let own = sent(table).map(|column| format!("{} AS {}", column.of("v"), ident(&column.name))).join(", ");
    format!("v.change AS {}, {own}, v.changed_at AS {}", added(table, "change"), added(table, "changed_at"))
}

/// Their names and types.
pub(super) fn sent_types(table: &Table) -> Vec<(String, ColumnType)> {
    let added = |name, column_type| [(added(table, name).trim_matches('"').into(), column_type)];
    let own = sent(table).map(|column| (column.name.clone(), column.column_type));
    added("change", ColumnType::Text)
        .into_iter()
        .chain(own)
        .chain(added("changed_at", ColumnType::TimestampTz))
        .collect()
}

/// Where such a batch has the key.
pub(super) fn key_positions(table: &Table) -> Vec<usize> {
    table.key().iter().filter_map(|part| Some(1 + sent(table).position(|column| column.id == part.id)?)).collect()
}

/// A condition on a change `v`.
pub(super) fn is_unsent(sink: &str, offset: i64) -> String {
    format!("v.sequence > {offset} AND coalesce(v.only_for = {}, true)", sink.sql())
}

/// Drops the changes that every sink has.
pub(super) fn trim(warehouse: &Warehouse, table: &Table) -> Result<()> {
    let lowest = sink_offsets::lowest(warehouse, table)?.or(table.last_change);
    warehouse.execute(&format!("DELETE FROM {} WHERE sequence <= {}", Relation::Changes(table.id), lowest.sql()))
}

fn create(warehouse: &Warehouse, table: &mut Table) -> Result<()> {
    let (number, text) = (ColumnType::BIGINT, ColumnType::Text);
    let own = [
        ("sequence", number),
        ("only_for", text),
        ("change", text),
        ("changed_at", ColumnType::TimestampTz),
        ("run", number),
    ];
    let own = own.into_iter().map(|(name, column_type)| (name.into(), column_type));
    table.last_change = Some(0);
    warehouse
        .create(Relation::Changes(table.id), &own.chain(table.columns.iter().map(Column::definition)).collect_vec())
}

/// `rows` is a query for `change`, the stored columns and `changed_at`. They are for every sink, or `only_for` one.
fn append(
    warehouse: &Warehouse,
    table: &mut Table,
    run: i64,
    rows: Option<String>,
    only_for: Option<&str>,
) -> Result<()> {
    let (Some(rows), Some(last)) = (rows, table.last_change) else { return Ok(()) };
    let added = warehouse.count(&format!(
        "INSERT INTO {changes} BY NAME
         SELECT {last} + row_number() OVER (ORDER BY changed_at, {keys}, change <> '-U') AS sequence,
                {only_for} AS only_for, change, changed_at, {run} AS run, {all}
         FROM ({rows}) v",
        changes = Relation::Changes(table.id),
        keys = table.keys("v"),
        only_for = only_for.sql(),
        all = table.all("v")
    ))?;
    table.last_change = Some(last + added.cast_signed());
    Ok(())
}

fn changes_of(table: &Table, run: i64, effect: &Effect) -> Option<String> {
    let mode = table.settings.mode.unwrap_or_default();
    match effect {
        Effect::None => None,
        Effect::InOrder(after) => {
            let own =
                |run_column, time| format!("v.{run_column} = {run} AND coalesce(v.{time} > {}, true)", after.sql());
            Some(changelog(table, &own("run", "observed_at"), &own("end_run", "valid_to"), Some(mode)))
        }
        Effect::Spliced => Some(net_effect(table, mode)),
    }
}

fn net_effect(table: &Table, mode: ChangeMode) -> String {
    let differs = table.differs("v", "p", Role::is_reported);
    let kinds = [
        ("+I", "v", "p.k IS NULL".to_owned()),
        ("+U", "v", format!("p.k = v.k AND {differs}")),
        ("-D", "p", "v.k IS NULL".to_owned()),
        ("-U", "p", format!("p.k = v.k AND {differs}")),
    ];
    let count = match mode {
        ChangeMode::Append => 1,
        ChangeMode::Upsert => 3,
        ChangeMode::Retract => 4,
    };
    let now = time::now().sql();
    let part = |(change, side, condition): &(&str, &str, String)| {
        format!(
            "SELECT '{change}' AS change, {}, {now} AS changed_at
             FROM (FROM rewritten WHERE valid_to = {FOREVER}) v FULL JOIN (FROM stored WHERE valid_to = {FOREVER}) p ON p.k = v.k
             WHERE {condition}",
            table.all(side)
        )
    };
    kinds[..count].iter().map(part).join(" UNION ALL ")
}
