//! A table's changes on their way to a topic. They are queued in the run's transaction, and dropped once they have arrived.

use annals_connectors::kafka::Producer;
use annals_connectors::kafka::broker::Broker;
use annals_core::config::{ChangeMode, Settings, expand};
use annals_core::error::Result;
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::query::changes::changelog;
use annals_history::query::{Row, added, each_row};
use annals_history::table::{FOREVER, Role, Table};
use annals_history::warehouse::Warehouse;
use itertools::Itertools;

use super::Annals;

/// A condition on a table's notes, which hold its queue.
pub(super) const QUEUED: &str = "kind IN ('+I', '-U', '+U', '-D')";

fn destination(Settings { sink, topic, mode, .. }: &Settings) -> Option<(&String, &Option<String>, ChangeMode)> {
    Some((sink.as_ref()?, topic, mode.unwrap_or_default()))
}

/// What a run has done to a table.
pub(super) enum Effect {
    None,
    /// Changes that follow all earlier ones. Those up to a time are an earlier batch's.
    InOrder(Option<Time>),
    /// A splice, whose temporary tables stand. The topic gets its net effect on the current rows.
    Spliced,
}

/// A topic that is new to the table starts with its current rows.
pub(super) fn queue(
    warehouse: &Warehouse,
    table: &Table,
    before: Option<&Table>,
    run: i64,
    effect: Effect,
) -> Result<()> {
    let Some(to @ (.., mode)) = destination(&table.settings) else { return Ok(()) };
    let rows = match effect {
        _ if before.is_some_and(|before| destination(&before.settings) != Some(to)) => {
            warehouse.execute(&format!("DELETE FROM {} WHERE {QUEUED}", table.notes()))?;
            format!("SELECT '+I' AS change, {}, valid_from AS changed_at FROM {} v", table.all("v"), table.open())
        }
        Effect::None => return Ok(()),
        Effect::InOrder(after) => {
            let own =
                |run_column, time| format!("v.{run_column} = {run} AND coalesce(v.{time} > {}, true)", after.sql());
            changelog(table, (&own("run", "observed_at"), &own("end_run", "valid_to")), Some(mode))
        }
        Effect::Spliced => net_effect(table, mode),
    };
    warehouse.execute(&format!(
        "INSERT INTO {} BY NAME SELECT change AS kind, changed_at AS observed_at, {run} AS run, {} FROM ({rows}) v",
        table.notes(),
        table.all("v")
    ))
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

impl Annals {
    /// One table's failure does not keep the others' changes back.
    pub(super) fn send_changes(&self, warehouse: &Warehouse) -> Result<()> {
        if !self.config.has_sinks() {
            return Ok(());
        }
        let send = |table: &Table| {
            self.send(warehouse, table).map_err(|error| {
                let way_out = format!(
                    "{}. The changes are kept, and the next run sends them",
                    error.hint().unwrap_or("remove the cause")
                );
                error.about(format!("the changes of {} are stored and not sent", table.name)).with_hint(way_out)
            })
        };
        Table::every(warehouse)?.iter().map(send).fold(Ok(()), Result::and)
    }

    fn send(&self, warehouse: &Warehouse, table: &Table) -> Result<()> {
        let (notes, key) = (table.notes(), table.key());
        let Some((sink, topic, mode)) = destination(&table.settings) else { return Ok(()) };
        if warehouse.count(&format!("SELECT count(*) FROM {notes} WHERE {QUEUED}"))? == 0 {
            return Ok(());
        }
        let settings = self.config.sink(sink)?;
        let broker = Broker::of_sink(sink, &expand(settings.url.trim())?, settings)?;
        let (producer, topic) = (Producer::connect(&broker)?, topic.as_ref().unwrap_or(&table.name));
        let sql = format!(
            "SELECT kind AS {}, {}, observed_at AS {} FROM {notes} v WHERE {QUEUED} ORDER BY v.run, v.observed_at, {}, v.kind <> '-U'",
            added(table, "change"),
            table.all_named("v"),
            added(table, "changed_at"),
            table.keys("v")
        );
        let positions =
            key.iter().filter_map(|part| table.shown().position(|column| column.id == part.id)).collect_vec();
        each_row(warehouse, (&sql, false), |row| {
            let (headings, cells): (Vec<_>, Vec<_>) =
                positions.iter().map(|at| (row.headings[at + 1].clone(), row.cells[at + 1])).unzip();
            let key = Row { headings: &headings, cells: &cells, marks: "" }.json();
            producer.send(topic, &key, Some(&row.json()))?;
            // A message without a value lets a compacted topic drop the key.
            if mode == ChangeMode::Upsert && row.cells[0] == Some("-D") {
                producer.send(topic, &key, None)
            } else {
                Ok(())
            }
        })?;
        producer.flush()?;
        warehouse.transaction(|| warehouse.execute(&format!("DELETE FROM {notes} WHERE {QUEUED}")))
    }
}
