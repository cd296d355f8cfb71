//! One run, from an open input to stored history. The caller holds the transaction.

use std::borrow::Cow;

use annals_core::config::{Engine, Plan, Settings, Strategy, not_on_spark, same_name};
use annals_core::error::{Error, Result, counted};
use annals_core::input::{Description, Input};
use annals_core::report::RunReport;
use annals_core::sql::Literal;
use annals_core::time;
use annals_core::value::time::{TICK, Time};
use annals_history::catalog::columns::History;
use annals_history::catalog::forgotten::Forgotten;
use annals_history::catalog::ledger;
use annals_history::compare::classify::{self, Changes, Span};
use annals_history::compare::suspicions::Suspect;
use annals_history::compare::{Comparison, Observing, Staged, guards, polled, unkeyed};
use annals_history::engine::spark::export::Export;
use annals_history::engine::spark::storage;
use annals_history::table::{Role, Table};
use annals_history::timeline::append::append;
use annals_history::timeline::chain::chain;
use annals_history::timeline::splice::{Edit, splice};
use annals_history::timeline::{notes, overwrite};
use annals_history::views;
use annals_history::warehouse::Warehouse;
use chrono::TimeDelta;

use super::import::with_imported_names;
use super::outbox::{self, Effect};
use super::session::{Attempt, Session};

/// The table that a run loads into, and the settings that hold for it.
pub(super) struct Target {
    pub(super) plan: Plan,
    pub(super) stored: Option<Table>,
    /// If it has been read already, for a run that comes after all others.
    pub(super) history: Option<History>,
}

impl Target {
    /// A configured table's section is the whole truth about it. Any other table keeps what earlier loads said.
    pub(super) fn resolve(warehouse: &Warehouse, name: &str, given: &Settings, configured: bool) -> Result<Self> {
        Self::of(Table::find(warehouse, name)?, name, given, configured)
    }

    pub(super) fn of(stored: Option<Table>, name: &str, given: &Settings, configured: bool) -> Result<Self> {
        let Some(table) = &stored else {
            return Ok(Self { plan: Plan::new(name, given.clone())?, stored, history: None });
        };
        let built = table.newest.is_some();
        if let Some(strategy) = given.strategy.filter(|strategy| built && *strategy != table.strategy()) {
            return Err(Error::usage(format!("it was built with the strategy {}, not {strategy}", table.strategy()))
                .with_hint("use that strategy, or load into a table of another name"));
        }
        let inherited = match configured || given.strategy.is_some_and(|strategy| strategy != table.strategy()) {
            true => {
                Settings { key: table.settings.key.clone(), strategy: table.settings.strategy, ..Settings::default() }
            }
            false => table.settings.clone(),
        };
        let mut inherited = Settings { engine: Some(table.engine()), ..inherited };
        for names in [&mut inherited.overwrite, &mut inherited.punch_through] {
            names.retain(|name| !given.ignore.iter().any(|ignored| same_name(ignored, name)));
        }
        let mut plan = Plan::new(&table.name, given.or(&inherited))?;
        plan.has_erased = table.forgets;
        plan.leave_out(&table.left_out.erased);
        Ok(Self { plan, stored, history: None })
    }

    /// Two runs within one tick of the source's clock, or a clock set back, must still follow each other.
    pub(super) fn after_all_observations(&self, clock: Time) -> Time {
        self.stored.as_ref().and_then(|table| table.newest).map_or(clock, |newest| clock.max(newest + TICK))
    }

    /// Takes the table as an attempt has left it.
    pub(super) fn advance(&mut self, attempt: &mut Attempt) {
        if let Some((table, history)) = attempt.outcome.take() {
            (self.stored, self.history) = (Some(table), Some(history));
        }
    }
}

pub(super) struct Ingest<'a> {
    pub(super) session: &'a Session<'a>,
    pub(super) target: &'a Target,
    pub(super) observing: Observing,
    /// The columns of the command's other files.
    pub(super) elsewhere: &'a [String],
}

