//! Keys whose entries in a change log do not end as the table's row is.
//!
//! Triggers do not always fire in the order of the writes. An application's own trigger may update or delete the row
//! before the outer write is logged, and under a DEFERRABLE key one row takes a key before another leaves it. A
//! TRUNCATE or a REPLACE may fire none. The table has the last word, so each key's last entry is checked against it.

use annals_core::error::Result;
use itertools::Itertools;

use super::change_log::ChangeLog;
use super::table_read::TableRead;

impl TableRead<'_> {
    /// Makes the log's entries end as the table's rows are. Both must stand still in the view.
    pub fn settle_disputes(&mut self, log: &mut ChangeLog) -> Result<()> {
        let Some(image) = log.dialect.image(&self.kept()) else { return Ok(()) };
        let disputes = log.disputes(&image);
        let any = self.database.one(&format!("SELECT count(*) FROM {disputes}"))?.text(0) != "0";
        log.disputes = any.then_some(disputes);
        Ok(())
    }
}

impl ChangeLog {
    /// A relation with each disputed key, its last entry, whether the table has it, and the last entry that is as the
    /// table is. `image` is an expression that differs between any two rows.
    fn disputes(&self, image: &str) -> String {
        let Self { own: [id, op, _], log, source, key, .. } = self;
        let renamed = |stem: &str| (0..key.len()).map(|at| format!("_annals_{stem}{at}")).collect_vec();
        let (logged, present) = (renamed("key"), renamed("present"));
        let select = |names: &[String]| key.iter().zip(names).map(|(key, name)| format!("{key} AS {name}")).join(", ");
        let equal = |a: &[String], b: &[String]| a.iter().zip(b).map(|(a, b)| format!("{a} = {b}")).join(" AND ");
        let agrees = |op: &str, image: &str| {
            format!("CASE WHEN {op} = 'd' THEN _annals_row IS NULL ELSE coalesce({image} = _annals_row, 1 = 0) END")
        };
        format!(
            "(SELECT {keys}, _annals_last, max(_annals_row) IS NOT NULL AS _annals_exists,
                     max(CASE WHEN {entry_agrees} THEN {id} END) AS _annals_true
              FROM (SELECT {logged_keys}, _annals_last, {op} AS _annals_last_op, {image} AS _annals_logged
                    FROM {log} JOIN (SELECT max({id}) AS _annals_last FROM {log} WHERE {op} <> 'i' GROUP BY {own_keys}) ids
                      ON {id} = _annals_last) lasts
              LEFT JOIN (SELECT {present_keys}, {image} AS _annals_row FROM {source} WHERE {has_entry}) present ON {is_present}
              JOIN {log} ON {is_own}
              WHERE NOT ({last_agrees})
              GROUP BY {keys}, _annals_last) disputes",
            keys = logged.join(", "),
            own_keys = key.join(", "),
            logged_keys = select(&logged),
            present_keys = select(&present),
            has_entry = self.has_entry(),
            is_present = equal(&logged, &present),
            is_own = equal(&logged, key),
            entry_agrees = agrees(op, image),
            last_agrees = agrees("_annals_last_op", "_annals_logged"),
        )
    }

    /// A query for the entries, as `entry` selects them. Where one of a disputed key's entries is as the table is, the
    /// order of the others cannot be trusted, and only that one is given. Where none is, the table's row or its
    /// absence follows them, unless it is among the rows that `filter` reads anyway.
    pub(super) fn settled_entries(&self, disputes: &str, entry: &str, columns: &str, filter: &str) -> String {
        let Self { own: [id, op, _], log, source, key, .. } = self;
        let is_own = key.iter().enumerate().map(|(at, key)| format!("_annals_key{at} = {key}")).join(" AND ");
        format!(
            "SELECT {entry} FROM {log} LEFT JOIN {disputes} ON {is_own}
             WHERE {op} <> 'i' AND {id} = coalesce(_annals_true, {id})
             UNION ALL
             SELECT {columns}, NULL, 1, NULL FROM {log} JOIN {disputes} ON {id} = _annals_last
             WHERE _annals_true IS NULL AND NOT _annals_exists
             UNION ALL
             SELECT {columns}, NULL, NULL, NULL FROM {source} JOIN {disputes} ON {is_own}
             WHERE _annals_true IS NULL AND CASE WHEN {filter} THEN 0 ELSE 1 END = 1"
        )
    }
}
