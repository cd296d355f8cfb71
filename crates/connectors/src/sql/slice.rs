//! The range of keys that one run verifies. The source finds its ends, so they go by the source's own order.

use annals_core::error::Result;
use annals_core::source::verification::{Bound, Slice, Verifiable};
use annals_core::sql;
use itertools::Itertools;

use super::DbColumn;
use super::table_read::{TableRead, outside};

impl Verifiable for TableRead<'_> {
    fn slice(&mut self, start: &Bound, rows: u64) -> Result<Option<Slice>> {
        let dialect = self.database.dialect();
        // A bound is stored, so it must have no hashed column's value.
        let can_bound = |column: &&DbColumn| {
            dialect.bound_of(column).is_some() && !self.plan.hashes(self.plan.stored_name(&column.source.name))
        };
        let key = self.key()?.into_iter().filter(can_bound).cloned().collect_vec();
        if key.is_empty() {
            return Ok(None);
        }
        let names = key.iter().map(|column| dialect.ident(&column.source.name)).collect_vec();
        let is_known = sql::all(names.iter().map(|name| format!("{name} IS NOT NULL")));
        let after = if start.len() == key.len() { self.beyond(&key, start, [">", ">"]) } else { "1 = 1".into() };
        let rest = format!("{is_known} AND {after}");
        if let Some(end) = self.nth_key(&key, &rest, rows)? {
            let condition = format!("{after} AND {}", self.beyond(&key, &end, ["<", "<="]));
            return Ok(Some(Slice { condition, end, wraps: false }));
        }
        let left = self.database.one(&format!("SELECT count(*) FROM {} WHERE {rest}", self.from))?;
        let left: u64 = left.text(0).parse().unwrap_or_default();
        let passed = format!("{is_known} AND NOT ({after})");
        let Some(end) = self.nth_key(&key, &passed, rows.saturating_sub(left).max(1))? else { return Ok(None) };
        let condition = format!("{after} OR {} OR NOT {is_known}", self.beyond(&key, &end, ["<", "<="]));
        Ok(Some(Slice { condition, end, wraps: true }))
    }

    fn restrict_to(&mut self, slice: Option<&Slice>, except: Option<&str>) {
        let unread = except.map(outside);
        let conditions = slice.map(|slice| format!("({})", slice.condition)).into_iter().chain(unread).collect_vec();
        self.restrict((!conditions.is_empty()).then(|| sql::all(conditions)));
    }
}

impl TableRead<'_> {
    /// A condition that compares the key with a bound, in a form that an index serves. The first operator is for the
    /// key's leading columns, and the second for its last.
    fn beyond(&self, key: &[DbColumn], bound: &Bound, [strict, last]: [&str; 2]) -> String {
        let dialect = self.database.dialect();
        let parts = key.iter().zip(bound).rev();
        let parts =
            parts.map(|(column, text)| (dialect.ident(&column.source.name), dialect.bound_literal(column, text)));
        parts.fold(String::new(), |later, (name, value)| match later.is_empty() {
            true => format!("{name} {last} {value}"),
            false => format!("({name} {strict}= {value} AND ({name} {strict} {value} OR {later}))"),
        })
    }

    /// The key of the `nth` row that meets a condition, counted from 1.
    fn nth_key(&mut self, key: &[DbColumn], condition: &str, nth: u64) -> Result<Option<Bound>> {
        let dialect = self.database.dialect();
        let names = key.iter().map(|column| dialect.ident(&column.source.name)).join(", ");
        let found = self.database.texts(&format!(
            "SELECT {} FROM (SELECT {names} FROM {} WHERE {condition} ORDER BY {names} {}) nth",
            key.iter().filter_map(|column| dialect.bound_of(column)).join(", "),
            self.from,
            dialect.one_row_after(nth - 1)
        ))?;
        Ok(found.first().map(|row| (0..key.len()).map(|at| row.text(at).into()).collect()))
    }
}
