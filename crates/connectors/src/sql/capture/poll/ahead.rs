//! Foreseeing what the run of a small table will read. A wrong guess costs only the round trips that it was to spare.

use std::collections::BTreeMap;
use std::sync::Arc;

use annals_core::config::{Capture, Plan, Verify, same_name};
use annals_core::error::Result;
use annals_core::source::catalog::Catalog;
use annals_core::source::{ReadMode, ReadOptions, SourceTable};
use annals_core::value::time::{self, Time};

use crate::sql::catalog;
use crate::sql::connection::Connection;
use crate::sql::pool::Reading;
use crate::sql::table_read::TableRead;

/// By turn, for the tables under `snapshot` and `timestamp`. The other modes must ask the source before they open a view.
pub(super) fn readings(
    catalog: &dyn Catalog,
    tables: &[SourceTable],
    options: ReadOptions,
) -> Result<BTreeMap<usize, Reading>> {
    if tables.len() < 2 {
        return Ok(BTreeMap::new());
    }
    let checkpoints = catalog.checkpoints()?;
    let reading = |(turn, table): (usize, &SourceTable)| {
        let plan = Plan::new(&table.name, table.settings.clone()).ok()?;
        let own = checkpoints
            .iter()
            .find(|it| it.shard.as_deref() == table.settings.shard() && same_name(&it.table, &table.name));
        let last_load = own.filter(|_| options.mode != ReadMode::Everything).map(|own| own.checkpoint.last_load);
        let can = matches!(plan.capture(), Capture::Snapshot | Capture::Timestamp) && plan.settings.query.is_none();
        can.then(|| {
            (turn, Arc::new(move |connection: &mut Connection| read(connection, &plan, last_load, options)) as Reading)
        })
    };
    Ok(tables.iter().enumerate().filter_map(reading).collect())
}

fn read(connection: &mut Connection, plan: &Plan, last_load: Option<Time>, options: ReadOptions) -> Result<()> {
    let timestamps = plan.mode.timestamps();
    let activity = timestamps.map(|_| connection.recent_activity(false)).transpose()?.map(|(activity, _)| activity);
    let (Connection { database, tables, opened_ahead, .. }, now) = (connection, time::now());
    let table = catalog::find(tables, plan.settings.name_in_source(&plan.table)).ok();
    match table.filter(|table| !table.is_view && !table.is_restricted) {
        Some(table) if database.open_ahead(table)? => *opened_ahead = Some((activity, now)),
        _ => return database.settle(),
    }
    let clock = database.clock()?;
    let mut read = TableRead::begin(&mut **database, tables, plan)?;
    let window =
        timestamps.zip(last_load).map(|(columns, last)| read.modified_since(columns, last.min(clock) - plan.overlap));
    let verifies = plan.settings.verify != Some(Verify::Off) && options.mode != ReadMode::OnlyWhatIsNew;
    // Just as `window::since` spells it, since a held answer is found by its text.
    let window = window.transpose()?.map(|window| annals_core::sql::any([window]));
    read.hold(window, verifies || !plan.ignores_deletes())
}
