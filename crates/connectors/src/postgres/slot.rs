//! The publication and the replication slot of a source, which share one name.

use super::peek::NO_TIME_LIMIT;
use annals_core::config::Plan;
use annals_core::error::{Error, Result};

use super::guard;
use super::publication::{Examined, GENERATED_COLUMNS_SINCE, examine};
use crate::listed::Listed;
use crate::sql::log::Watched;
use crate::sql::server::Server;
use crate::sql::{Database, LOCK_WAIT_SECONDS, TextRow};

const INSTALL: &str = "`annals capture install` sets it up";

pub(crate) struct Slot {
    pub name: String,
    /// The server's, as `server_version_num`.
    version: u32,
}

/// What sets up a source's log capture.
pub(crate) struct Installation {
    /// The statements that make the guard, if it is missing. Only a superuser may run them.
    pub guard: Option<String>,
    /// Why the tables must not be published without it, if they must not.
    pub needs_guard: Option<String>,
    /// The rest. Each must have a transaction to itself.
    pub statements: Vec<String>,
}

pub(super) struct SlotState {
    pub(super) confirmed: u64,
    pub(super) retained: Option<u64>,
    pub(super) lost: bool,
}

fn names(published: &TextRow, table: &Listed) -> bool {
    table.schema == published.text(0) && table.name == published.text(1)
}

impl Slot {
    pub(crate) fn of(database: &mut dyn Database, server: &Server) -> Result<Self> {
        let facts = database.one(
            "SELECT current_database(), current_setting('wal_level'), current_setting('server_version_num'), pg_is_in_recovery()",
        )?;
        let version = facts.text(2).parse().unwrap_or_default();
        let fault = match (facts.text(1), version >= 130_000, facts.is_true(3)) {
            (_, false, _) => ("log capture needs Postgres 13 or later".into(), "use trigger capture"),
            (_, _, true) => ("the server is a standby".into(), "point the source's url at the primary"),
            ("logical", ..) => {
                let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
                let usual =
                    || format!("annals_{}_{}", facts.text(0), server.name).chars().map(plain).take(63).collect();
                return Ok(Self { name: server.slot.clone().unwrap_or_else(usual), version });
            }
            (level, ..) => (
                format!("the server has wal_level = {level}, and log capture needs logical"),
                "run ALTER SYSTEM SET wal_level = logical, and restart the server",
            ),
        };
        Err(Error::failed(fault.0).with_hint(fault.1))
    }

    pub(super) fn state(&self, database: &mut dyn Database) -> Result<Option<SlotState>> {
        let found = database.texts(&format!(
            "SELECT confirmed_flush_lsn - '0/0', pg_current_wal_lsn() - restart_lsn, wal_status = 'lost'
             FROM pg_replication_slots WHERE slot_name = '{}' AND database = current_database()",
            self.name
        ))?;
        let state = |row: &TextRow| SlotState {
            confirmed: row.text(0).parse().unwrap_or_default(),
            retained: row.text(1).parse().ok(),
            lost: row.is_true(2),
        };
        Ok(found.first().map(state))
    }

