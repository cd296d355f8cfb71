//! The log on stderr.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use crate::args::{Global, LogFormat};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Without -v or `--log-format json` there is no log.
pub(crate) fn start(global: &Global) {
    let level = match (global.verbose, global.log_format) {
        (0, LogFormat::Text) => return,
        (0, LogFormat::Json) => Level::WARN,
        (1, _) => Level::INFO,
        _ => Level::DEBUG,
    };
    // A library's log may have a password, or users' rows.
    let own = Targets::new().with_target("annals", level).with_target(MESSAGES, Level::INFO);
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(Level::DEBUG)
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE);
    match global.log_format {
        LogFormat::Text => log.finish().with(own).init(),
        LogFormat::Json => log.json().flatten_event(true).with_current_span(true).finish().with(own).init(),
    }
    IS_JSON.store(global.log_format == LogFormat::Json, Relaxed);
}

/// The target of what is said to the user at any level.
pub(crate) const MESSAGES: &str = "annals::messages";

/// Whether every line on stderr must be JSON.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}
