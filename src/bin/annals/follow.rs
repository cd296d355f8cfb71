//! `run --follow` at a terminal or under a supervisor: signals in, and a line for each batch out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use annals::text::display_time;
use annals::{Annals, Error, ErrorKind, OrFail, Progress, Result, RunOptions, RunReport};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::args::{Global, Output};
use crate::output;
use crate::terminal::{self, Bar};

struct Follower {
    bar: Bar,
    stop: Arc<AtomicBool>,
    global: Global,
}

impl Progress for Follower {
    fn reading(&self, label: &str, weight: Option<u64>) {
        self.bar.reading(label, weight);
    }

    fn advance(&self, weight: u64, rows: u64) {
        self.bar.advance(weight, rows);
    }

    fn storing(&self) {
        self.bar.storing();
    }

    fn finished(&self, report: &RunReport) {
        self.bar.finished(report);
    }

    fn followed(&self, report: &RunReport) {
        let RunReport { run, table, inserted, updated, deleted, .. } = report;
        if self.global.output == Output::Jsonl {
            output::reports(std::slice::from_ref(report), &self.global)
                .unwrap_or_else(|error| terminal::complain(&error));
        } else if let (Some(at), None) = (report.as_of, &report.error) {
            terminal::note(&format!(
                "{table}, run {run}: {inserted} new, {updated} changed, {deleted} deleted, up to {}",
                display_time(at)
            ));
        }
    }

    fn waiting_out(&self, fault: &Error) {
        terminal::warn(&format!("{fault}; trying again"));
    }

    fn is_cancelled(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

pub(crate) fn follow(
    annals: Annals,
    options: &RunOptions,
    every: Duration,
    global: &Global,
) -> Result<Option<ErrorKind>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        // A second signal does not wait for the batch, which then is not stored.
        flag::register_conditional_default(signal, stop.clone())
            .and_then(|_| flag::register(signal, stop.clone()))
            .or_fail("listening for signals")?;
    }
    let reports =
        annals.with_progress(Follower { bar: Bar::default(), stop, global: global.clone() }).follow(options, every)?;
    if global.output == Output::Jsonl { Ok(crate::worst(&reports)) } else { crate::finish(&reports, global) }
}
