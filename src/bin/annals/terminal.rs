//! Everything on stderr: progress, warnings, errors and questions.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use annals::{Error, OrFail, Progress, Result, RunReport};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::hints;
use crate::logging::{self, MESSAGES};
use crate::output::printable;

pub(crate) fn note(text: &str) {
    if logging::is_json() { tracing::info!(target: MESSAGES, "{text}") } else { line(text) }
}

pub(crate) fn warn(warning: &str) {
    let warning = hints::adapt(warning);
    if logging::is_json() {
        tracing::warn!(target: MESSAGES, "{warning}")
    } else {
        line(&format!("warning: {warning}"))
    }
}

fn line(text: &str) {
    // With stderr gone there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub(crate) fn complain(error: &Error) {
    let hint = error.hint().map(hints::adapt).filter(|hint| !hint.is_empty());
    if logging::is_json() {
        return tracing::error!(target: MESSAGES, hint, exit_code = error.kind().exit_code(), "{error}");
    }
    line(&format!("error: {error}"));
    if let Some(hint) = hint {
        line(&format!("hint: {hint}"));
    }
}

pub(crate) fn warn_of(report: &RunReport) {
    report.warnings.iter().for_each(|warning| warn(&report.about(warning)));
}

pub(crate) fn confirm(question: &str) -> Result<()> {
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
pub(crate) struct Bar(Mutex<Option<ProgressBar>>);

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
        if !io::stderr().is_terminal() || tracing::dispatcher::has_been_set() {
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
        // DuckDB now takes all of `memory_limit`, and the allocator would keep what the index of keys has freed.
        mimalloc::collect(true);
        self.current().as_ref().inspect(|bar| bar.set_message("storing"));
    }

    fn finished(&self, report: &RunReport) {
        self.clear();
        warn_of(report);
        report.error.as_ref().inspect(|error| complain(error));
    }
}
