//! `run --follow` at a terminal or under a supervisor: signals in, and a line for each batch out.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use annals_core::error::{Error, ErrorKind, OrFail, Result};
use annals_core::report::RunReport;
use annals_core::time;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::args::{Global, Output};
use super::{finish, output, terminal, worst};
use crate::run::{Annals, Following, RunOptions};

pub(super) fn follow(
    annals: &Annals,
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
    let streams = global.output == Output::Jsonl;
    let told = |report: &RunReport| {
        let RunReport { run, table, inserted, updated, deleted, .. } = report;
        if streams {
            output::reports(std::slice::from_ref(report), global).unwrap_or_else(|error| terminal::complain(&error));
        } else if let Some(at) = report.as_of.filter(|_| report.error.is_none()) {
            terminal::note(&format!(
                "{table}, run {run}: {inserted} new, {updated} changed, {deleted} deleted, up to {}",
                time::display(at)
            ));
        }
    };
    let troubled = |error: &Error| terminal::note(&format!("warning: {error}; trying again"));
    let reports = annals.follow(options, &Following { every, stop: &stop, told: &told, troubled: &troubled })?;
    if streams { Ok(worst(&reports)) } else { finish(&reports, global) }
}
