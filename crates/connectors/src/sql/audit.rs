//! Puts a source's statements into the audit trail, without the text of those that may hold what must not be stored.

use annals_core::config::same_name;
use annals_core::error::Result;
use annals_core::source::run::{AuditEntry, Run};
use itertools::Itertools;
use sqlparser::dialect::Dialect;

use super::catalog;
use super::server::{Server, Sibling};
use crate::listed::Listed;
use crate::statements::{Effect, Logged, TableName, all_named, command_of, first_named, mentions};

/// One source's part of the trail.
pub(crate) struct Trail<'a> {
    pub(crate) server: &'a Server,
    pub(crate) catalogue: &'a [Listed],
    /// Its name, where a table's name can start with it.
    pub(crate) database: &'a str,
    pub(crate) grammar: &'a dyn Dialect,
}

/// A configured table, and what the source lists it as.
type Configured<'a> = (&'a Sibling, &'a Listed);

impl Trail<'_> {
    /// A statement log is read once for each table, and again while a transaction is open. Each entry is kept once.
    pub(crate) fn keep_new(&self, run: &mut dyn Run, logged: &[Logged]) -> Result<()> {
        let Some(first) = logged.iter().map(|statement| statement.id.unwrap_or(i64::MAX)).min() else { return Ok(()) };
        let kept = run.catalog().audited_from(&self.server.name, first)?;
        self.keep(run, logged.iter().filter(|statement| !kept.contains(&(statement.id, statement.at))))
    }

    pub(crate) fn keep<'a>(&self, run: &mut dyn Run, logged: impl IntoIterator<Item = &'a Logged>) -> Result<()> {
        let (server, logged) = (self.server, logged.into_iter().filter(|_| self.server.audit).collect_vec());
        if logged.is_empty() {
            return Ok(());
        }
        let configured =
            server.tables.iter().filter_map(|table| Some((table, catalog::find(self.catalogue, &table.from).ok()?)));
        let (configured, forgetful) = (configured.collect_vec(), run.catalog().tables_with_erasures()?);
        let forgets =
            |table: &Sibling| table.ignores_unlisted || forgetful.iter().any(|name| same_name(name, &table.name));
        let guarded = server.tables.iter().filter(|table| forgets(table) || !table.ignored.is_empty()).collect_vec();
        let entries = logged.iter().map(|&&Logged { id, log_position, at, ref command, ref text, ref effect }| {
            let tables = self.written(effect, text, &configured);
            let is_private = |table: &&Sibling| {
                // Any other statement can give a column's value without its name.
                let names_columns = || ["UPDATE", "DELETE"].contains(&&*command_of(text));
                (tables.contains(&&*table.name) || mentions(text, &table.in_source))
                    && (forgets(table) || !names_columns() || table.ignored.iter().any(|column| mentions(text, column)))
            };
            let is_kept =
                self.is_on_configured(text, &configured, !guarded.is_empty()) && !guarded.iter().any(is_private);
            let (text, log_position) =
                (is_kept.then_some(text.as_str()), log_position.map(|log_position| log_position.to_string()));
            AuditEntry { id, log_position, at, command: command.as_deref(), tables, text }
        });
        run.audit(&server.name, &entries.collect_vec())
    }

    /// Whether the text writes a configured table by its name. A view can give a column another name, so with `only`,
    /// it must name no other table at all.
    fn is_on_configured(&self, text: &str, configured: &[Configured], only: bool) -> bool {
        let is_configured = |name: &TableName| {
            configured.iter().any(|(_, listed)| name.means(listed, self.database) && !(only && listed.is_view))
        };
        (!only && first_named(text).is_some_and(|name| is_configured(&name))) || {
            let names = all_named(text, self.grammar);
            !names.is_empty() && names.iter().all(is_configured)
        }
    }

    /// A configured table goes by its name here, and any other by the statement's name for it.
    fn written<'a>(&self, effect: &'a Effect, text: &str, configured: &[Configured<'a>]) -> Vec<&'a str> {
        let Effect::Writes(writes) = effect else {
            return configured
                .iter()
                .filter(|(table, _)| mentions(text, &table.in_source))
                .map(|(table, _)| &*table.name)
                .collect();
        };
        let names = writes.iter().flat_map(|write| {
            let own = configured.iter().filter(|(_, listed)| write.name.means(listed, self.database));
            own.map(|(table, _)| &*table.name).pad_using(1, |_| write.name.table())
        });
        names.unique().collect()
    }
}
