//! The commands that take something out of history, and so ask first.

use std::path::Path;

use annals_core::error::{Result, counted};
use annals_core::report::RunReport;
use annals_core::time;
use annals_core::value::time::Time;

use super::args::{Consent, Forget};
use super::terminal;
use crate::run::erased_keys::Keys;
use crate::run::restore::Restored;
use crate::run::{Annals, UndoOptions};

pub(super) fn undo(annals: &Annals, run: i64, consent: Consent) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, input, inserted, updated, deleted, .. }: &RunReport| {
        format!(
            "Undo {input}? {table} loses {}, gains {inserted}, and has {updated} altered.",
            counted(*deleted, "version")
        )
    };
    with_consent(consent, question, |dry_run| Ok(vec![annals.undo(run, &UndoOptions { dry_run })?]))
}

pub(super) fn forget(annals: &Annals, arguments: &Forget) -> Result<Vec<RunReport>> {
    let Forget { table, key, condition, keys_from, lift, consent } = arguments;
    let keys = condition.as_deref().map(Keys::Where).or(keys_from.as_deref().map(Keys::From)).unwrap_or(Keys::One(key));
    let question = |RunReport { table, read, deleted, rejected, .. }: &RunReport| {
        let [count, versions, rejects] =
            [(read, "key"), (deleted, "version"), (rejected, "bad row")].map(|(count, noun)| counted(*count, noun));
        format!("Erase {} for good? {table} loses {count}, with {versions} and {rejects}.", keys.in_words())
    };
    with_consent(Consent { yes: consent.yes || *lift, ..*consent }, question, |dry_run| {
        Ok(vec![annals.forget(table, &keys, *lift, dry_run)?])
    })
}

pub(super) fn drop_columns(
    annals: &Annals,
    table: &str,
    columns: &[String],
    lift: bool,
    consent: Consent,
) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, deleted, .. }: &RunReport| {
        format!("Erase {} from {table} for good? It also loses {}.", columns.join(", "), counted(*deleted, "version"))
    };
    with_consent(Consent { yes: consent.yes || lift, ..consent }, question, |dry_run| {
        Ok(vec![annals.drop_columns(table, columns, lift, dry_run)?])
    })
}

pub(super) fn restore(annals: &Annals, backup: &Path, Consent { dry_run, yes }: Consent) -> Result<Vec<RunReport>> {
    let warn = |restored: &Restored| {
        restored.warnings.iter().for_each(|warning| terminal::note(&format!("warning: {warning}")));
        restored.tables.iter().for_each(terminal::warn_of);
    };
    if !dry_run && !yes {
        warn(&annals.restore(backup, true)?);
        terminal::confirm(&format!("Replace {} with {} for good?", annals.path.display(), backup.display()))?;
    }
    annals.restore(backup, dry_run).inspect(warn).map(|restored| restored.tables)
}

pub(super) fn prune(annals: &Annals, tables: &[String], before: Time, consent: Consent) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, deleted, .. }: &RunReport| {
        format!(
            "Drop {} of {table} that had ended by {}, for good?",
            counted(*deleted, "version"),
            time::display(before)
        )
    };
    with_consent(consent, question, |dry_run| annals.prune(tables, before, dry_run))
}

/// `work` is told whether it is a dry run. The question is about what one reports.
fn with_consent(
    Consent { dry_run, yes }: Consent,
    question: impl Fn(&RunReport) -> String,
    work: impl Fn(bool) -> Result<Vec<RunReport>>,
) -> Result<Vec<RunReport>> {
    if !dry_run && !yes {
        let previewed = work(true)?;
        previewed.iter().for_each(terminal::warn_of);
        terminal::confirm(&previewed.iter().map(question).collect::<Vec<_>>().join("\n"))?;
    }
    work(dry_run).inspect(|reports| reports.iter().for_each(terminal::warn_of))
}
