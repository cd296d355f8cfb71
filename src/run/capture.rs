//! `annals capture`: sets up, removes or prints what `trigger` capture needs in the source.

use clap::ValueEnum;

use super::Annals;
use super::source::Connection;
use crate::config::{Capture, Location, Plan, Server, Settings};
use crate::error::{Error, Result};
use crate::extract::database::TableRead;
use crate::extract::database::change_log::Health;
use crate::warehouse::Access;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Action {
    /// Create each table's change log and triggers, or renew them after its columns have changed
    Install,
    /// Drop them
    Uninstall,
    /// Print the statements that install would run
    Sql,
}

impl Annals {
    /// Hands `say` one text a table. No names means every table under trigger capture.
    pub(crate) fn capture(
        &self,
        action: Action,
        names: &[String],
        mut say: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let mut any = false;
        for name in self.chosen(names)? {
            let (_, settings, Location::Database(server)) = self.source_of(name)? else { continue };
            // A named table's log can be dropped after its capture has been set to something else.
            if settings.capture == Some(Capture::Trigger) || (action == Action::Uninstall && !names.is_empty()) {
                say(&act(action, name, settings, &server).map_err(|error| error.about(name))?)?;
                any = true;
            }
        }
        if any {
            Ok(())
        } else {
            Err(Error::usage("no such table has capture = \"trigger\"")
                .with_hint("set it in the config. The other modes need nothing installed"))
        }
    }
}

fn act(action: Action, name: &str, settings: Settings, server: &Server) -> Result<String> {
    let plan = Plan::new(name, settings)?;
    let Connection { mut database, tables, .. } =
        Connection::open(server, if action == Action::Sql { Access::Read } else { Access::Write })?;
    let mut read = TableRead::begin(&mut *database, &tables, &plan)?;
    let log = read.change_log()?;
    let health = read.health_of(&log, &tables)?;
    read.end()?;
    let (statements, done) = match (action, health) {
        (Action::Sql, _) => return Ok(database.script(&log.installation(&*database))),
        (Action::Install, Health::Sound) => (vec![], "is installed already"),
        (Action::Install, _) => (log.installation(&*database), "is installed; its next run reads the whole table once"),
        (Action::Uninstall, _) => (database.log_removal(&log), "is removed"),
    };
    // MySQL commits each statement by itself. Running the command again completes what a failure left.
    let transaction = ["BEGIN".to_owned()].into_iter().chain(statements).chain(["COMMIT".into()]);
    for statement in transaction {
        database.texts(&statement).map_err(|error| {
            error.with_hint(
                "if this user lacks the rights, `annals capture sql` prints the statements for one who has them",
            )
        })?;
    }
    Ok(format!("The change log of {name} {done}.\n"))
}