impl Ingest<'_> {
    pub(super) fn run(&self, input: &mut dyn Input, attempt: &mut Attempt) -> Result<()> {
        let Self {
            session: Session { warehouse, progress, permits, .. },
            target: Target { plan, stored, history },
            observing,
            elsewhere,
        } = *self;
        let mut table = stored.clone().map_or_else(|| Table::fresh(warehouse, &plan.table), Ok)?;
        let plan = &*if table.imported {
            Cow::Owned(with_imported_names(plan, &table, input.description()))
        } else {
            Cow::Borrowed(plan)
        };
        let Attempt { entry, report, passed_over, compared, missed, source_change, .. } = attempt;
        report.table.clone_from(&table.name);
        report.as_of = Some(observing.time());
        entry.scoped = !plan.settings.scope.is_empty();
        if Export::of(input).is_some() {
            storage::open(warehouse, &table)?;
        } else if [plan.engine(), table.engine()].contains(&Engine::Spark) {
            return Err(not_on_spark("any input but Parquet and CSV files"));
        }
        if table.newest.is_some() && table.strategy() == Strategy::Overwrite && !entry.continues {
            overwrite::forget_past(warehouse, &table)?;
        }

        let mut history = history.clone().map_or_else(|| History::read(warehouse, &table, report.as_of), Ok)?;
        let comparison = Comparison {
            warehouse,
            plan,
            history: &history,
            forgotten: &Forgotten::of(warehouse, &table)?,
            observing,
            run: report.run,
            elsewhere,
            progress: *progress,
        };
        let mut staged = comparison.stage(&mut table, input)?;
        if let Some((file, digest)) = entry.file.as_mut().zip(staged.digest.take()) {
            file.digest = ledger::Digest::new(Box::new(|| digest));
        }
        annals_core::failpoint::at("staged");
        match observing {
            Observing::Poll { at, logged: true, .. } if staged.rows > 0 => {
                polled::drop_overtaken_deletes(warehouse, &table, at)?;
                polled::date_entries(warehouse, &table, at)?
            }
            Observing::Poll { at, .. } if staged.rows > 0 && table.newest.is_some() => {
                polled::date_rows(warehouse, &table, &staged, at)?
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
            if staged.rows + staged.rejected == 0 && stored.as_ref() == Some(&table) {
                return Ok(());
            }
        }
        let span = classify::span(warehouse, &table, observing)?;
        (report.as_of, report.read, report.rejected) = (Some(span.last), staged.read + *passed_over, staged.rejected);
        staged.unchanged += *passed_over;
        report.warnings = std::mem::take(&mut staged.warnings);
        history.record(warehouse, &table, (report.run, span.last, entry.continues), &staged.columns)?;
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
            unkeyed::spare_late_keys(warehouse, &table, span.first)?;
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
                report.warnings.extend(suspect.judge()?);
            }
            findings.update(earlier, plan, input);
        }
        let is_accepted = permits.mass_delete || (permits.other_source && source_change.is_some());
        if !is_accepted && table.newest.is_some() {
            guards::refuse_mass_delete(warehouse, &table, plan, (observing, &staged), &report.input)?;
        }
        if changes.differences == 0
            && !span.in_order
            && let Some(earlier) = self.loaded_before(&table, attempt, true)?
        {
            attempt.skip_for(earlier);
            return Ok(());
        }
        annals_core::failpoint::at("compared");
        attempt.outcome = Some((self.store(table, (span, &changes), &staged, input, attempt)?, history));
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
        let Self { session: Session { warehouse, permits, .. }, observing, .. } = *self;
        if staged.rejected > 0 {
            notes::release_read_keys(
                warehouse,
                table,
                &if staged.stored > 0 { table.open() } else { "incoming".into() },
            )?;
        }
        let mut outdated = 0;
        if table.strategy() == Strategy::Overwrite && !span.in_order {
            outdated = overwrite::drop_outdated(warehouse, table, span)?;
        }
        if outdated > 0 {
            report.warnings.push(format!(
                "{}: left out {} older than what the table holds",
                report.input,
                counted(outdated, "row")
            ));
        }
        let changes = classify::classify(warehouse, table, observing, span, staged)?;
        (report.inserted, report.updated, report.deleted) =
            (changes.inserted + staged.stored, changes.updated, changes.deleted);
        report.unchanged = if observing.is_verification() { 0 } else { changes.unchanged + outdated };
        if !span.in_order && !permits.replace && changes.differences > 0 {
            guards::refuse_contradiction(warehouse, table, span, &report.input)?;
        }
        if let Some(change) = source_change {
            if !permits.other_source {
                guards::refuse_other_source(warehouse, table, &changes, change)?;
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
        let same = match self.observing {
            Observing::Snapshot(_) => {
                format!("kind = 'snapshot' AND ({same_file} OR ({agrees} AND NOT scoped AND rejected = 0))")
            }
            _ => format!("kind IN ('delta', 'log') AND {same_file}"),
        };
        let earlier =
            ledger::last(self.session.warehouse, table, &format!("as_of = {} AND {same}", report.as_of.sql()))?;
        Ok(earlier.map(|earlier| earlier.run))
    }

    fn store(
        &self,
        mut table: Table,
        (span, changes): (Span, &Changes),
        staged: &Staged,
        input: &Description,
        attempt: &mut Attempt,
    ) -> Result<Table> {
        let Self { session: Session { warehouse, .. }, target: Target { stored, .. }, observing, .. } = *self;
        let Attempt { entry, report, .. } = attempt;
        let run = report.run;
        report.warnings.extend(self.remarks(&table, span, entry.scoped, &report.input)?);
        ledger::record(warehouse, entry, report)?;
        annals_core::failpoint::at("recorded");
        if entry.scoped {
            notes::keep_scope(warehouse, &table, run, observing)?;
        }
        if staged.rejected > 0 {
            notes::keep_rejects(warehouse, &table, report, input, observing)?;
        }
        let mut effect = Effect::None;
        if changes.differences > 0 || (staged.rows > 0 && matches!(observing, Observing::Delta(_))) {
            match (span.in_order, changes.several_a_key) {
                (true, false) => append(warehouse, &mut table, run, observing, (staged, changes))?,
                (true, true) if matches!(observing, Observing::Delta(_)) => chain(warehouse, &mut table, run, staged)?,
                _ => {
                    let spliced = splice(warehouse, &mut table, run, Edit::Add { snapshot: observing.is_snapshot() })?;
                    effect = if spliced.has_changes() { Effect::Spliced } else { Effect::None };
                }
            }
            if span.in_order {
                effect = Effect::InOrder(table.newest.filter(|_| entry.continues));
            }
            warehouse.plan_upkeep(&table, staged.rows)?;
        }
        let effect = if staged.stored > 0 { Effect::InOrder(None) } else { effect };
        outbox::queue(warehouse, &table, stored.as_ref(), run, effect)?;
        annals_core::failpoint::at("stored");
        table.newest = table.newest.max(Some(span.last));
        table.undoable_run = Some(run);
        finish(warehouse, &mut table, stored.as_ref(), report).map(|()| table)
    }

    fn remarks(&self, table: &Table, span: Span, scoped: bool, label: &str) -> Result<Vec<String>> {
        let mut remarks = Vec::new();
        if span.last > time::now() + TimeDelta::days(1) {
            remarks.push(format!(
                "{label} is dated {}, in the future; `annals undo` takes it back",
                time::display(span.last)
            ));
        }
        if self.observing.is_snapshot() && !scoped && table.scope().next().is_some() {
            let previous = ledger::last(self.session.warehouse, table, "kind = 'snapshot'")?;
            if previous.is_some_and(|previous| previous.scoped) {
                remarks.push(format!("{label} was taken as complete, and the snapshot before it had a --scope"));
            }
        }
        Ok(remarks)
    }
}

