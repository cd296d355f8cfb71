//! The commands that take something out of history, and so ask first.

use super::args::Consent;
use super::terminal;
use crate::error::{Result, counted};
use crate::report::RunReport;
use crate::run::{Annals, UndoOptions};
use crate::time::{self, Time};

pub(super) fn undo(annals: &Annals, run: i64, consent: Consent) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, input, inserted, updated, deleted, .. }: &RunReport| {
        format!(
            "Undo {input}? {table} loses {}, gains {inserted}, and has {updated} altered.",
            counted(*deleted, "version")
        )
    };
    with_consent(consent, question, |dry_run| Ok(vec![annals.undo(run, &UndoOptions { dry_run })?]))
}

pub(super) fn forget(
    annals: &Annals,
    table: &str,
    key: &[String],
    lift: bool,
    consent: Consent,
) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, deleted, rejected, .. }: &RunReport| {
        let (versions, rejects) = (counted(*deleted, "version"), counted(*rejected, "bad row"));
        format!("Erase the key {} for good? {table} loses {versions} and {rejects}.", key.join(", "))
    };
    with_consent(Consent { yes: consent.yes || lift, ..consent }, question, |dry_run| {
        Ok(vec![annals.forget(table, key, lift, dry_run)?])
    })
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
        terminal::confirm(&work(true)?.iter().map(question).collect::<Vec<_>>().join("\n"))?;
    }
    work(dry_run).inspect(|reports| reports.iter().for_each(terminal::warn_of))
}
