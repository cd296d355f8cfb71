//! `load`: files, or rows that a program holds, into one table.

use std::path::Path;

use annals_connectors::files::{Files, NamedFiles};
use annals_core::config::{Format, Plan};
use annals_core::error::{OrFail, Result};
use annals_core::file::Plain;
use annals_core::report::RunReport;
use annals_history::ingest::attempt::Permits;
use arrow::array::RecordBatchReader;
use arrow::ipc::writer::StreamWriter;

use crate::options::LoadOptions;
use crate::pipeline::Warehousing;
use crate::project::Annals;

impl Annals {
    /// Loads files or folders into a table, oldest first. Those of one time are the parts of one snapshot. A snapshot
    /// that is refused does not stop the others.
    pub fn load(&self, table: &str, files: &[impl AsRef<Path>], options: &LoadOptions) -> Result<Vec<RunReport>> {
        let table = self.with_settings(table, &options.settings)?;
        let files = Files::named(&table.name, &table.settings, files, options.as_of, &self.path)?;
        self.load_files(NamedFiles { table, files }, options)
    }

    /// Loads Arrow batches into a table as one snapshot or delta, dated `as_of` or else now.
    pub fn load_arrow(
        &self,
        table: &str,
        mut rows: impl RecordBatchReader,
        options: &LoadOptions,
    ) -> Result<Vec<RunReport>> {
        let mut table = self.with_settings(table, &options.settings)?;
        table.settings.format = Some(Format::Arrow);
        Plan::new(&table.name, table.settings.clone())?;
        // A late value can change a column's type, and the rows are then read again.
        let file = Plain::spooled("arrow", |spool| {
            let mut writer = StreamWriter::try_new(spool, &rows.schema()).or_fail("cannot keep the rows")?;
            rows.try_for_each(|batch| {
                writer.write(&batch.or_fail("cannot read the rows")?).or_fail("cannot keep the rows")
            })?;
            writer.finish().or_fail("cannot keep the rows")
        })?;
        self.load_files(NamedFiles { table, files: Files::spooled(file, options.as_of) }, options)
    }

    fn load_files(&self, mut source: NamedFiles, options: &LoadOptions) -> Result<Vec<RunReport>> {
        let LoadOptions { replace, dry_run, allow_mass_delete, as_is, .. } = *options;
        let store = self.writable(dry_run)?;
        if source.files.inputs.len() == 1 {
            store.expect_last_run();
        }
        let permits = Permits { replace, mass_delete: allow_mass_delete, as_is, other_source: false };
        let pipeline = self.pipeline(Warehousing::Held(&store), permits, dry_run);
        pipeline.drain_files(&store, &mut source);
        let mut reports = pipeline.into_reports();
        if !dry_run {
            self.apply_policies(&store, std::slice::from_ref(&source.table), &mut reports);
        }
        Ok(self.deliver(store, dry_run, reports))
    }
}