/// What follows every change to storage: versions redrawn if a column's role has changed, Spark's generation, the
/// views, the catalog.
pub(super) fn finish(
    warehouse: &Warehouse,
    table: &mut Table,
    before: Option<&Table>,
    report: &mut RunReport,
) -> Result<()> {
    let was_shown = |id| before.is_some_and(|before| before.shown().any(|was| was.id == id));
    for column in table.columns.iter().filter(|column| column.role == Role::Ignored && was_shown(column.id)) {
        let [table, name] = [&table.name, &column.name].map(|name| shlex::try_quote(name).unwrap_or_default());
        report.warnings.push(format!(
            "the column {name} is ignored, so no view or published file has it. Its earlier values are still stored: \
             `annals alter {table} --drop-column {name}` erases them"
        ));
    }
    if let Some(before) = before.filter(|before| before.newest.is_some() && table.versions_differently_from(before)) {
        let edit = Edit::Regroup { only_merges: table.only_tracks_less_than(before) };
        let redrawn = splice(warehouse, table, report.run, edit)?;
        if redrawn.added + redrawn.removed > 0 {
            report.warnings.push(format!(
                "which columns are tracked, or how they are compared, has changed, so the past gained {} and lost {}",
                counted(redrawn.added, "version"),
                redrawn.removed
            ));
        }
    }
    storage::seal(warehouse, table)?;
    report.warnings.extend(views::refresh(warehouse, table, before)?);
    table.save(warehouse, before)
}
