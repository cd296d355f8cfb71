//! The rows of one table in Postgres: writing a view's, and finding those that differ from them.

use annals_core::error::Result;
use annals_core::sink::View;
use annals_core::sql::ident;
use annals_core::value::{ColumnType, canonical_json};
use arrow::array::{ArrayRef, Int64Array};
use itertools::Itertools;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::super::copy;
use super::encode::{Encoder, JSONB_VERSION};
use super::layout::TableLayout;
use super::session::Session;
use crate::delivery::Comparison;

const IDS_A_STATEMENT: usize = 50_000;

pub(super) struct Rows<'a> {
    pub(super) session: &'a mut Session,
    pub(super) view: &'a dyn View,
    pub(super) layout: &'a TableLayout,
}

impl Rows<'_> {
    /// For a table that this transaction has made or emptied. Its rows are frozen, since a reader whose snapshot is
    /// older would otherwise find it empty.
    pub(super) fn fill(&mut self) -> Result<()> {
        self.copy(None, ", FREEZE")
    }

    /// `ids` must be rising.
    pub(super) fn replace(&mut self, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (table, id) = (self.session.qualified(&self.layout.name), ident(&self.layout.id));
        for some in ids.chunks(IDS_A_STATEMENT) {
            let some = some.iter().format(",");
            self.session.execute(&format!("DELETE FROM {table} WHERE {id} = ANY ('{{{some}}}'::bigint[])"))?;
        }
        self.copy(Some(ids), "")
    }

    /// The ids, rising, whose rows are not the view's. It goes by their values, so it finds what a user has changed too.
    pub(super) fn differing(&mut self) -> Result<Vec<i64>> {
        let (layout, mut held) = (self.layout, Vec::new());
        self.session.copy_out(&format!("COPY {} TO STDOUT (FORMAT binary)", self.target()), |row| {
            held.push(id_and_digest(layout, row));
        })?;
        let (mut comparison, mut row) = (Comparison::of_copy(held), Vec::new());
        read(self.view, layout, None, &mut |encoder| {
            for at in 0..encoder.len() {
                row.clear();
                encoder.write_row(at, &mut row);
                let (id, digest) = id_and_digest(layout, &row);
                comparison.meet(id, digest);
            }
            Ok(())
        })?;
        Ok(comparison.differing())
    }

    /// The table and its columns, as COPY names them.
    fn target(&self) -> String {
        let columns = self.layout.columns.iter().map(|column| ident(&column.name));
        format!("{} ({})", self.session.qualified(&self.layout.name), columns.format(", "))
    }

    fn copy(&mut self, ids: Option<&[i64]>, options: &str) -> Result<()> {
        let (view, layout, mut bytes) = (self.view, self.layout, Vec::new());
        self.session.copy_in(&format!("COPY {} FROM STDIN (FORMAT binary{options})", self.target()), |send| {
            read(view, layout, ids, &mut |encoder| {
                bytes.clear();
                (0..encoder.len()).for_each(|at| encoder.write_row(at, &mut bytes));
                send(&bytes)
            })
        })
    }
}

/// Hands over the view's rows with these ids, or all, in the table's columns.
fn read(
    view: &dyn View,
    layout: &TableLayout,
    ids: Option<&[i64]>,
    take: &mut dyn FnMut(&Encoder) -> Result<()>,
) -> Result<()> {
    let types = layout.columns.iter().map(|column| column.column_type).collect_vec();
    view.read(&types[..types.len() - usize::from(layout.adds_id())], ids, &mut |rows| {
        let id = layout.adds_id().then(|| Arc::new(Int64Array::from(rows.ids)) as ArrayRef);
        let columns = rows.batch.columns().iter().cloned().chain(id).collect_vec();
        take(&Encoder::new(&columns, &types))
    })
}

/// Of a row in COPY's format. Postgres gives back the bytes that it was given, but spells JSON in its own way.
fn id_and_digest(layout: &TableLayout, row: &[u8]) -> (i64, u64) {
    let (mut fields, mut id, mut digest) = (row.get(size_of::<i16>()..).unwrap_or_default(), 0, 0_u64);
    for column in &layout.columns {
        digest = match copy::field(&mut fields).flatten() {
            None => digest.wrapping_add(1),
            Some([JSONB_VERSION, json @ ..]) if column.column_type == ColumnType::Json => {
                xxh3_64_with_seed(canonical_json(&String::from_utf8_lossy(json)).as_bytes(), digest)
            }
            Some(value) => {
                if column.name == layout.id {
                    id = value.try_into().map_or(id, i64::from_be_bytes);
                }
                xxh3_64_with_seed(value, digest)
            }
        };
    }
    (id, digest)
}
