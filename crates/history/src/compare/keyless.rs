//! A snapshot of a table without a key.
//!
//! Equal rows are numbered from 1, and a row's values with its number are its key. So a row that was there three times
//! and is there twice has lost its third copy. Numbering needs all the rows at once, so SQL does it, and there is no index.

use annals_core::error::Result;
use annals_core::input::Input;
use annals_core::sql::{self, Literal};

use super::Comparison;
use super::binding::Binding;
use super::reading::InputRead;
use super::stage::Scan;
use super::typing::Typing;
use crate::table::{COPY, Table};

impl Comparison<'_> {
    /// Leaves in `incoming` the copies that are new, and those that are gone.
    pub(super) fn read_keyless(
        &self,
        table: &mut Table,
        input: &mut dyn Input,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<InputRead> {
        let warehouse = self.warehouse;
        let scan = loop {
            let scan = Scan::default().followed(
                warehouse,
                &self.differ(table, binding, typing, None),
                input,
                self.progress,
            )?;
            if !typing.settle(self.engine, table, binding, &scan.shown)? {
                break scan;
            }
        };
        scan.start_if_first(warehouse, table)?;
        let (copy, at) = (table.column(COPY).map(|column| column.stored()).unwrap_or_default(), self.observing.time());
        let values = table.keyed_by(&table.visible_key()).keys("i");
        let numbered = format!(
            "AS SELECT * REPLACE (row_number() OVER (PARTITION BY {values} ORDER BY line) AS {copy}) FROM incoming i"
        );
        warehouse.create_temporary("numbered", &numbered)?;

        let same_scope = binding
            .columns(table, &binding.scope)
            .into_iter()
            .map(|column| format!("NOT {}", column.differs("i", "s")));
        let in_scope = match binding.scope.len() > self.plan.shard.iter().len() {
            true => format!("EXISTS (FROM numbered i WHERE {})", sql::all(same_scope)),
            false => table.in_shard(self.plan.shard.as_ref(), "s"),
        };
        let (keys, same_key, segments, at) =
            (table.keys("s"), table.same_key("i", "s"), table.segments(Some(at)), at.sql());
        let live =
            format!("(SELECT {keys} FROM {segments} s WHERE observed_at <= {at} AND {at} < valid_to AND {in_scope})");
        warehouse.execute(&format!(
            "DELETE FROM incoming;
             INSERT INTO incoming BY NAME SELECT * REPLACE (row_number() OVER (ORDER BY line) - 1 AS seq) FROM (
                 FROM numbered i ANTI JOIN {live} s ON {same_key}
                 UNION ALL BY NAME
                 SELECT {keys}, {at} AS observed_at, true AS gone FROM {live} s ANTI JOIN numbered i ON {same_key})"
        ))?;
        let (staged, new): (u64, u64) =
            warehouse.one("SELECT count(*), count(line) FROM incoming", |row| row.try_into())?;
        let matched = scan.staged - new;
        Ok(InputRead {
            covered: matched + staged - new,
            scan: Scan { staged, matched, ..scan },
            ..InputRead::default()
        })
    }
}
