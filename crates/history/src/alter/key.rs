//! A new key for a table.
//!
//! A segment has all its row's values, so it needs no change. What does is each note that has only the old key, and each
//! version that is now of several keys. The fold then gives what the same observations make under the new key.

use crate::storage::displaced;
use std::collections::BTreeMap;

use annals_core::config::{Plan, Strategy, same_name};
use annals_core::error::{Error, Result, counted};
use annals_core::report::RunReport;
use annals_core::sql::{self, Literal};
use annals_core::time;
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::{count, names, redraw};
use crate::catalog::checkpoints;
use crate::catalog::forgotten::Forgotten;
use crate::catalog::ledger::OBSERVES;
use crate::engine::Alteration;
use crate::feed::outbox::{Ending, end_shape};
use crate::storage::retype::retype;
use crate::storage::{self, add_to_storage, clear_fingerprints, drop_column};
use crate::table::typed_key::parsed;
use crate::table::{COPY, Role, Table};
use crate::timeline::overwrite::forget_past;
use crate::warehouse::{Warehouse, time_at};

const EXAMPLES: usize = 3;

/// The key that a table is to have.
pub struct NewKey<'a> {
    /// None makes it a table without a key.
    pub columns: &'a [String],
    /// For some of those, the value that every row is to have which lacks one.
    pub fill: &'a BTreeMap<String, String>,
}

pub fn change(
    warehouse: &Warehouse,
    table: &mut Table,
    plan: &Plan,
    key: &NewKey,
    report: &mut RunReport,
) -> Result<()> {
    end_shape(warehouse, table, Ending::Retract)?;
    Forgotten::keep_past_key(warehouse, table)?;
    if table.strategy() == Strategy::Overwrite {
        forget_past(warehouse, table)?;
        table.undoable_run = None;
    }
    for (name, value) in key.fill {
        if !key.columns.iter().any(|column| same_name(column, name)) {
            return Err(
                Error::usage(format!("{name} is to be filled, and is not in the new key")).with_hint("add it to --key")
            );
        }
        fill(warehouse, table, plan, name, value)?;
    }
    let count_live = |table: &Table| warehouse.count(&format!("SELECT count(*) FROM {}", table.open()));
    let (before, live) = (table.clone(), count_live(table)?);
    set_key(warehouse, table, plan, key.columns)?;
    if !table.settings.is_keyless() {
        refuse_empty_keys(warehouse, table, &before)?;
        refuse_collisions(warehouse, table, Some(&before))?;
        move_notes(warehouse, table, &before)?;
        split_versions(warehouse, table, report)?;
        table.position_of(COPY).map_or(Ok(()), |index| drop_column(warehouse, table, index))?;
    }
    count(report, redraw(warehouse, table, report.run)?);
    clear_fingerprints(warehouse, table)?;
    if let revived @ 1.. = count_live(table)?.saturating_sub(live) {
        report.warnings.push(format!(
            "{} that a delta had replaced under the old key will be live again, since the new key tells them apart",
            counted(revived, "row")
        ));
    }
    warehouse.execute(&format!("UPDATE _annals.delivered SET relies_on = NULL WHERE table_id = {}", table.id))?;
    checkpoints::require_verification(warehouse, &table.name)
}

fn set_key(warehouse: &Warehouse, table: &mut Table, plan: &Plan, given: &[String]) -> Result<()> {
    let mut key = Vec::new();
    for name in given {
        let stored = if table.column(name).is_some() { name } else { plan.stored_name(name) };
        let column = &table.columns[names::position(table, stored).map_err(|error| {
            let way_out = format!(". If it is new, give its value in the past, as with --fill {name}=1");
            error.clone().with_hint(error.hint().unwrap_or_default().to_owned() + &way_out)
        })?];
        if column.role == Role::Ignored || key.contains(&column.name) {
            return Err(Error::usage(format!("{name} is ignored, or is named twice")).with_hint("take it out of --key"));
        }
        key.push(column.name.clone());
    }
    if given.is_empty() {
        if table.column(COPY).is_none() {
            let copy = table.new_column(COPY, ColumnType::BIGINT, Role::Key);
            add_to_storage(warehouse, table, &copy)?;
            table.columns.push(copy);
        }
        key = table.shown().map(|column| column.name.clone()).chain([COPY.into()]).collect();
        table.settings.latest_by = None;
    }
    for column in &mut table.columns {
        match column.role {
            _ if key.contains(&column.name) => column.role = Role::Key,
            Role::Key => column.role = Role::Tracked,
            _ => {}
        }
    }
    let settings = &mut table.settings;
    for names in [&mut settings.overwrite, &mut settings.punch_through] {
        names.retain(|name| !key.iter().any(|part| plan.means(name, part)));
    }
    (settings.key, settings.keyless) = (key, given.is_empty().then_some(true));
    Ok(())
}

