//! `annals capture`: sets up, removes or prints what `trigger`, `log` and `statements` capture need in the source.

use clap::ValueEnum;
use itertools::Itertools;

use super::Annals;
use super::source::Connection;
use crate::config::{Address, Capture, Location, Plan, Server, Settings};
use crate::error::{Error, Result};
use crate::extract::database::change_log::Health;
use crate::extract::database::slot::{Slot, explained};
use crate::extract::database::{self, TableRead, catalogue, history_log};
use crate::warehouse::Access;

const RIGHTS: &str = "if this user lacks the rights, `annals capture sql` prints the statements for one who has them";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Action {
    /// Create Postgres's publication and slot, or each table's change log and triggers, or renew them
    Install,
    /// Drop them
    Uninstall,
    /// Print the statements that set it up, for someone who has the rights
    Sql,
}

impl Annals {
    /// Hands `say` one text a table. No names means every table under one of those.
    pub(crate) fn capture(
        &self,
        action: Action,
        names: &[String],
        mut say: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (mut any, mut logged, mut listed) = (false, Vec::new(), Vec::new());
        for name in self.chosen(names)? {
            let (_, settings, Location::Database(server)) = self.source_of(name)? else { continue };
            if settings.capture == Some(Capture::Statements) && action != Action::Uninstall {
                listed.push(server);
                continue;
            }
            if settings.capture == Some(Capture::Log) {
                logged.push((server, Plan::new(name, settings)?));
                continue;
            }
            // A named table's log can be dropped after its capture has been set to something else.
            if settings.capture == Some(Capture::Trigger) || (action == Action::Uninstall && !names.is_empty()) {
                say(&act(action, name, settings, &server).map_err(|error| error.about(name))?)?;
                any = true;
            }
        }
        for (server, _) in logged.iter().unique_by(|(server, _)| &server.name) {
            let plans =
                logged.iter().filter(|(other, _)| other.name == server.name).map(|(_, plan)| plan).collect_vec();
            say(&act_on_log(action, server, &plans, names.is_empty())?)?;
            any = true;
        }
        for server in listed.iter().unique_by(|server| &server.name) {
            say(&statement_log(action, server)?)?;
            any = true;
        }
        if any {
            Ok(())
        } else {
            Err(Error::usage("no such table has capture = \"trigger\", \"log\" or \"statements\"")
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
        (Action::Sql, _) => return Ok(database.dialect().script(&log.installation())),
        (Action::Install, Health::Sound) => (vec![], "is installed already"),
        (Action::Install, _) => (log.installation(), "is installed; its next run reads the whole table once"),
        (Action::Uninstall, _) => (log.removal(), "is removed"),
    };
    // MySQL commits each statement by itself. Running the command again completes what a failure left.
    database.apply(&statements).map_err(|error| error.with_hint(RIGHTS))?;
    let mut said = format!("The change log of {name} {done}.\n");
    // Not dropped unasked, since another table or warehouse may read it. A server unfit for a slot has none.
    if action == Action::Uninstall
        && matches!(server.address, Address::Postgres(_))
        && let Ok(slot) = Slot::of(&mut *database, server)
        && slot.publishes(&mut *database, catalogue::find(&tables, plan.settings.name_in_source(name))?)?
    {
        said += &format!(
            "It is still in the publication {}, whose slot holds WAL. To take it out, run this with capture = \"log\".\n",
            slot.name
        );
    }
    Ok(said)
}

/// What changes a whole server is left to its administrator.
fn only_printed(action: Action, script: impl FnOnce() -> Result<String>) -> Result<String> {
    match action {
        Action::Sql => script(),
        _ => Ok("The source's administrator sets up and removes this capture. `annals capture sql` prints how to set it up.\n".into()),
    }
}

fn statement_log(action: Action, server: &Server) -> Result<String> {
    only_printed(action, || {
        let ask = || database::connect(server, Access::Read).map(|database| database.dialect());
        let (dialect, name) = (database::dialect_of(server).map_or_else(ask, Ok)?, &server.statement_log);
        Ok(dialect
            .statement_log(name)
            .map_or_else(|| history_log::bare_script(dialect, name), |own| dialect.script(&own)))
    })
}

/// `whole` says that the tables are all of the source's.
fn act_on_log(action: Action, server: &Server, plans: &[&Plan], whole: bool) -> Result<String> {
    if matches!(server.address, Address::Odbc(..)) {
        let tables = plans.iter().map(|plan| plan.settings.name_in_source(&plan.table)).collect_vec();
        return only_printed(action, || database::log_installation(server, &tables));
    }
    if !matches!(server.address, Address::Postgres(_)) {
        if action != Action::Uninstall {
            database::connect_to_log(server)?;
        }
        return Ok(format!(
            "{}The binlog of {} needs nothing installed.\n",
            if action == Action::Sql { "-- " } else { "" },
            server.name
        ));
    }
    let Connection { mut database, tables, .. } = Connection::open(server, Access::Write)?;
    let (slot, database) = (Slot::of(&mut *database, server)?, &mut *database);
    let find = |plan: &&'_ Plan| {
        let found = catalogue::find(&tables, plan.settings.name_in_source(&plan.table));
        found.and_then(catalogue::loggable).map_err(|error| error.about(&plan.table))
    };
    let listed: Vec<_> = plans.iter().filter(|_| !(whole && action == Action::Uninstall)).map(find).try_collect()?;
    let statements = match action {
        Action::Uninstall => slot.removal(database, &listed)?,
        _ => slot.installation(database, &listed.into_iter().zip(plans.iter().copied()).collect_vec())?,
    };
    if action == Action::Sql {
        return Ok(statements.iter().map(|statement| format!("{statement};\n")).collect());
    }
    for statement in &statements {
        database.texts(statement).map_err(|error| explained(error.with_hint(RIGHTS)))?;
    }
    let names = plans.iter().map(|plan| &plan.table).join(", ");
    Ok(match action {
        Action::Uninstall => format!("Log capture of {names} is removed.\n"),
        _ => format!("The slot {} keeps the changes of {names}. It holds WAL until a run has read it.\n", slot.name),
    })
}
