//! Which keys a `forget` is about. They go into the temporary table `erased_keys`, in their stored types.

use std::path::Path;
use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result, counted};
use annals_core::sql::{Literal, ident};
use annals_core::value::{ColumnType, to_text};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter;
use itertools::Itertools;

use crate::catalog::forgotten::Forgotten;
use crate::query::in_users_sql;
use crate::query::versions::WHERE_HINT;
use crate::table::typed_key::{TypedKey, parsed};
use crate::table::{Column, FOREVER, Table};
use crate::warehouse::Warehouse;
use crate::warehouse::append::batch_of;

/// Which keys are meant.
#[derive(Clone, Copy, Debug)]
pub enum Keys<'a> {
    /// A value for each column of the key.
    One(&'a [String]),
    /// Each key of which any version meets a user's condition.
    Where(&'a str),
    /// A file of them.
    From(&'a Path),
}

impl Keys<'_> {
    /// What it stands for, for a question or a message.
    pub fn in_words(&self) -> String {
        match self {
            Self::One(values) => format!("the key {}", values.join(", ")),
            Self::Where(condition) => format!("each key that has met {condition}"),
            Self::From(path) => format!("each key in {}", path.display()),
        }
    }
}

/// `read_list` gives batches of each part's canonical text, from a file of keys. Returns warnings.
pub fn select(
    warehouse: &Warehouse,
    table: &Table,
    keys: &Keys,
    read_list: impl FnOnce(&Path) -> Result<Vec<Vec<ArrayRef>>>,
) -> Result<Vec<String>> {
    match keys {
        Keys::One(values) => {
            let key = TypedKey::new(table, values)?;
            // An empty value stands for NULL and for empty text, so the stored keys come first.
            let found = format!("FROM {} v WHERE {}", stored(table), key.condition());
            warehouse.create_temporary(
                "erased_keys",
                &format!(
                    "AS WITH found AS ({found}) FROM found UNION ALL FROM {} WHERE NOT EXISTS (FROM found)",
                    key.row()
                ),
            )?;
            if warehouse.count("SELECT count(*) FROM erased_keys")? == 0 {
                return Err(Error::usage(format!("{}: {} cannot be a key of it", table.name, values.join(", ")))
                    .with_hint("write each value as `annals show` does"));
            }
            Ok(vec![])
        }
        Keys::Where(condition) => select_where(warehouse, table, condition),
        Keys::From(path) => select_listed(warehouse, table, read_list(path)?).map(|()| vec![]),
    }
}

/// Selects the stored keys that are forgotten, as a backup may have them.
pub fn select_forgotten(warehouse: &Warehouse, table: &Table, forgotten: &Forgotten) -> Result<()> {
    let mut found = Vec::new();
    warehouse.stream(&format!("SELECT {} FROM {} v", table.key_texts("v"), stored(table)), |keys| {
        let texts = texts_of(&keys)?;
        let is_forgotten = BooleanArray::from(forgotten.among(&texts)?);
        found.push(texts.iter().map(|part| filter(part, &is_forgotten)).try_collect().or_fail("selecting keys")?);
        Ok(())
    })?;
    select_listed(warehouse, table, found)
}

/// Each selected key's digest, and whether the table has a version of it.
pub fn digests(warehouse: &Warehouse, table: &Table, forgotten: &Forgotten) -> Result<Vec<(String, bool)>> {
    let sql = format!(
        "SELECT {}, EXISTS (FROM {} s WHERE {}) FROM erased_keys v",
        table.key_texts("v"),
        table.segments_ever(),
        table.same_key("s", "v")
    );
    let parts = table.key().len();
    warehouse.rows(&sql, |row| {
        let key: Vec<String> = (0..parts).map(|part| row.get(part)).try_collect()?;
        Ok((forgotten.digest(&key), row.get(parts)?))
    })
}

/// Every key of which anything is stored, as a relation.
fn stored(table: &Table) -> String {
    let keys = table.keys("s");
    let unsent = table.changes().map(|changes| format!("UNION SELECT {keys} FROM {changes} s")).unwrap_or_default();
    format!(
        "(SELECT {keys} FROM {} s UNION SELECT {keys} FROM {} s WHERE kind <> 'scope' {unsent})",
        table.segments_ever(),
        table.notes()
    )
}

fn select_where(warehouse: &Warehouse, table: &Table, condition: &str) -> Result<Vec<String>> {
    let own = table.columns.iter().map(|column| format!("{} AS {}", column.of("s"), ident(&column.name)));
    let added = [
        ("valid_from", "valid_from".into()),
        ("valid_to", format!("nullif(valid_to, {FOREVER})")),
        ("is_current", "s.is_open".into()),
    ];
    let added = added.into_iter().filter(|(name, _)| table.column(name).is_none());
    let query = format!(
        "SELECT {key}, bool_or(_annals_is_open) AS is_open
         FROM (SELECT {columns}, s.is_open AS _annals_is_open FROM {segments} s) {name}
         WHERE (\n{condition}\n) GROUP BY ALL",
        key = table.key().iter().map(|column| format!("{} AS {}", ident(&column.name), column.stored())).join(", "),
        columns = own.chain(added.map(|(name, value): (_, String)| format!("{value} AS {name}"))).join(", "),
        segments = table.segments_ever(),
        name = ident(&table.name)
    );
    // That function takes one query, and nothing that writes.
    warehouse
        .create_temporary("erased_keys", &format!("AS FROM query({})", query.sql()))
        .map_err(|error| in_users_sql(error, WHERE_HINT))?;
    let sql = format!(
        "SELECT count(*), count(*) FILTER (NOT is_open AND EXISTS (FROM {} s WHERE {})) FROM erased_keys v",
        table.open(),
        table.same_key("s", "v")
    );
    Ok(match warehouse.one(&sql, |row| row.try_into())? {
        (0_u64, _) => vec!["no key has met that condition, so nothing is erased".into()],
        (_, 0) => vec![],
        (_, moved) => vec![format!(
            "{} met that condition only in the past. With `AND is_current` it goes by the present alone",
            counted(moved, "live key")
        )],
    })
}

/// `keys` has batches of each part's canonical text.
fn select_listed(warehouse: &Warehouse, table: &Table, keys: Vec<Vec<ArrayRef>>) -> Result<()> {
    let key = table.key();
    warehouse.create_temporary(
        "listed",
        &format!("({})", key.iter().map(|column| format!("{} VARCHAR", column.stored())).join(", ")),
    )?;
    warehouse.append("listed", keys.into_iter().map(batch_of))?;
    let value = |column: &&Column| {
        format!("{} AS {}", parsed(column, &format!("nullif({}, '')", column.stored())), column.stored())
    };
    warehouse.create_temporary(
        "listed_keys",
        &format!("AS SELECT DISTINCT {} FROM listed", key.iter().map(value).join(", ")),
    )?;
    // In text, NULL and nothing have one digest. Spaces around a key that is not stored with them are a slip.
    let text = |column: &&Column| match column.column_type {
        ColumnType::Text => format!("coalesce({}, '') = coalesce({}, '')", column.of("s"), column.of("v")),
        _ => format!("{} IS NOT DISTINCT FROM {}", column.of("s"), column.of("v")),
    };
    let trimmed = |column: &&Column| match column.column_type {
        ColumnType::Text => format!("trim({0}, ' \t\u{a0}') AS {0}", column.stored()),
        _ => column.stored(),
    };
    warehouse.create_temporary(
        "erased_keys",
        &format!(
            "AS WITH stored AS MATERIALIZED {stored}
             FROM stored s SEMI JOIN listed_keys v ON {same}
             UNION SELECT {trimmed} FROM listed_keys v ANTI JOIN stored s ON {same}",
            stored = stored(table),
            same = key.iter().map(text).join(" AND "),
            trimmed = key.iter().map(trimmed).join(", ")
        ),
    )
}

fn texts_of(rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    rows.columns().iter().map(|part| Ok(Arc::new(to_text(part)?) as ArrayRef)).collect()
}

/// Batches of the canonical text of each live key's parts.
pub fn live_keys(warehouse: &Warehouse, table: &Table) -> Result<Vec<Vec<ArrayRef>>> {
    let (sql, mut keys) = (format!("SELECT {} FROM {} v", table.key_texts("v"), table.open()), Vec::new());
    warehouse.stream(&sql, |batch| texts_of(&batch).map(|texts| keys.push(texts))).map(|_| keys)
}
