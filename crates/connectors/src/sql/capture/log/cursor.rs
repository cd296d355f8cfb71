//! What a table's position in a database's log holds beside its times.
//!
//! Its `last_load` is the log's clock there, and its `current_load` the last time at which nothing was left to read.

use annals_core::change::event::text_digest;
use annals_core::config::{Plan, Settings};
use annals_core::error::{Error, Result};
use annals_core::input::log_position::LogPosition;
use annals_core::source::checkpoint::LOG;
use annals_core::source::verification::VerifyProgress;
use annals_core::value::time::Time;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::sql::continuity::Continuity;
use crate::sql::log::{Commit, Visible, Watched};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LogCursor {
    /// Which log it is.
    pub(super) log: String,
    /// Every commit before this is stored.
    #[serde(rename = "place")]
    pub(crate) log_position: LogPosition,
    /// When the log was read up to there.
    pub(super) reached: Time,
    /// Later commits that the last snapshot had already.
    pub(super) covered: Option<Visible>,
    /// As it was at the last snapshot.
    pub(super) definition: String,
    /// When every row was last read, for `full_every`.
    pub(super) snapshot_at: Time,
    /// Why the log may have missed something since.
    #[serde(rename = "doubt")]
    pub(super) snapshot_reason: Option<String>,
    /// As `Watched::clock_offset`, when the log was last read.
    pub(super) clock_offset: Option<i64>,
    pub(super) continuity: Option<Continuity>,
    pub(super) verification: VerifyProgress,
    /// It comes from a backup. If the log no longer reaches back to it, a snapshot takes its place unasked.
    pub(super) is_restored: bool,
    /// At the last snapshot, the source kept the table's key unique.
    pub(super) had_unique_key: bool,
}

impl Default for LogCursor {
    fn default() -> Self {
        let (log, reached, covered, definition, snapshot_at, snapshot_reason, clock_offset, continuity, verification) =
            Default::default();
        Self {
            log,
            log_position: LogPosition::Line(0),
            reached,
            covered,
            definition,
            snapshot_at,
            snapshot_reason,
            clock_offset,
            continuity,
            verification,
            is_restored: false,
            had_unique_key: false,
        }
    }
}

impl LogCursor {
    pub(super) fn lacks(&self, commit: &Commit) -> bool {
        commit.start >= self.log_position && !self.covered.as_ref().is_some_and(|covered| covered.has(commit))
    }

    /// The log's times are local. Once the server's offset has changed, only its zone tells which commits had which.
    pub(super) fn follow_clock(&mut self, watched: &Watched) -> Result<()> {
        if let Some((then, now)) = self.clock_offset.zip(watched.clock_offset).filter(|(then, now)| then != now) {
            return Err(Error::usage(format!(
                "the server's clock has moved by {:+} minutes against UTC since the last run, so its commits cannot be dated",
                now - then
            ))
            .with_hint("set the source's timezone to the server's zone, such as \"Europe/Oslo\". Nothing is lost"));
        }
        self.clock_offset = watched.clock_offset;
        Ok(())
    }

    pub(super) fn move_to(&mut self, log_position: LogPosition, reached: Time) {
        (self.log_position, self.reached) = (self.log_position.max(log_position), self.reached.max(reached));
        self.is_restored = false;
        self.covered.take_if(|covered| covered.until <= log_position);
    }
}

/// Which table of which source. A position says nothing of any other.
pub(super) fn origin(Settings { source, from, .. }: &Settings) -> String {
    format!("{LOG}{:016x}", text_digest(&json!([source, from]).to_string()))
}

/// The same as it was before `from` was set, which a table that has been renamed needs.
pub(super) fn origin_by_own_name(settings: &Settings) -> String {
    origin(&Settings { source: settings.source.clone(), ..Settings::default() })
}

/// All that decides which values a snapshot gives.
pub(super) fn definition(Watched { definition, plan: Plan { settings, .. }, .. }: &Watched) -> String {
    let Settings { ignore, deleted, types, rename, timezone, columns, hash, normalize, .. } = settings;
    let mut parts =
        vec![json!(definition), json!(ignore), json!(deleted), json!(types), json!(rename), json!(timezone)];
    // Stored digests lack this part.
    if columns.len() + hash.len() + normalize.len() > 0 {
        parts.push(json!([columns, hash, normalize]));
    }
    format!("{:016x}", text_digest(&json!(parts).to_string()))
}
