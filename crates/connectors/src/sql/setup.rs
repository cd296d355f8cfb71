//! `annals capture`: sets up, removes or prints what a capture mode needs in the source.

use annals_core::config::{Capture, Plan};
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::retry::with_retries;
use clap::ValueEnum;
use itertools::Itertools;

use super::change_log::{ChangeLog, Health};
use super::server::Server;
use super::table_read::TableRead;
use super::{catalog, history_log};

pub(crate) const RIGHTS: &str = "if this user lacks the rights, `annals capture sql` prints the statements for one who has them. \
                      If an open transaction holds the table, try again when it has ended";

/// What to do with what a capture mode needs in the source.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum CaptureAction {
    /// Create Postgres's publication and slot, or each table's change log and triggers, or renew them
    Install,
    /// Drop them
    Uninstall,
    /// Print the statements that set it up, for someone who has the rights
    Sql,
}

impl CaptureAction {
    /// For what changes a whole server, and so is left to its administrator.
    pub fn only_printed(self, script: impl FnOnce() -> Result<String>) -> Result<String> {
        match self {
            Self::Sql => script(),
            _ => Ok("The source's administrator sets up and removes this capture. `annals capture sql` prints how to set it up.\n".into()),
        }
    }
}

/// The action on those of a source's tables that are under log capture.
pub struct LogSetup<'a> {
    pub action: CaptureAction,
    pub plans: &'a [&'a Plan],
    /// They are all of its tables.
    pub is_whole_source: bool,
}

/// Acts on the change log and the receipt table of one table under `trigger` or `flag`. Returns what is to be said.
pub fn set_up_table(action: CaptureAction, server: &Server, plan: &Plan) -> Result<String> {
    let name = &plan.table;
    let mut database = server.connect(Access::Read)?;
    let tables = catalog::tables(&mut *database)?;
    let mut read = TableRead::begin(&mut *database, &tables, plan)?;
    let receipts = read.receipt_table(&tables)?;
    let is_flag = plan.capture() == Capture::Flag;
    let (what, log) = if is_flag { ("receipt table", None) } else { ("change log", Some(read.change_log()?)) };
    let health =
        log.as_ref().map_or(Ok(Health::Sound), |log| read.health_of(log, &tables).map(|(health, _)| health))?;
    read.end()?;
    let of_log = |statements: fn(&ChangeLog) -> Vec<String>| log.as_ref().map(statements).unwrap_or_default();
    let (mut statements, done) = match (action, health) {
        (CaptureAction::Uninstall, _) => (of_log(ChangeLog::removal), "is removed"),
        (_, Health::Outdated) => (of_log(ChangeLog::renewal), "has new triggers, and keeps its entries"),
        (CaptureAction::Install, Health::Sound) if receipts.exists => (vec![], "is installed already"),
        (CaptureAction::Install, Health::Sound) => (vec![], "is installed"),
        _ => (of_log(ChangeLog::installation), "is installed; its next run reads the whole table once"),
    };
    match action {
        CaptureAction::Uninstall => statements.push(receipts.removal),
        _ if !receipts.exists => statements.push(receipts.creation),
        _ => {}
    }
    if action == CaptureAction::Sql {
        return Ok(database.dialect().script(&statements));
    }
    // MySQL commits each statement by itself. Running the command again completes what a failure left.
    with_retries(server.retries, || server.connect(Access::Write)?.apply(&statements))
        .map_err(|error| error.with_hint(RIGHTS))?;
    let mut said = format!("The {what} of {name} {done}.\n");
    if action == CaptureAction::Uninstall {
        let table = catalog::find(&tables, plan.settings.name_in_source(name))?;
        said.extend(server.endpoint.log_left_behind(server, &mut *database, table)?);
    }

    Ok(said)
}

/// The same for the statement log that the tables under `statements` share.
pub fn set_up_statement_log(action: CaptureAction, server: &Server) -> Result<String> {
    action.only_printed(|| {
        let ask = || server.connect(Access::Read).map(|database| database.dialect());
        let (dialect, name) = (server.endpoint.known_dialect().map_or_else(ask, Ok)?, &server.statement_log);
        let schemas =
            server.tables.iter().filter_map(|table| Some(table.from.rsplit_once('.')?.0)).unique().collect_vec();
        Ok(dialect
            .statement_log(name, &schemas)
            .map_or_else(|| history_log::bare_script(dialect, name), |own| dialect.script(&own)))
    })
}
