//! Whether Postgres can log all of a table's changes, and whether its publication has them.

use annals_core::config::{Capture, Plan};
use annals_core::error::{Error, Result};
use itertools::Itertools;

use super::dialect::{PostgresSql, descendants};
use super::incarnation::labels_in;
use crate::listed::Listed;
use crate::sql::dialect::Dialect;
use crate::sql::log::Watched;
use crate::sql::{Database, TextRow, catalog};

/// The first version that can publish stored generated columns, and that has virtual ones.
pub(super) const GENERATED_COLUMNS_SINCE: u32 = 180_000;

pub(super) struct Examined {
    pub(super) watched: Watched,
    pub(super) is_published: bool,
    /// Why ordinary DDL would make it unwritable once it is published, if it would.
    pub(super) needs_guard: Option<&'static str>,
}

/// A table that is unfit must not be published: Postgres would fail its writers.
pub(super) fn examine(
    database: &mut dyn Database,
    publication: &str,
    version: u32,
    table: &Listed,
    plan: &Plan,
) -> Result<Examined> {
    let id = PostgresSql.regclass(table);
    let facts = database.one(&format!(
        "SELECT c.oid, relreplident = 'f', relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
                t.pubname IS NOT NULL AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(t) ->> 'rowfilter' IS NULL,
                md5(concat(c.oid, ' ', relfilenode,
                    ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(c.oid) ORDER BY 1),
                    ARRAY(SELECT r FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                          WHERE prrelid = c.oid AND pubname = '{publication}')::text,
                    ARRAY(SELECT (attnum, attname, atttypid, atttypmod,
                                  ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = atttypid ORDER BY 1))::text
                          FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))),
                md5(concat({labels}, ARRAY(SELECT relreplident FROM {parts} JOIN pg_class ON oid = relid ORDER BY relid))),
                to_jsonb(t) ->> 'attnames', relkind = 'p'
         FROM pg_class c
         LEFT JOIN pg_publication_tables t ON pubname = '{publication}' AND schemaname = {schema} AND tablename = relname
         LEFT JOIN pg_publication USING (pubname)
         WHERE c.oid = {id}",
        labels = labels_in(&id),
        parts = descendants(&format!("SELECT {id}::oid")),
        schema = database.literal(&table.schema)
    ))?;
    let (is_full, is_published, is_partitioned) = (facts.is_true(1), facts.is_true(3), facts.is_true(7));
    let (plan, unenforced) = catalog::keyed(database, table, plan)?;
    let columns = database.texts(&format!(
        "SELECT attname, attgenerated FROM pg_attribute WHERE attrelid = {id} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    ))?;
    let published = serde_json::from_str::<Vec<String>>(facts.text(6)).ok();
    refuse_unlogged_columns(&columns, &plan, version, published.as_deref())?;
    if facts.is_true(2) {
        return Err(Error::usage("other tables inherit from it, and the log tells of their rows apart")
            .with_hint("use snapshot or timestamp capture"));
    }
    let has_virtual = columns.iter().any(|column| column.text(1) == "v");
    refuse_unfit_identities(database, &id, &plan, is_full, has_virtual)?;
    let needs_guard = match () {
        _ if is_partitioned && is_full => Some("each new partition would need REPLICA IDENTITY FULL"),
        _ if is_full && version >= GENERATED_COLUMNS_SINCE => Some("a virtual column would make it unwritable"),
        _ => None,
    };
    let watched = Watched {
        id: facts.text(0).parse().unwrap_or_default(),
        definition: facts.text(4).into(),
        storage_version: facts.text(5).into(),
        has_unenforced_key: unenforced.is_some(),
        blind_spot: PostgresSql.blind_spot(database, table, Capture::Log)?.or(unenforced),
        keys_may_overlap: is_full,
        ..Watched::new(table, plan, columns.iter().map(|column| column.text(0).into()).collect())
    };
    Ok(Examined { watched, is_published, needs_guard })
}

/// Each of `columns` has its name, and how it is generated. `published` are the publication's, if it has the table.
fn refuse_unlogged_columns(columns: &[TextRow], plan: &Plan, version: u32, published: Option<&[String]>) -> Result<()> {
    let kept = columns.iter().filter(|column| !plan.ignores(column.text(0)));
    let names = |is_unlogged: &dyn Fn(&TextRow) -> bool| {
        kept.clone().filter(|column| is_unlogged(column)).map(|column| format!("{:?}", column.text(0))).join(", ")
    };
    let generated =
        names(&|column| column.text(1) == "v" || (column.text(1) == "s" && version < GENERATED_COLUMNS_SINCE));
    if !generated.is_empty() {
        return Err(Error::usage(format!("Postgres does not log the generated column {generated}"))
            .with_hint(format!("set ignore = [{generated}], or use trigger capture")));
    }
    let unlisted =
        names(&|column| published.is_some_and(|published| !published.iter().any(|name| name == column.text(0))));
    if !unlisted.is_empty() {
        return Err(Error::usage(format!("its publication leaves out the column {unlisted}")).with_hint(format!(
            "set ignore = [{unlisted}], or publish every column: `annals capture uninstall`, and then `install`"
        )));
    }
    Ok(())
}

/// The table and each of its partitions must log the old key. The log describes a partition's rows as the table's, so
/// where the table is said to log whole rows, each partition must.
fn refuse_unfit_identities(
    database: &mut dyn Database,
    id: &str,
    plan: &Plan,
    is_full: bool,
    has_virtual: bool,
) -> Result<()> {
    let parts = database.texts(&format!(
        "SELECT c.oid::regclass, relreplident = 'f',
                to_jsonb(ARRAY(SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                               WHERE indrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) AND indimmediate
                                 AND CASE relreplident WHEN 'd' THEN indisprimary ELSE indisreplident END))
         FROM {} JOIN pg_class c ON c.oid = relid
         WHERE relid = root OR (relkind = 'r' AND relpersistence = 'p') ORDER BY relid <> root, relname",
        descendants(&format!("SELECT {id}::oid"))
    ))?;
    let has_key = |part: &&TextRow| {
        let identity: Vec<String> = serde_json::from_str(part.text(2)).unwrap_or_default();
        plan.settings.key.iter().all(|key| identity.iter().any(|column| plan.means(key, plan.stored_name(column))))
    };
    let is_fit = !is_full && parts.iter().all(|part| part.is_true(1) || has_key(&part));
    if has_virtual && (!is_fit || parts.iter().any(|part| part.is_true(1))) {
        return Err(Error::usage(
            "it has a virtual column, so Postgres could not update it with REPLICA IDENTITY FULL while it is published",
        )
        .with_hint(
            "make its key a primary key that is not DEFERRABLE, with REPLICA IDENTITY DEFAULT, or use trigger capture",
        ));
    }
    let fixes = parts.iter().filter(|part| !is_fit && !part.is_true(1));
    let fixes = fixes.map(|part| format!("ALTER TABLE {} REPLICA IDENTITY FULL", part.text(0))).join("; ");
    if fixes.is_empty() {
        return Ok(());
    }
    let cause = match is_full {
        true => "it has REPLICA IDENTITY FULL, and some of its partitions have not".into(),
        false => format!("its replica identity lacks the key {}", plan.settings.key.join(", ")),
    };
    Err(Error::usage(cause).with_hint(format!("run {fixes}")))
}
