//! Everything on stderr: progress, warnings, errors and questions.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use annals_core::error::{Error, OrFail, Result};
use annals_core::progress::Progress;
use annals_core::report::RunReport;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use super::output::printable;

pub(super) fn note(text: &str) {
    // With stderr gone there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(super) fn complain(error: &Error) {
    note(&format!("error: {error}"));
    if let Some(hint) = error.hint() {
        note(&format!("hint: {hint}"));
    }
}

pub(super) fn warn_of(report: &RunReport) {
    report.warnings.iter().for_each(|warning| note(&format!("warning: {}: {warning}", report.table)));
}

pub(super) fn confirm(question: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage("there is no terminal on which to ask first, so nothing was changed")
            .with_hint("add --yes, or see the effect with --dry-run"));
    }
    note(&format!("{question} [y/N]"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).or_fail("reading the answer")?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::failed("not confirmed, so nothing was changed")),
    }
}

/// A bar for the input being read. indicatif draws nothing unless stderr is a terminal.
#[derive(Default)]
pub(super) struct Bar(Mutex<Option<ProgressBar>>);

impl Bar {
    fn current(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn clear(&self) {
        self.current().take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Progress for Bar {
    fn reading(&self, label: &str, weight: Option<u64>) {
        self.clear();
        if !io::stderr().is_terminal() {
            return;
        }
        let (bar, template) = match weight {
            Some(weight) => (ProgressBar::new(weight), "{prefix} {wide_bar} {percent}% {msg}"),
            None => (ProgressBar::new_spinner(), "{prefix} {spinner} {msg}"),
        };
        bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_prefix(printable(label));
        bar.enable_steady_tick(Duration::from_millis(100));
        *self.current() = Some(bar);
    }

    fn advance(&self, weight: u64, rows: u64) {
        if let Some(bar) = &*self.current() {
            bar.inc(weight);
            bar.set_message(format!("{} rows", HumanCount(rows)));
        }
    }

    fn storing(&self) {
        self.current().as_ref().inspect(|bar| bar.set_message("storing"));
    }

    fn finished(&self, report: &RunReport) {
        self.clear();
        warn_of(report);
        report.error.as_ref().inspect(|error| complain(error));
    }
}
