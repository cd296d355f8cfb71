//! The commands that change history or take something out of it, and so ask first.

use std::path::Path;

use annals::text::{counted, display_time};
use annals::{
    AlterOptions, Annals, DropOptions, EraseOptions, Keys, PruneOptions, RestoreOptions, Restored, Result, RunReport,
    UndoOptions,
};
use chrono::{DateTime, Utc};

use crate::args::{Alter, Consent, Forget};
use crate::terminal;

pub(crate) fn undo(annals: &Annals, run: i64, consent: Consent) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, input, inserted, updated, deleted, .. }: &RunReport| {
        format!(
            "Undo {input}? {table} loses {}, gains {inserted}, and has {updated} altered.",
            counted(*deleted, "version")
        )
    };
    with_consent(consent, question, |dry_run| {
        let mut options = UndoOptions::default();
        options.dry_run = dry_run;
        Ok(vec![annals.undo(run, &options)?])
    })
}

pub(crate) fn forget(annals: &Annals, arguments: &Forget) -> Result<Vec<RunReport>> {
    let Forget { table, key, condition, keys_from, lift, consent } = arguments;
    let keys = condition.as_deref().map(Keys::Where).or(keys_from.as_deref().map(Keys::From)).unwrap_or(Keys::One(key));
    let question = |RunReport { table, read, deleted, rejected, .. }: &RunReport| {
        let [count, versions, rejects] =
            [(read, "key"), (deleted, "version"), (rejected, "bad row")].map(|(count, noun)| counted(*count, noun));
        format!("Erase {} for good? {table} loses {count}, with {versions} and {rejects}.", keys.in_words())
    };
    with_consent(Consent { yes: consent.yes || *lift, ..*consent }, question, |dry_run| {
        let mut options = EraseOptions::default();
        (options.lift, options.dry_run) = (*lift, dry_run);
        Ok(vec![annals.forget(table, &keys, &options)?])
    })
}

pub(crate) fn alter(annals: &Annals, arguments: Alter) -> Result<Vec<RunReport>> {
    let Alter { table, rename_to, key, fill, keyless, strategy, rename_column, drop_column, lift, consent } = arguments;
    let mut options = AlterOptions::default();
    (options.rename_to, options.key, options.keyless, options.strategy) = (rename_to, key, keyless, strategy);
    (options.rename_columns, options.drop_columns, options.lift) = (rename_column, drop_column, lift);
    options.fill = fill.into_iter().collect();
    let question = |RunReport { input, inserted, updated, deleted, .. }: &RunReport| {
        let erased = match &options.drop_columns[..] {
            [] => String::new(),
            columns => format!(" Every value of {} is erased for good.", columns.join(", ")),
        };
        match inserted + updated + deleted {
            0 => format!("Alter {table} ({input})?{erased} It keeps every version."),
            _ => format!(
                "Alter {table} ({input})?{erased} It loses {}, gains {inserted}, and has {updated} altered.",
                counted(*deleted, "version")
            ),
        }
    };
    with_consent(Consent { yes: consent.yes || lift, ..consent }, question, |dry_run| {
        let mut options = options.clone();
        options.dry_run = dry_run;
        Ok(vec![annals.alter(&table, &options)?])
    })
}

pub(crate) fn drop_table(annals: &Annals, table: &str, consent: Consent) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, read, deleted, rejected, .. }: &RunReport| {
        let [rows, versions, rejects] = [(read, "live row"), (deleted, "version"), (rejected, "bad row")]
            .map(|(count, noun)| counted(*count, noun));
        format!("Erase {table} for good, from the sinks too? It has {rows}, {versions} and {rejects}.")
    };
    with_consent(consent, question, |dry_run| {
        let mut options = DropOptions::default();
        options.dry_run = dry_run;
        Ok(vec![annals.drop_table(table, &options)?])
    })
}

pub(crate) fn restore(annals: &Annals, backup: &Path, Consent { dry_run, yes }: Consent) -> Result<Vec<RunReport>> {
    let warn = |restored: &Restored| {
        restored.warnings.iter().for_each(|warning| terminal::warn(warning));
        restored.tables.iter().for_each(terminal::warn_of);
    };
    let restore = |dry_run| {
        let mut options = RestoreOptions::default();
        options.dry_run = dry_run;
        annals.restore(backup, &options)
    };
    if !dry_run && !yes {
        warn(&restore(true)?);
        terminal::confirm(&format!("Replace {} with {} for good?", annals.warehouse().display(), backup.display()))?;
    }
    restore(dry_run).inspect(warn).map(|restored| restored.tables)
}

pub(crate) fn prune(
    annals: &Annals,
    tables: &[String],
    before: DateTime<Utc>,
    consent: Consent,
) -> Result<Vec<RunReport>> {
    let question = |RunReport { table, deleted, .. }: &RunReport| {
        format!(
            "Drop {} of {table} that had ended by {}, for good?",
            counted(*deleted, "version"),
            display_time(before)
        )
    };
    with_consent(consent, question, |dry_run| {
        let mut options = PruneOptions::default();
        (options.tables, options.dry_run) = (tables.into(), dry_run);
        annals.prune(before, &options)
    })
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
