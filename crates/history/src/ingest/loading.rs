//! One input against its table's history: staging its rows, comparing them, the guards, and storing the changes.

use annals_core::config::{Plan, Strategy};
use annals_core::error::{Error, Result, counted};
use annals_core::input::{Description, Input};
use annals_core::report::RunReport;
use annals_core::source::run::{Digest, Observing};
use annals_core::sql::Literal;
use annals_core::time;
use chrono::TimeDelta;

use super::Ingest;
use super::attempt::{Attempt, RunContext};
use super::target::Target;
use crate::catalog::columns::History;
use crate::catalog::forgotten::Forgotten;
use crate::catalog::ledger;
use crate::compare::classify::{self, Changes, Span};
use crate::compare::suspicions::Suspect;
use crate::compare::{Comparison, Staged, guards, polled, unkeyed};
use crate::engine::Engine;
use crate::engine::spark::SparkEngine;
use crate::feed::change_table::{self, Effect};
use crate::table::Table;
use crate::table::relation::{INCOMING, PRIOR, SCOPE};
use crate::timeline::append::append;
use crate::timeline::chain::chain;
use crate::timeline::finish::finish;
use crate::timeline::splice::{Edit, splice};
use crate::timeline::split::split_versions;
use crate::timeline::{notes, overwrite};

/// What comparing an input with history has found.
struct Compared {
    span: Span,
    changes: Changes,
    staged: Staged,
}

/// An ingest whose engine and plan are settled.
pub(super) struct Loading<'a> {
    pub(super) ingest: Ingest<'a>,
    pub(super) engine: &'a dyn Engine,
    pub(super) spark: Option<&'a SparkEngine<'a>>,
    pub(super) plan: &'a Plan,
}

