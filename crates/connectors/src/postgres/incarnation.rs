//! Which Postgres cluster and database this is, and which files hold a table's rows.

use annals_core::error::Result;
use annals_core::source::identity::{Identity, Incarnation, Storage};

use crate::sql::Database;

/// The ids of the users' relations that this transaction has touched: a table, its partitions, what is behind a view.
const TOUCHED: &str =
    "SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384";

pub(super) fn look(database: &mut dyn Database) -> Result<Incarnation> {
    let own = database.one(
        "SELECT datname, extract(epoch FROM pg_postmaster_start_time()), oid, txid_snapshot_xmax(txid_current_snapshot())
         FROM pg_database WHERE datname = current_database()",
    )?;
    let cluster = database.one_if_allowed(
        "SELECT s.system_identifier, timeline_id FROM pg_control_system() s, pg_control_checkpoint()",
    )?;
    let (server, instance) = (cluster.text(0).into(), own.text(1).into());
    Ok(Incarnation {
        identity: Identity { server, database: own.text(0).into(), instance, ..Identity::default() },
        timeline: format!("{} {}", cluster.text(1), own.text(2)),
        counter: own.text(3).parse().ok(),
        ..Incarnation::default()
    })
}

/// TRUNCATE and ALTER TABLE give a table a new file, in which an older snapshot sees no rows. That shows once the
/// table is locked: `pg_class` is read by the snapshot, and the functions tell of the present.
pub(super) fn snapshot_is_stale(database: &mut dyn Database, from: &str) -> Result<bool> {
    let [touch, changed] = staleness_sql(from);
    database.texts(&touch)?;
    Ok(!database.texts(&changed)?.is_empty())
}

pub(super) fn staleness_sql(from: &str) -> [String; 2] {
    let changed = format!(
        "SELECT 1 FROM ({TOUCHED}) touched LEFT JOIN pg_class c ON c.oid = relation
         WHERE c.oid IS NULL OR relfilenode <> pg_relation_filenode(c.oid)
            OR relname <> (pg_identify_object_as_address('pg_class'::regclass, c.oid, 0)).object_names[2]
            OR (relkind = 'r' AND relispartition <> (pg_partition_root(c.oid) IS NOT NULL))"
    );
    [format!("SELECT 1 FROM {from} LIMIT 0"), changed]
}

/// The bytes of what the view has touched, indexes aside.
pub(super) fn size_sql() -> String {
    format!("SELECT sum(pg_table_size(oid)) FROM pg_class WHERE oid IN ({TOUCHED}) AND relkind IN ('r', 'm')")
}

/// Of what the view has touched.
pub(super) fn storage(database: &mut dyn Database) -> Result<Storage> {
    Ok(Storage { version: database.one(&storage_sql())?.text(0).into(), ..Storage::default() })
}

pub(super) fn storage_sql() -> String {
    format!(
        "WITH tables AS (SELECT oid, relfilenode, relnatts FROM pg_class WHERE oid IN ({TOUCHED}) AND relkind IN ('r', 'p', 'm', 'v'))
         SELECT md5(concat(ARRAY(SELECT tables::text FROM tables ORDER BY oid), {}))",
        labels_in("SELECT oid FROM tables")
    )
}

/// An expression for the enums' labels and the composites' fields anywhere in some tables' types. Renaming one changes
/// values, and writes no row.
pub(super) fn labels_in(tables: &str) -> String {
    format!(
        "ARRAY(WITH RECURSIVE used(type) AS (
                   SELECT atttypid FROM pg_attribute WHERE attrelid IN ({tables}) AND atttypid >= 16384
                   UNION
                   SELECT part FROM used JOIN pg_type t ON t.oid = type,
                          unnest(ARRAY[typelem, typbasetype] || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid)) part
                   WHERE part >= 16384)
               SELECT concat(e.oid, enumlabel) FROM used JOIN pg_enum e ON enumtypid = type
               UNION ALL
               SELECT concat(attnum, attname) FROM used JOIN pg_type t ON t.oid = type JOIN pg_attribute ON attrelid = typrelid
               ORDER BY 1)::text"
    )
}
