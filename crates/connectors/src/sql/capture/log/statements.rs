//! The statements behind one table's logged changes, on their way to the audit trail. Only a binlog has them.

use annals_core::error::Result;
use annals_core::input::log_position::LogPosition;
use annals_core::source::run::Run;
use annals_core::spool::{Spool, Spooled};
use annals_core::value::time::Time;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::listed::Listed;
use crate::sql::audit::Trail;
use crate::statements::{Effect, Logged, command_of};

/// A dump that is restored has as much text as rows, so they may be larger than memory.
#[derive(Default)]
pub(super) struct Statements {
    texts: Spool<Text>,
    effect: Option<Effect>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Text {
    log_position: LogPosition,
    at: Time,
    text: String,
}

impl Spooled for Text {
    type Shared = ();

    fn heap_bytes(&self) -> usize {
        self.text.len()
    }
}

impl Statements {
    pub(super) fn push(&mut self, table: &Listed, log_position: LogPosition, at: Time, text: String) {
        self.effect.get_or_insert_with(|| Effect::on(table));
        self.texts.push(Text { log_position, at, text });
    }

    pub(super) fn keep(&self, trail: &Trail, run: &mut dyn Run) -> Result<()> {
        let Some(effect) = &self.effect else { return Ok(()) };
        let logged = |Text { log_position, at, text }: Text| Logged {
            id: None,
            log_position: Some(log_position),
            at: Some(at),
            command: Some(command_of(&text)),
            effect: effect.clone(),
            text,
        };
        self.texts.pages().try_for_each(|page| trail.keep(run, &page?.iter().cloned().map(logged).collect_vec()))
    }
}