impl Loading<'_> {
    pub(super) fn run(
        &self,
        mut table: Table,
        mut history: History,
        input: &mut dyn Input,
        attempt: &mut Attempt,
    ) -> Result<()> {
        let Self { ingest, engine, spark, plan } = *self;
        let Ingest {
            context: RunContext { progress, permits, .. },
            target: Target { stored, .. },
            observing,
            elsewhere,
        } = ingest;
        let (warehouse, shard) = (engine.warehouse(), plan.settings.shard());
        let Attempt { entry, report, passed_over, compared, missed, source_change, .. } = attempt;
        if table.newest.is_some() && table.strategy() == Strategy::Overwrite && !entry.continues {
            overwrite::forget_past(engine, &table)?;
        }

        let comparison = Comparison {
            warehouse,
            engine,
            spark,
            plan,
            history: &history,
            forgotten: &Forgotten::of(warehouse, &table)?,
            observing,
            run: report.run,
            elsewhere,
            progress,
        };
        let mut staged = tracing::info_span!("extract").in_scope(|| comparison.stage(&mut table, input))?;
        if let Some((file, digest)) = entry.file.as_mut().zip(staged.digest.take()) {
            file.digest = Digest::new(Box::new(|| digest));
        }
        annals_core::failpoint::at("staged");
        match observing {
            Observing::Poll { at, logged: true, .. } if staged.rows > 0 => {
                polled::drop_overtaken_deletes(warehouse, &table, at)?;
                polled::date_entries(warehouse, &table, shard, at)?
            }
            Observing::Poll { at, .. } if staged.rows > 0 && table.newest.is_some() => {
                polled::date_rows(warehouse, &table, shard, &staged, at)?
            }
            _ => {}
        }
        *missed = staged.missed;
        if observing.is_verification() {
            (*compared, staged.read) = (staged.read, 0);
            if staged.rejected > 0 {
                staged.rejected -= notes::drop_known_rejects(warehouse, &table)?;
            }
            history.arrange(&mut table);
            let is_as_stored = |stored: &Table| Table { newest: stored.newest, ..table.clone() } == *stored;
            if staged.rows + staged.rejected == 0 && stored.as_ref().is_some_and(is_as_stored) {
                return Ok(());
            }
        }
        let span = classify::span(engine, &table, observing)?;
        (report.as_of, report.read, report.rejected) = (Some(span.last), staged.read + *passed_over, staged.rejected);
        staged.unchanged += *passed_over;
        report.warnings.append(&mut staged.warnings);
        history.record(warehouse, &table, report.run, span.last, entry.continues, &staged.columns)?;
        history.arrange(&mut table);

        let says_nothing = staged.rows == 0 && !observing.is_snapshot();
        if let Some(horizon) = table.pruned_to.filter(|horizon| span.first <= *horizon && !says_nothing) {
            let Some(earlier) = self.loaded_before(&table, attempt, false)? else {
                let (label, at, horizon) = (&attempt.report.input, time::display(span.first), time::display(horizon));
                return Err(Error::refused(format!(
                    "{label} reaches back to {at}, and history is pruned up to {horizon}"
                ))
                .with_hint("load only what is later than that, or load it into a table of another name"));
            };
            attempt.skip_for(earlier);
            return Ok(());
        }
        if !span.in_order && staged.rows > 0 {
            unkeyed::spare_late_keys(engine, &table, span.first)?;
        }
        let changes = self.compare(&table, span, &staged, source_change.as_deref(), report)?;
        let input = input.description();
        if let Some((findings, earlier)) = staged.findings.as_ref().zip(entry.traits.as_mut()) {
            let suspect = Suspect {
                warehouse,
                table: &table,
                plan,
                input,
                observing,
                staged: &staged,
                findings,
                changes: &changes,
                earlier,
            };
            if !permits.as_is {
                report.warnings.extend(
                    engine.exposing(&[INCOMING, PRIOR, SCOPE, table.open(), table.closed()], || suspect.judge())?,
                );
            }
            findings.update(earlier, plan, input);
        }
        let is_accepted = permits.mass_delete || (permits.other_source && source_change.is_some());
        if !is_accepted && table.newest.is_some() {
            guards::refuse_mass_delete(engine, &table, plan, observing, &staged, &report.input)?;
        }
        if changes.differences == 0
            && !span.in_order
            && let Some(earlier) = self.loaded_before(&table, attempt, true)?
        {
            attempt.skip_for(earlier);
            return Ok(());
        }
        annals_core::failpoint::at("compared");
        attempt.outcome = Some((self.store(table, &Compared { span, changes, staged }, input, attempt)?, history));
        Ok(())
    }

    /// Finds the changes, and refuses those that contradict history or come from another source.
    fn compare(
        &self,
        table: &Table,
        span: Span,
        staged: &Staged,
        source_change: Option<&str>,
        report: &mut RunReport,
    ) -> Result<Changes> {
        let (_span, engine) = (tracing::info_span!("compare").entered(), self.engine);
        let Ingest { context: RunContext { permits, .. }, observing, .. } = self.ingest;
        if staged.rejected > 0 {
            notes::release_read_keys(engine, table, if staged.stored > 0 { table.open() } else { INCOMING })?;
        }
        let mut outdated = 0;
        if table.strategy() == Strategy::Overwrite && !span.in_order {
            outdated = overwrite::drop_outdated(engine, table, span)?;
        }
        if outdated > 0 {
            report.warnings.push(format!(
                "{}: left out {} older than what the table holds",
                report.input,
                counted(outdated, "row")
            ));
        }
        let changes = classify::classify(engine, table, observing, span, staged)?;
        (report.inserted, report.updated, report.deleted) =
            (changes.inserted + staged.stored, changes.updated, changes.deleted);
        report.unchanged = if observing.is_verification() { 0 } else { changes.unchanged + outdated };
        if !span.in_order && !permits.replace && changes.differences > 0 {
            guards::refuse_contradiction(engine, table, span, &report.input)?;
        }
        if let Some(change) = source_change {
            if !permits.other_source {
                guards::refuse_other_source(engine, table, self.plan, &changes, change)?;
            }
            report.warnings.push(format!("{change}, so it was read whole"));
        }
        Ok(changes)
    }

    /// The run in force, if any, that has said all that this one would. `agrees` says that the input agrees with history.
    fn loaded_before(
        &self,
        table: &Table,
        Attempt { entry, report, .. }: &Attempt,
        agrees: bool,
    ) -> Result<Option<i64>> {
        let same_file = format!(
            "file_digest = {} AND scoped = {}",
            entry.file.as_ref().map(|file| &*file.digest).sql(),
            entry.scoped
        );
        let same = match self.ingest.observing {
            Observing::Snapshot(_) => {
                format!("kind = 'snapshot' AND ({same_file} OR ({agrees} AND NOT scoped AND rejected = 0))")
            }
            _ => format!("kind IN ('delta', 'log') AND {same_file}"),
        };
        let (store, at) = (self.ingest.context.store, report.as_of.sql());
        let of_shard = ledger::of_shard(store, self.plan.settings.shard());
        let earlier = ledger::last(store, table, &format!("as_of = {at} AND {same} AND {of_shard}"))?;
        Ok(earlier.map(|earlier| earlier.run))
    }

    fn store(
        &self,
        mut table: Table,
        compared: &Compared,
        input: &Description,
        attempt: &mut Attempt,
    ) -> Result<Table> {
        let Self { ingest: Ingest { target: Target { stored, .. }, observing, .. }, engine, .. } = *self;
        let (_span, warehouse) = (tracing::info_span!("apply").entered(), engine.warehouse());
        let Compared { span, ref changes, ref staged } = *compared;
        let Attempt { entry, report, .. } = attempt;
        let run = report.run;
        report.warnings.extend(self.remarks(&table, span, entry.scoped, &report.input)?);
        if let Some(stored) = stored.as_ref().filter(|_| entry.continues) {
            ledger::end_batch(warehouse, stored, run)?;
        }
        ledger::record(warehouse, entry, report)?;
        let shard = self.plan.settings.shard().unwrap_or_default();
        table.first_load.take_if(|first| !span.in_order || !first.shards.contains(shard));
        annals_core::failpoint::at("recorded");
        if entry.scoped {
            notes::keep_scope(engine, &table, run, observing)?;
        }
        if staged.rejected > 0 {
            notes::keep_rejects(engine, &table, report, input, observing)?;
        }
        let mut effect = Effect::None;
        if changes.differences > 0 || (staged.rows > 0 && matches!(observing, Observing::Delta(_))) {
            match (span.in_order, changes.several_a_key) {
                (true, false) => append(engine, &mut table, run, observing, staged, changes)?,
                (true, true) if matches!(observing, Observing::Delta(_)) => chain(engine, &mut table, run, staged)?,
                _ => {
                    if observing.is_snapshot() && staged.rows > 0 && !engine.is_spark() {
                        split_versions(warehouse, &mut table, run, span.last)?;
                    }
                    let spliced = splice(engine, &mut table, run, Edit::Add { snapshot: observing.is_snapshot() })?;
                    effect = if spliced.has_changes() { Effect::Spliced } else { Effect::None };
                }
            }
            if span.in_order {
                effect = Effect::InOrder(table.newest.filter(|_| entry.continues));
            }
            // A repair may be dated in the past, and be part of a run that a sink has already.
            if observing.is_verification() {
                table.restatements += 1;
            }
            warehouse.plan_upkeep(&table, staged.rows, || ledger::changing_runs(warehouse, &table))?;
        }
        let effect = if staged.stored > 0 { Effect::InOrder(None) } else { effect };
        change_table::record(warehouse, &mut table, stored.as_ref(), run, effect)?;
        annals_core::failpoint::at("stored");
        table.newest = stored.as_ref().and_then(|stored| stored.newest).max(Some(span.last));
        table.undoable_run = Some(run);
        finish(engine, &mut table, stored.as_ref(), report).map(|()| table)
    }

    fn remarks(&self, table: &Table, span: Span, scoped: bool, label: &str) -> Result<Vec<String>> {
        let mut remarks = Vec::new();
        if span.last > time::now() + TimeDelta::days(1) {
            remarks.push(format!(
                "{label} is dated {}, in the future; `annals undo` takes it back",
                time::display(span.last)
            ));
        }
        if self.ingest.observing.is_snapshot() && !scoped && table.scope().next().is_some() {
            let previous = ledger::last(self.ingest.context.store, table, "kind = 'snapshot'")?;
            if previous.is_some_and(|previous| previous.scoped) {
                remarks.push(format!("{label} was taken as complete, and the snapshot before it had a scope"));
            }
        }
        Ok(remarks)
    }
}
