//! What a schema has of one table: annals's own record of it, and the relations that bear its names.

use annals_core::error::{Error, OrFail, Result};
use annals_core::sql::ident;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::session::{Session, literal};

/// It has a row for each table.
const RECORDS: &str = "_annals_sink";

/// What is committed with a table's rows.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// The id of the warehouse that it follows.
    pub(super) warehouse: String,
    pub(super) position: String,
    pub(super) withheld: String,
    pub(super) layout: Layout,
    /// The number of each table's file. A TRUNCATE or a restore changes it.
    pub(super) files: Vec<String>,
}

/// A table, a view, or anything else that takes a name from them.
#[derive(Deserialize)]
pub(super) struct Relation {
    pub(super) name: String,
    /// annals made it for this table. The record tells that by its oid, so a namesake is not taken for it.
    pub(super) is_own: bool,
    pub(super) file: String,
    /// Each one's name and type, in their order.
    pub(super) columns: Vec<(String, String)>,
    /// As a WITH clause lists them.
    pub(super) options: Option<String>,
}

impl Relation {
    pub(super) fn type_of(&self, column: &str) -> Option<&String> {
        self.columns.iter().find(|(name, _)| name == column).map(|(_, declared)| declared)
    }
}

/// Whether annals has ever written to the schema.
pub(super) fn exists(session: &mut Session) -> Result<bool> {
    let sql = format!("SELECT 1 WHERE to_regclass({}) IS NOT NULL", literal(&session.qualified(RECORDS)));
    Ok(!session.texts(&sql)?.is_empty())
}

pub(super) fn create(session: &mut Session) -> Result<()> {
    // IF NOT EXISTS would need the right to make one.
    if session.texts(&format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", literal(&session.schema)))?.is_empty() {
        session.execute(&format!("CREATE SCHEMA {}", ident(&session.schema)))?;
    }
    // A dump has a regclass by its name, so the record survives a restore.
    session.execute(&format!(
        "CREATE TABLE {} (table_name text PRIMARY KEY, written_at timestamptz NOT NULL, relations regclass[] NOT NULL,
                          state jsonb NOT NULL)",
        session.qualified(RECORDS)
    ))
}

pub(super) fn record(session: &mut Session, table: &str) -> Result<Option<Record>> {
    let records = session.qualified(RECORDS);
    let rows = session.texts(&format!("SELECT state FROM {records} WHERE table_name = {}", literal(table)))?;
    rows.first().map(|row| serde_json::from_str(row.text(0))).transpose().map_err(|_| {
        Error::failed(format!("its row of {records} is damaged, or was written by a newer annals"))
            .with_hint("upgrade annals, or delete that row and drop its tables to have them written anew")
    })
}

/// Those of the names that have a record.
pub(super) fn recorded_among(session: &mut Session, names: &[String]) -> Result<Vec<String>> {
    let rows = session.texts(&format!("SELECT table_name FROM {}", session.qualified(RECORDS)))?;
    Ok(rows.iter().map(|row| row.text(0).to_owned()).filter(|name| names.contains(name)).collect())
}

pub(super) fn delete(session: &mut Session, table: &str) -> Result<()> {
    session.execute(&format!("DELETE FROM {} WHERE table_name = {}", session.qualified(RECORDS), literal(table)))
}

pub(super) fn save(session: &mut Session, table: &str, record: &Record) -> Result<()> {
    let relations = record.layout.relations().map(|name| literal(&session.qualified(name))).join(", ");
    session.execute(&format!(
        "INSERT INTO {} VALUES ({}, now(), ARRAY[{relations}]::regclass[], {})
         ON CONFLICT (table_name) DO UPDATE
         SET written_at = excluded.written_at, relations = excluded.relations, state = excluded.state",
        session.qualified(RECORDS),
        literal(table),
        literal(&serde_json::json!(record).to_string())
    ))
}

/// Those that have one of these names.
pub(super) fn relations<'a>(
    session: &mut Session,
    table: &str,
    names: impl Iterator<Item = &'a String>,
) -> Result<Vec<Relation>> {
    let sql = format!(
        "SELECT json_build_object(
             'name', relname,
             'is_own', EXISTS (SELECT FROM {} WHERE table_name = {} AND c.oid = ANY (relations::oid[])),
             'file', relfilenode::text,
             'columns', ARRAY(SELECT json_build_array(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
                              WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
             'options', array_to_string(reloptions, ', '))
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = {} AND relname IN ({})",
        session.qualified(RECORDS),
        literal(table),
        literal(&session.schema),
        names.map(|name| literal(name)).format(", ")
    );
    let rows = session.texts(&sql)?;
    rows.iter().map(|row| serde_json::from_str(row.text(0)).or_fail("reading Postgres's catalog")).collect()
}
