//! From an open input to stored history: extracting its rows, comparing them, and applying their changes. The caller
//! holds the transaction.

pub mod attempt;
mod change_batch;
mod loading;
mod lookups;
pub mod prefetch;
mod prepared;
pub mod table_run;
pub mod target;
#[cfg(test)]
mod tests;
pub mod verify;

use annals_core::config::{EngineKind, Plan, not_on_spark};
use annals_core::error::Result;
use annals_core::input::{Description, Input};
use annals_core::report::RunReport;
use annals_core::source::run::Observing;

use self::attempt::{Attempt, RunContext};
use self::loading::Loading;
use self::prepared::Prepared;
use self::target::{Target, add_imported_names, release_former_names};
use crate::alter::policies;
use crate::catalog::columns::History;
use crate::engine::Engine;
use crate::engine::spark::export::Export;
use crate::table::Table;

/// One input on its way into a table.
#[derive(Clone, Copy)]
pub struct Ingest<'a> {
    context: RunContext<'a>,
    target: &'a Target,
    observing: Observing,
    /// The columns that a setting may name though the input lacks them.
    elsewhere: &'a [String],
}

impl Ingest<'_> {
    fn run(&self, input: &mut dyn Input, attempt: &mut Attempt) -> Result<()> {
        let (store, Target { plan, stored, .. }) = (self.context.store, self.target);
        let table = stored.clone().map_or_else(|| Table::fresh(store, &plan.table), Ok)?;
        attempt.report.table.clone_from(&table.name);
        attempt.report.as_of = Some(self.observing.time());

        let kind = if Export::of(input).is_some() { EngineKind::Spark } else { EngineKind::Duckdb };
        if kind != EngineKind::Spark && [plan.engine(), table.engine()].contains(&EngineKind::Spark) {
            return Err(not_on_spark("any input but Parquet and CSV files"));
        }
        store.on_engine(kind, &table, |engine, spark| {
            let (mut plan, mut table) = (plan.clone(), table.clone());
            let history =
                self.adopt_settings(engine, &mut plan, &mut table, input.description(), &mut attempt.report)?;
            // Shards share no key, so each has an order of its own. `Loading::store` gives the table its own time back.
            table.newest = self.target.newest;
            let mut prepared;
            let input = if Prepared::is_needed(&plan) {
                prepared = Prepared::new(input, &mut plan, &table, self.observing.is_snapshot());
                &mut prepared as &mut dyn Input
            } else {
                input
            };
            attempt.entry.scoped = !plan.settings.scope.is_empty();
            Loading { ingest: *self, engine, spark, plan: &plan }.run(table, history, input, attempt)
        })
    }

    /// Brings the plan up to the names that the input has, and the table's past up to the plan.
    fn adopt_settings(
        &self,
        engine: &dyn Engine,
        plan: &mut Plan,
        table: &mut Table,
        input: &Description,
        report: &mut RunReport,
    ) -> Result<History> {
        let Target { stored, history, .. } = self.target;
        if table.imported {
            add_imported_names(plan, table, input);
        }
        release_former_names(plan, table, input);
        if table.newest.is_some() {
            policies::apply(engine, table, plan, report)?;
        }
        match history {
            Some(history) if stored.as_ref() == Some(table) => Ok(history.clone()),
            _ => History::for_shard(engine.warehouse(), table, report.as_of, plan.settings.shard()),
        }
    }
}
