//! Opening a table's view ahead of its run, in one round trip.

use annals_core::error::{Cause, Result};
use sqlx::AssertSqlSafe;

use super::{Postgres, PostgresSql, incarnation};
use crate::listed::Listed;
use crate::sql::Database;
use crate::sql::ahead::SMALL_TABLE_BYTES;
use crate::sql::dialect::{Dialect, Triggers};

/// As `Database::open_ahead`. The lock comes before the snapshot, so the catalog describes the table as it is. A table that
/// is being altered is left to its run.
pub(super) fn open(postgres: &mut Postgres, table: &Listed) -> Result<bool> {
    let (from, clock) =
        (postgres.qualified(&table.schema, &table.name), format!("SELECT {}", PostgresSql.now_micros()));
    let begin = postgres.beginning(PostgresSql.snapshot_transaction().statements);
    let [touch, changed] = incarnation::staleness_sql(&from);
    let keys = PostgresSql.keys_sql(table).unwrap_or_default();
    let questions = [columns_sql(&from), touch, changed, incarnation::storage_sql(), keys, incarnation::size_sql()];
    let all = format!(
        "BEGIN; {clock}; ROLLBACK; {begin}; LOCK TABLE {from} IN ACCESS SHARE MODE NOWAIT; {}",
        questions.join("; ")
    );

    let Postgres { connection, link, ahead, .. } = postgres;
    let mut answers =
        match link.texts_of_each(sqlx::raw_sql(AssertSqlSafe(ahead.with_owed_end(&all))).fetch_many(connection)) {
            Err(error) if error.cause() == Cause::StatementRejected || error.is_transient() => vec![],
            answers => answers?,
        };
    let own = answers.split_off(answers.len().saturating_sub(questions.len()));
    let is_small = |size: &crate::sql::TextRow| size.text(0).parse().is_ok_and(|bytes: u64| bytes <= SMALL_TABLE_BYTES);
    let is_usable = matches!(&own[..], [_, _, changed, .., size] if changed.is_empty() && size.iter().all(is_small));
    if !is_usable {
        return postgres.end().map(|()| false);
    }
    let now = answers.into_iter().find(|rows| !rows.is_empty()).unwrap_or_default();
    postgres.ahead.open(questions.into_iter().zip(own).chain([(clock, now), (begin, vec![])]));
    Ok(true)
}

/// For each column, the facts of `types::column`, and then its name. A domain counts as its base type, as in a query's result.
pub(super) fn columns_sql(from: &str) -> String {
    format!(
        "WITH RECURSIVE typed(attnum, attname, type, modifier) AS (
             SELECT attnum, attname, atttypid, coalesce(nullif(atttypmod, -1), typtypmod) FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped
             UNION ALL SELECT attnum, attname, typbasetype, modifier FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd')
         SELECT typname, typcategory, modifier, typnamespace = 'pg_catalog'::regnamespace, attname
         FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd' ORDER BY attnum",
        PostgresSql.literal(from)
    )
}
