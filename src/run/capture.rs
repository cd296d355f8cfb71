//! `annals capture`: sets up, removes or prints what `trigger`, `flag`, `log` and `statements` capture need in the source.

use clap::ValueEnum;
use itertools::Itertools;

use super::Annals;
use super::source::Connection;
use crate::config::{Address, Capture, Location, Plan, Server, Settings};
use crate::error::{Error, Result};
use crate::extract::database::change_log::{ChangeLog, Health};
use crate::extract::database::slot::{Installation, Slot, explained};
use crate::extract::database::{self, TableRead, catalogue, history_log, patiently};
use crate::warehouse::Access;

const RIGHTS: &str = "if this user lacks the rights, `annals capture sql` prints the statements for one who has them. \
                      If an open transaction holds the table, try again when it has ended";

const UNGUARDED: &str = "A published table that loses its primary key cannot be updated. The event trigger that guards \
                         against that needs a superuser, and `annals capture sql` prints it.\n";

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
                logged.push((server, self.plan_for_capture(name, settings)?));
                continue;
            }
            // A named table's log can be dropped after its capture has been set to something else.
            let is_consuming = matches!(settings.capture, Some(Capture::Trigger | Capture::Flag));
            if is_consuming || (action == Action::Uninstall && !names.is_empty()) {
                say(&act(
                    action,
                    name,
                    &self.plan_for_capture(name, settings)?,
                    &Server { row_security: true, ..server },
                )
                .map_err(|error| error.about(name))?)?;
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
            Err(Error::usage("no such table has capture = \"trigger\", \"flag\", \"log\" or \"statements\"")
                .with_hint("set it in the config. The other modes need nothing installed"))
        }
    }

    /// A run reads no erased column, so nothing is to capture one.
    fn plan_for_capture(&self, name: &str, settings: Settings) -> Result<Plan> {
        let mut plan = Plan::new(name, settings)?;
        // Whoever has the rights in the source may have none to the warehouse.
        plan.leave_out(&self.erased_from(name).unwrap_or_default().0.left_out.erased);
        Ok(plan)
    }
}

fn act(action: Action, name: &str, plan: &Plan, server: &Server) -> Result<String> {
    let Connection { mut database, tables, .. } = Connection::open(server, Access::Read)?;
    let mut read = TableRead::begin(&mut *database, &tables, plan)?;
    let receipts = read.receipt_table(&tables)?;
    let is_flag = plan.capture() == Capture::Flag;
    let (what, log) = if is_flag { ("receipt table", None) } else { ("change log", Some(read.change_log()?)) };
    let health =
        log.as_ref().map_or(Ok(Health::Sound), |log| read.health_of(log, &tables).map(|(health, _)| health))?;
    read.end()?;
    let of_log = |statements: fn(&ChangeLog) -> Vec<String>| log.as_ref().map(statements).unwrap_or_default();
    let (mut statements, done) = match (action, health) {
        (Action::Uninstall, _) => (of_log(ChangeLog::removal), "is removed"),
        (_, Health::Outdated) => (of_log(ChangeLog::renewal), "has new triggers, and keeps its entries"),
        (Action::Install, Health::Sound) if receipts.exists => (vec![], "is installed already"),
        (Action::Install, Health::Sound) => (vec![], "is installed"),
        _ => (of_log(ChangeLog::installation), "is installed; its next run reads the whole table once"),
    };
    match action {
        Action::Uninstall => statements.push(receipts.removal),
        _ if !receipts.exists => statements.push(receipts.creation),
        _ => {}
    }
    if action == Action::Sql {
        return Ok(database.dialect().script(&statements));
    }
    // MySQL commits each statement by itself. Running the command again completes what a failure left.
    patiently(server.retries, || database::connect(server, Access::Write)?.apply(&statements))
        .map_err(|error| error.with_hint(RIGHTS))?;
    let mut said = format!("The {what} of {name} {done}.\n");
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
        let schemas =
            server.tables.iter().filter_map(|table| Some(table.from.rsplit_once('.')?.0)).unique().collect_vec();
        Ok(dialect
            .statement_log(name, &schemas)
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
    let Installation { guard, needs_guard, statements } = match action {
        Action::Uninstall => {
            Installation { guard: None, needs_guard: None, statements: slot.removal(database, &listed)? }
        }
        _ => slot.installation(database, &listed.into_iter().zip(plans.iter().copied()).collect_vec())?,
    };
    if action == Action::Sql {
        return Ok(guard.iter().chain(&statements).map(|statement| format!("{statement};\n")).collect());
    }
    let unguarded = match (guard.map(|guard| database.texts(&guard)), needs_guard) {
        (Some(Err(error)), Some(why)) => {
            return Err(error
                .about(format!("{why}, and the event trigger that guards against that cannot be made"))
                .with_hint("have a superuser run what `annals capture sql` prints, or use trigger capture"));
        }
        (Some(Err(_)), None) => UNGUARDED,
        _ => "",
    };
    for statement in &statements {
        patiently(server.retries, || database::connect(server, Access::Write)?.texts(statement))
            .map_err(|error| explained(error.with_hint(RIGHTS)))?;
    }
    let names = plans.iter().map(|plan| &plan.table).join(", ");
    Ok(match action {
        Action::Uninstall => format!("Log capture of {names} is removed.\n"),
        _ => format!(
            "The slot {} keeps the changes of {names}. It holds WAL until a run has read it.\n{unguarded}",
            slot.name
        ),
    })
}