/// Adds the column if it is new. If it is the `source_column`, all that was read so far becomes that shard's.
fn fill(warehouse: &Warehouse, table: &mut Table, plan: &Plan, name: &str, value: &str) -> Result<()> {
    let is_shard = plan.settings.source_column.as_ref().is_some_and(|column| same_name(column, name));
    let (name, text) = (plan.stored_name(name), value.sql());
    let needed = match value.parse::<i64>() {
        Ok(number) if number.to_string() == value && !is_shard => ColumnType::BIGINT,
        _ => ColumnType::Text,
    };
    let index = table.position_of(name).unwrap_or(table.columns.len());
    if index == table.columns.len() {
        let column = table.new_column(name, ColumnType::Unknown, Role::Tracked);
        add_to_storage(warehouse, table, &column)?;
        table.columns.push(column);
        table.source_columns.push(name.into());
    }
    if table.columns[index].column_type == ColumnType::Unknown {
        retype(warehouse, table, index, plan.pinned_type(name).unwrap_or(needed), plan.zone)?;
    }
    table.columns[index].in_scope |= is_shard;
    let column = &table.columns[index];
    let (own, filler) = (column.stored(), parsed(column, &text));
    if table.hashing(column).is_some() || warehouse.count(&format!("SELECT count({filler})"))? == 0 {
        return Err(Error::usage(format!("{value:?} cannot be a stored value of {name}"))
            .with_hint(format!("give one of the type {}, for a column that is not hashed", column.column_type)));
    }
    let filled = format!("coalesce({own}, {filler})");
    storage::alter(warehouse, table, Alteration::Retype(&own, column.column_type, &|_| filled.clone()))?;
    let (id, table_name) = (table.id, table.name.sql());
    warehouse.execute(&format!(
        "INSERT INTO _annals.run_columns
         SELECT {id}, run, {0}, {position}, '{1}', true, false FROM _annals.run_columns WHERE table_id = {id}
         GROUP BY run HAVING NOT bool_or(column_id = {0} AND type <> 'UNKNOWN')",
        column.id,
        column.column_type,
        position = if is_shard { "-1" } else { "max(position) + 1" }
    ))?;
    if !is_shard {
        return Ok(());
    }
    let unsharded = format!("table_name = {table_name} AND shard IS NULL");
    let whole = format!("{unsharded} AND kind = 'snapshot' AND NOT scoped AND status = 'loaded'");
    if table.scope().count() == 1 {
        warehouse.execute(&format!(
            "INSERT INTO {} BY NAME SELECT 'scope' AS kind, as_of AS observed_at, run, {text} AS {own} FROM _annals.runs WHERE {whole};
             UPDATE _annals.runs SET scoped = true WHERE {whole}",
            table.notes()
        ))?;
    }
    warehouse.execute(&format!(
        "UPDATE _annals.runs SET shard = {text} WHERE {unsharded} AND {OBSERVES};
         UPDATE _annals.positions SET shard = {text} WHERE {unsharded};
         UPDATE _annals.sources SET shard = {text} WHERE {unsharded}"
    ))
}

fn refuse_empty_keys(warehouse: &Warehouse, table: &Table, before: &Table) -> Result<()> {
    let is_empty = sql::all(table.key().iter().map(|column| format!("{} IS NULL", column.of("s"))));
    let sql =
        format!("SELECT count(*), min({}) FROM {} s WHERE {is_empty}", before.key_text("s"), table.segments(None));
    let (rows, Some(example)): (u64, Option<String>) = warehouse.one(&sql, |row| row.try_into())? else {
        return Ok(());
    };
    let key = table.settings.key.join(", ");
    Err(Error::refused(format!("the key ({key}) is empty in {}, such as one of {example}", counted(rows, "version")))
        .with_hint("add a column to the key that every version has, or drop the old ones with `annals prune`"))
}

/// Refuses a key that two rows had at the same time. `before` has the key that told them apart, if that is another.
pub(super) fn refuse_collisions(warehouse: &Warehouse, table: &Table, before: Option<&Table>) -> Result<()> {
    let row = before.map_or_else(|| "'version ' || version_id".into(), |before| before.key_text("s"));
    let sql = format!(
        "SELECT {key}, arg_min(earlier, observed_at), arg_min(later, observed_at), epoch_us(min(observed_at)), count(*) OVER ()
         FROM (SELECT {keys}, observed_at, {row} AS later, lag({row}) OVER own AS earlier FROM {segments} s
               WINDOW own AS (PARTITION BY {keys} ORDER BY observed_at, version_id) QUALIFY observed_at < lag(valid_to) OVER own) s
         GROUP BY {keys} ORDER BY {keys} LIMIT {EXAMPLES}",
        key = table.key_text("s"),
        keys = table.keys("s"),
        segments = table.segments(None)
    );
    let found: Vec<(String, u64)> = warehouse.rows(&sql, |row| {
        let [key, earlier, later]: [String; 3] = [row.get(0)?, row.get(1)?, row.get(2)?];
        let at = time::display(time_at(row, 3)?.unwrap_or_default());
        Ok((format!("{key} would be both ({earlier}) and ({later}) at {at}"), row.get(4)?))
    })?;
    let Some((_, keys)) = found.first() else { return Ok(()) };
    let (examples, key) = (found.iter().map(|(example, _)| example).join("; "), table.settings.key.join(", "));
    let way_out = match before {
        Some(_) => "add a column to the key that tells them apart",
        None => "take the key's columns out of normalize",
    };
    Err(Error::refused(format!(
        "versions would collide under {} of the key ({key}): {examples}",
        counted(*keys, "value")
    ))
    .with_hint(format!("{way_out}, or first erase one of each with `annals forget` or `annals prune`")))
}

