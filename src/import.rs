//! `annals import`: another tool's history as one dated delta, which can be undone like any other run.

use std::path::Path;

use annals_connectors::files::inputs::ledger_name;
use annals_connectors::storage::transfer;
use annals_core::config::{Plan, Settings};
use annals_core::error::Result;
use annals_core::input::{Description, Input};
use annals_core::report::{RunReport, Status};
use annals_core::source::SourceTable;
use annals_core::source::loader::{Extracted, Extraction, Loader};
use annals_core::source::run::{Digest, FileMark, Observing, RunKind};
use annals_core::value::time::TICK;
use annals_history::compare::owner::{Owner, Owners};
use annals_history::import::{ImportLayout, ImportedHistory, Origin, matching_name, record_import};
use annals_history::ingest::attempt::Permits;
use itertools::Itertools;

use crate::options::ImportOptions;
use crate::pipeline::Warehousing;
use crate::project::Annals;

impl Annals {
    /// Adopts the history that another tool has kept in a DuckDB database or a Parquet file.
    pub fn import(&self, table: &str, from: &Path, options: &ImportOptions) -> Result<Vec<RunReport>> {
        let ImportOptions { layout, repair, dry_run, .. } = *options;
        let layout = ImportLayout::new(layout, options.valid_from.clone(), options.valid_to.clone())?;
        let file = &transfer::fetch(from)?;
        let origin = Origin { file, table: options.from_table.as_deref(), layout, repair };
        let given = self.with_settings(table, &options.settings)?;
        let (stored, forgotten) = self.erased_from(table)?;
        let hash = given
            .settings
            .hash
            .iter()
            .chain(&stored.settings.hash)
            .chain(&given.defaults.hash)
            .unique()
            .cloned()
            .collect();
        let mut plan = Plan::new(table, Settings { hash, ..given.settings.clone() })?;
        plan.leave_out(&stored.left_out.erased);
        let owners = Owners::new(&stored, &forgotten, &plan)?;
        // The other tool's faults are told by their keys, so the forgotten ones must be gone before that.
        let is_forgotten = |key: &[String]| owners.of_key(key) == Owner::Forgotten;
        let is_forgotten = (!forgotten.is_empty()).then_some(&is_forgotten as _);
        let mut imported =
            ImportedHistory::read(&origin, &plan, is_forgotten, self.limits).map_err(|error| error.about(table))?;
        let table = SourceTable { settings: as_delta(&plan, imported.description()), ..given };
        // A setting may name a column that the other tool never had.
        let named = table.settings.policy_columns().map(|(_, name)| name.clone()).collect_vec();
        let label = imported.description().label.clone();
        let store = self.writable(dry_run)?;
        let extraction = Extraction::new(&table, &label, RunKind::Delta, |run| {
            let (digest, observing) = (imported.digest.clone(), Observing::Delta(imported.newest + TICK));
            run.record_file(FileMark {
                name: ledger_name(from),
                stat: String::new(),
                digest: Digest::new(Box::new(|| digest)),
            });
            run.apply(&mut imported, observing, &named)?;
            if run.report().status != Status::Skipped {
                record_import(&store, &imported, run.report())?;
            }
            Ok(Extracted::default())
        });
        let reports =
            self.pipeline(Warehousing::Held(&store), Permits::default(), dry_run).load_each(&mut [extraction])?;
        Ok(self.deliver(store, dry_run, reports))
    }
}

/// The table's lasting settings, in the names that the imported columns have.
fn as_delta(plan: &Plan, input: &Description) -> Settings {
    let columns = input.columns.iter().map(|column| column.name.clone()).collect_vec();
    let mut settings = Settings { strategy: plan.settings.strategy, delta: Some(true), ..plan.settings.remembered() };
    let restyle = |name: &String| matching_name(name, &columns).unwrap_or(name).clone();
    for names in [
        &mut settings.key,
        &mut settings.overwrite,
        &mut settings.punch_through,
        &mut settings.hash,
        &mut settings.columns,
        &mut settings.current,
    ] {
        *names = names.iter().map(restyle).collect();
    }
    for entries in [&mut settings.types, &mut settings.rename] {
        *entries = entries.iter().map(|(name, value)| (restyle(name), value.clone())).collect();
    }
    settings.created = settings.created.as_ref().map(restyle);
    settings.deleted = plan.settings.deleted.as_ref().and_then(|name| matching_name(name, &columns)).cloned();
    settings
}