    /// Whether the slot has a change from a time when its publication did not exist, as after a restore with
    /// `pg_dump --clean`. Before Postgres 18, it can never be read past that.
    pub(super) fn is_blocked(&self, database: &mut dyn Database) -> bool {
        let trial = database.texts(&format!(
            "{NO_TIME_LIMIT}; SELECT (SELECT count(*) FROM pg_logical_slot_peek_binary_changes(
                 slot_name, NULL, NULL, 'proto_version', '1', 'publication_names', pubname::text))
             FROM pg_replication_slots JOIN pg_publication p ON pubname = slot_name
             WHERE slot_name = '{}' AND database = current_database() AND age(p.xmin) <= age(catalog_xmin)",
            self.name
        ));
        // The cycle meets any other fault again, and knows what to say of it.
        trial.is_err_and(|error| error.to_string().contains(&format!("publication \"{}\" does not exist", self.name)))
    }

    pub(super) fn missing(&self) -> Error {
        Error::usage(format!("the source has no replication slot {}", self.name)).with_hint(INSTALL)
    }

    /// The statements that leave a sound slot. Each must have a transaction to itself.
    pub(crate) fn creation(&self, database: &mut dyn Database) -> Result<Vec<String>> {
        let create = format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", self.name);
        Ok(match self.state(database)? {
            None => vec![create],
            Some(SlotState { lost: true, .. }) => vec![self.drop_slot(), create],
            Some(_) => vec![],
        })
    }

    pub(super) fn drop_slot(&self) -> String {
        format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
             WHERE slot_name = '{}' AND database = current_database()",
            self.name
        )
    }

    /// Publishes the tables, and then makes the slot: one made earlier could not decode.
    pub(crate) fn installation(
        &self,
        database: &mut dyn Database,
        tables: &[(&Listed, &Plan)],
    ) -> Result<Installation> {
        let (name, mut statements, mut needs_guard) = (&self.name, Vec::new(), None);
        let publication = database
            .texts(&format!("SELECT to_jsonb(p) ->> 'pubgencols' FROM pg_publication p WHERE pubname = '{name}'"))?;
        if publication.is_empty() {
            statements.push(format!("CREATE PUBLICATION \"{name}\" WITH (publish_via_partition_root = true)"));
        }
        if self.version >= GENERATED_COLUMNS_SINCE && publication.first().is_none_or(|row| row.text(0) != "s") {
            statements.push(format!("ALTER PUBLICATION \"{name}\" SET (publish_generated_columns = stored)"));
        }
        for (table, plan) in tables {
            let examined =
                examine(database, name, self.version, table, plan).map_err(|error| error.about(&plan.table))?;
            // The lock waits for open transactions, whose earlier writes would be in no snapshot and not published.
            let add = format!(
                "BEGIN; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; LOCK TABLE {0} IN SHARE MODE; \
                 ALTER PUBLICATION \"{name}\" ADD TABLE {0}; COMMIT",
                database.qualified(&table.schema, &table.name)
            );
            if !examined.is_published && !statements.contains(&add) {
                statements.push(add);
                needs_guard = needs_guard.or(examined.needs_guard.map(|why| format!("{}: {why}", plan.table)));
            }
        }
        let is_guarded = !database.texts(&guard::function_sql(name))?.is_empty();
        let home = tables.first().filter(|_| !is_guarded).map(|(table, _)| database.ident(&table.schema));
        let statements = [statements, self.creation(database)?].concat();
        Ok(Installation { guard: home.map(|schema| guard::creation(name, &schema)), needs_guard, statements })
    }

    fn published(&self, database: &mut dyn Database) -> Result<Vec<TextRow>> {
        database
            .texts(&format!("SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = '{}'", self.name))
    }

    pub(crate) fn publishes(&self, database: &mut dyn Database, table: &Listed) -> Result<bool> {
        Ok(self.published(database)?.iter().any(|row| names(row, table)))
    }

    /// With tables, the statements that stop publishing those. With none, those that drop all.
    pub(crate) fn removal(&self, database: &mut dyn Database, tables: &[&Listed]) -> Result<Vec<String>> {
        let (name, published) = (&self.name, self.published(database)?);
        let is_named = |row: &&TextRow| tables.iter().any(|table| names(row, table));
        if tables.is_empty() || published.iter().all(|row| is_named(&row)) {
            let guard = database.texts(&guard::function_sql(name))?;
            let guard = guard.iter().map(|function| format!("DROP FUNCTION {} CASCADE", function.text(0)));
            return Ok([self.drop_slot(), format!("DROP PUBLICATION IF EXISTS \"{name}\"")]
                .into_iter()
                .chain(guard)
                .collect());
        }
        let drop = |row: &TextRow| {
            format!("ALTER PUBLICATION \"{name}\" DROP TABLE {}", database.qualified(row.text(0), row.text(1)))
        };
        Ok(published.iter().filter(is_named).map(drop).collect())
    }

    pub(super) fn watch(&self, database: &mut dyn Database, table: &Listed, plan: &Plan) -> Result<Watched> {
        match examine(database, &self.name, self.version, table, plan)? {
            Examined { watched, is_published: true, .. } => Ok(watched),
            _ => Err(Error::usage(format!("the publication {} does not have all of its changes", self.name))
                .with_hint(format!("{INSTALL}. Leave the publication without filters"))),
        }
    }
}

/// Adds the way out to the server's refusal.
pub(crate) fn explained(error: Error) -> Error {
    match error.to_string() {
        cause if cause.contains("replication slots") && cause.contains("in use") => {
            error.with_hint("drop a slot that is unused, or raise max_replication_slots")
        }
        cause if cause.contains("replication slots") => error.with_hint("run ALTER ROLE <user> REPLICATION"),
        cause if cause.contains("temp_file_limit") => error.with_hint(
            "raise the role's temp_file_limit for this one large transaction, or pass over it: `annals capture uninstall`, \
             `annals capture install`, `annals run --full`",
        ),
        _ => error,
    }
}