/// Gives each note that has only the old key a new one: that of the row which it met, else those that no other old key
/// has had. Where a row was read whole and has moved to another key, it also ends the one that it has left. Only a
/// delta cannot tell that.
fn move_notes(warehouse: &Warehouse, table: &Table, before: &Table) -> Result<()> {
    let (notes, segments, keys) = (table.notes(), table.segments(None), table.keys("s"));
    let both = before.key().into_iter().chain(table.key()).map(|column| column.of("s")).unique().join(", ");
    let keeps_its_key = table.key().iter().all(|column| before.settings.key.contains(&column.name));
    let has_only_key = "kind IN ('gone', 'quarantined', 'horizon')";
    let noted = match keeps_its_key {
        true => format!("SELECT kind, observed_at, run, {keys} FROM {notes} s WHERE {has_only_key}"),
        false => format!(
            "WITH noted AS (SELECT rowid AS note, * FROM {notes} WHERE {has_only_key}),
             met AS (SELECT note, {keys} FROM noted n JOIN {segments} s
                     ON {same_key} AND s.observed_at < n.observed_at AND n.observed_at <= s.valid_to),
             own AS (FROM (SELECT {both} FROM {segments} s UNION SELECT {both} FROM {notes} s WHERE kind = 'seen') s
                     QUALIFY count(*) OVER (PARTITION BY {keys}) = 1)
             SELECT kind, observed_at, run, {keys} FROM noted JOIN (
                 FROM met UNION ALL SELECT note, {keys} FROM noted n ANTI JOIN met USING (note) JOIN own s ON {same_key}
             ) s USING (note)",
            same_key = before.same_key("n", "s")
        ),
    };
    // An import is recorded as a delta, and has no stat.
    let reads_whole_rows = "kind IN ('poll', 'log') OR file_stat = ''";
    warehouse.create_temporary(
        "moved_notes",
        &format!(
            "AS FROM (FROM ({noted})
                      UNION SELECT 'gone', valid_to, end_run, {keys} FROM {closed} s
                            WHERE end_run IN (SELECT run FROM _annals.runs WHERE {reads_whole_rows})) n
             WHERE kind <> 'gone' OR NOT EXISTS (FROM {segments} s WHERE {same_key} AND s.observed_at = n.observed_at)",
            closed = table.closed(),
            same_key = table.same_key("n", "s")
        ),
    )?;
    warehouse
        .execute(&format!("DELETE FROM {notes} WHERE {has_only_key}; INSERT INTO {notes} BY NAME FROM moved_notes"))
}

/// A column that changed in place may now be in the key. A version keeps its id under the first key that it had.
fn split_versions(warehouse: &Warehouse, table: &mut Table, report: &mut RunReport) -> Result<()> {
    warehouse.create_temporary(
        "split",
        &format!(
            "AS SELECT *, {next} - 1 + row_number() OVER (ORDER BY version_id, since) AS own_id FROM (
                 SELECT version_id, {keys}, min(observed_at) AS since FROM {segments} s GROUP BY version_id, {keys}
                 QUALIFY row_number() OVER (PARTITION BY version_id ORDER BY since) > 1)",
            next = table.next_version_id,
            keys = table.keys("s"),
            segments = table.segments(None)
        ),
    )?;
    let added = warehouse.count("SELECT count(*) FROM split")?;
    if added == 0 {
        return Ok(());
    }
    let moved = format!(
        "FROM {} s JOIN split p ON p.version_id = s.version_id AND {}",
        table.segments(None),
        table.same_key("s", "p")
    );
    let arriving = format!("(SELECT own_id AS version_id, observed_at, run {moved})");
    displaced::record(warehouse, table, report.run, &format!("(SELECT s.* {moved})"), &arriving)?;
    for relation in [table.open(), table.closed()] {
        warehouse.execute(&format!(
            "CREATE OR REPLACE TABLE {relation} AS
             SELECT s.* REPLACE (coalesce(own_id, s.version_id) AS version_id, coalesce(since, valid_from) AS valid_from)
             FROM {relation} s LEFT JOIN split p ON p.version_id = s.version_id AND {}",
            table.same_key("s", "p")
        ))?;
    }
    table.next_version_id += added.cast_signed();
    report.inserted += added;
    Ok(())
}
