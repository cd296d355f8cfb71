//! A `postgres://` source, and how its log capture is set up.

use annals_core::config::Plan;
use annals_core::error::Result;
use annals_core::fs::Access;
use annals_core::retry::with_retries;
use itertools::Itertools;

use super::Postgres;
use super::slot::{Installation, Slot, explained};
use super::wal::Wal;
use crate::listed::Listed;
use crate::section::Section;
use crate::sql::database_url::DatabaseUrl;
use crate::sql::log::Log;
use crate::sql::server::{Endpoint, Server};
use crate::sql::setup::{CaptureAction, LogSetup, RIGHTS};
use crate::sql::{Database, catalog};

const UNGUARDED: &str = "A published table that loses its primary key cannot be updated. The event trigger that guards \
                         against that needs a superuser, and `annals capture sql` prints it.\n";

pub(crate) fn server(section: &Section) -> Result<Server> {
    Server::new(section, PostgresEndpoint(DatabaseUrl::of(section)?))
}

struct PostgresEndpoint(DatabaseUrl);

impl Endpoint for PostgresEndpoint {
    fn label(&self) -> String {
        self.0.label.clone()
    }

    fn connect(&self, server: &Server, _: Access) -> Result<Box<dyn Database>> {
        Ok(Box::new(Postgres::connect(&self.0.whole, server)?))
    }

    fn reads_ahead(&self) -> bool {
        true
    }

    fn connect_to_log(&self, server: &Server) -> Result<Box<dyn Log>> {
        Ok(Box::new(Wal::connect(&self.0.whole, server)?))
    }

    fn set_up_log(&self, server: &Server, setup: &LogSetup) -> Result<String> {
        let LogSetup { action, plans, is_whole_source: whole } = *setup;
        let mut database = server.connect(Access::Write)?;
        let tables = catalog::tables(&mut *database)?;
        let (slot, database) = (Slot::of(&mut *database, server)?, &mut *database);
        let find = |plan: &&'_ Plan| {
            let found = catalog::find(&tables, plan.settings.name_in_source(&plan.table));
            found.and_then(catalog::loggable).map_err(|error| error.about(&plan.table))
        };
        let listed: Vec<_> =
            plans.iter().filter(|_| !(whole && action == CaptureAction::Uninstall)).map(find).try_collect()?;
        let Installation { guard, needs_guard, statements } = match action {
            CaptureAction::Uninstall => {
                Installation { guard: None, needs_guard: None, statements: slot.removal(database, &listed)? }
            }
            _ => slot.installation(database, &listed.into_iter().zip(plans.iter().copied()).collect_vec())?,
        };
        if action == CaptureAction::Sql {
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
            with_retries(server.retries, || server.connect(Access::Write)?.texts(statement))
                .map_err(|error| explained(error.with_hint(RIGHTS)))?;
        }
        let names = plans.iter().map(|plan| &plan.table).join(", ");
        Ok(match action {
            CaptureAction::Uninstall => format!("Log capture of {names} is removed.\n"),
            _ => format!(
                "The slot {} keeps the changes of {names}. It holds WAL until a run has read it.\n{unguarded}",
                slot.name
            ),
        })
    }

    /// The slot is not dropped unasked, since another table or warehouse may read it. A server unfit for one has none.
    fn log_left_behind(&self, server: &Server, database: &mut dyn Database, table: &Listed) -> Result<Option<String>> {
        let Ok(slot) = Slot::of(database, server) else { return Ok(None) };
        Ok(slot.publishes(database, table)?.then(|| {
            format!(
                "It is still in the publication {}, whose slot holds WAL. To take it out, run this with capture = \"log\".\n",
                slot.name
            )
        }))
    }
}
