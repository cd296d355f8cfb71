//! The publication and the replication slot of a source, which share one name.

use itertools::Itertools;

use crate::config::{Plan, Server};
use crate::error::{Error, Result};
use crate::extract::database::catalogue::{self, Listed};
use crate::extract::database::{Database, TextRow};
use crate::extract::log::Watched;

const INSTALL: &str = "`annals capture install` sets it up";

pub(crate) struct Slot {
    pub(crate) name: String,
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
            "SELECT current_database(), current_setting('wal_level'), current_setting('server_version_num')::int >= 130000,
                    pg_is_in_recovery()",
        )?;
        let fault = match (facts.text(1), facts.is_true(2), facts.is_true(3)) {
            (_, false, _) => ("log capture needs Postgres 13 or later".into(), "use trigger capture"),
            (_, _, true) => ("the server is a standby".into(), "point the source's url at the primary"),
            ("logical", ..) => {
                let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
                let usual =
                    || format!("annals_{}_{}", facts.text(0), server.name).chars().map(plain).take(63).collect();
                return Ok(Self { name: server.slot.clone().unwrap_or_else(usual) });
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

    fn drop_slot(&self) -> String {
        format!(
            "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
             WHERE slot_name = '{}' AND database = current_database()",
            self.name
        )
    }

    /// The statements that publish the tables, and then make the slot: one made earlier could not decode.
    pub(crate) fn installation(&self, database: &mut dyn Database, tables: &[(&Listed, &Plan)]) -> Result<Vec<String>> {
        let (name, mut statements) = (&self.name, Vec::new());
        if database.texts(&format!("SELECT FROM pg_publication WHERE pubname = '{name}'"))?.is_empty() {
            statements.push(format!("CREATE PUBLICATION \"{name}\" WITH (publish_via_partition_root = true)"));
        }
        for (table, plan) in tables {
            let (_, published) = self.examine(database, table, plan).map_err(|error| error.about(&plan.table))?;
            // The lock waits for open transactions, whose earlier writes would be in no snapshot and not published.
            let add = format!(
                "BEGIN; LOCK TABLE {0} IN SHARE MODE; ALTER PUBLICATION \"{name}\" ADD TABLE {0}; COMMIT",
                database.qualified(&table.schema, &table.name)
            );
            statements.extend(Some(add).filter(|add| !published && !statements.contains(add)));
        }
        Ok([statements, self.creation(database)?].concat())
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
            return Ok(vec![self.drop_slot(), format!("DROP PUBLICATION IF EXISTS \"{name}\"")]);
        }
        let drop = |row: &TextRow| {
            format!("ALTER PUBLICATION \"{name}\" DROP TABLE {}", database.qualified(row.text(0), row.text(1)))
        };
        Ok(published.iter().filter(is_named).map(drop).collect())
    }

    pub(super) fn watch(&self, database: &mut dyn Database, table: &Listed, plan: &Plan) -> Result<Watched> {
        match self.examine(database, table, plan)? {
            (watched, true) => Ok(watched),
            _ => Err(Error::usage(format!("the publication {} does not have all of its changes", self.name))
                .with_hint(format!("{INSTALL}. Leave the publication without filters"))),
        }
    }

    /// Also returns whether it is published. A table that is unfit must not be: Postgres would fail its writers.
    fn examine(&self, database: &mut dyn Database, table: &Listed, plan: &Plan) -> Result<(Watched, bool)> {
        let qualified = database.qualified(&table.schema, &table.name);
        let id = format!("{}::regclass", database.literal(&qualified));
        let facts = database.one(&format!(
            "SELECT c.oid, relreplident = 'f', relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
                    EXISTS (SELECT FROM pg_publication_tables t JOIN pg_publication p USING (pubname)
                            WHERE pubname = '{name}' AND schemaname = {schema} AND tablename = relname
                              AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(t) ->> 'rowfilter' IS NULL),
                    md5(concat(c.oid, ' ', relfilenode,
                        ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(c.oid) ORDER BY 1),
                        ARRAY(SELECT r FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                              WHERE prrelid = c.oid AND pubname = '{name}')::text,
                        ARRAY(SELECT (attnum, attname, atttypid, atttypmod,
                                      ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY 1))::text
                              FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum)))
             FROM pg_class c WHERE c.oid = {id}",
            name = self.name,
            schema = database.literal(&table.schema)
        ))?;
        let columns = database.texts(&format!(
            "SELECT attname, attgenerated <> '',
                    EXISTS (SELECT FROM pg_index JOIN pg_class c ON c.oid = indrelid
                            WHERE indrelid = attrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND indimmediate
                              AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END)
             FROM pg_attribute WHERE attrelid = {id} AND attnum > 0 AND NOT attisdropped"
        ))?;
        let (plan, warnings) = catalogue::keyed(database, table, plan)?;
        let listed = |names: &[String], row: &TextRow| plan.lists(names, plan.stored_name(row.text(0)));
        let generated = columns.iter().filter(|row| row.is_true(1) && !listed(&plan.settings.ignore, row));
        if let Some(names) =
            Some(generated.map(|row| format!("{:?}", row.text(0))).join(", ")).filter(|names| !names.is_empty())
        {
            return Err(Error::usage(format!("Postgres does not log the generated column {names}"))
                .with_hint(format!("set ignore = [{names}], or use trigger capture")));
        }
        if facts.is_true(2) {
            return Err(Error::usage("other tables inherit from it, and the log tells of their rows apart")
                .with_hint("use snapshot or timestamp capture"));
        }
        let unlogged =
            columns.iter().find(|row| !facts.is_true(1) && !row.is_true(2) && listed(&plan.settings.key, row));
        if let Some(column) = unlogged {
            return Err(Error::usage(format!("its replica identity lacks the key's column {}", column.text(0)))
                .with_hint(format!("run ALTER TABLE {qualified} REPLICA IDENTITY FULL")));
        }
        let (id, definition) = (facts.text(0).parse().unwrap_or_default(), facts.text(4).into());
        Ok((Watched { table: table.clone(), plan, id, definition, warnings, first: None }, facts.is_true(3)))
    }
}

/// Adds the way out to the server's refusal.
pub(crate) fn explained(error: Error) -> Error {
    match error.to_string() {
        cause if cause.contains("replication slots") && cause.contains("in use") => {
            error.with_hint("drop a slot that is unused, or raise max_replication_slots")
        }
        cause if cause.contains("replication slots") => error.with_hint("run ALTER ROLE <user> REPLICATION"),
        _ => error,
    }
}
