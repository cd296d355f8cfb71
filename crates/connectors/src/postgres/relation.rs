//! A table as the WAL describes it, with each value in the form that a snapshot would give it.

use std::collections::HashMap;
use std::sync::Arc;

use annals_core::change::{Cell, Change, Row, Shape};
use annals_core::error::{Cause, Result};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::pgoutput::{Attribute, Tuple};
use super::{Postgres, types};
use crate::sql::Database;
use crate::sql::log::Watched;

pub(super) struct Relation {
    pub(super) shape: Arc<Shape>,
    pub(super) attributes: Vec<Attribute>,
    binary: Vec<bool>,
    /// The columns that a snapshot does not read as they print: the position, the type, and the expression. An
    /// array of an enum counts as one of text, so that a label which has been renamed since is still read.
    with_imported_names: Vec<(usize, String, String)>,
}

impl Relation {
    pub(super) fn new(database: &mut dyn Database, attributes: Vec<Attribute>, watched: &Watched) -> Result<Self> {
        let listed = attributes
            .iter()
            .enumerate()
            .map(|(place, Attribute { type_id, modifier, .. })| format!("({place}, {type_id}::oid, {modifier})"));
        let facts = database.texts(&format!(
            "WITH RECURSIVE c(place, type, modifier) AS (
                 VALUES {}
                 UNION ALL
                 SELECT place, typbasetype, CASE modifier WHEN -1 THEN typtypmod ELSE modifier END
                 FROM c JOIN pg_type t ON t.oid = type WHERE typtype = 'd')
             SELECT typname, typcategory, modifier, typnamespace = 'pg_catalog'::regnamespace, 
                    CASE WHEN typelem IN (SELECT oid FROM pg_type WHERE typtype = 'e') THEN 'text[]' ELSE format_type(t.oid, -1) END
             FROM c LEFT JOIN pg_type t ON t.oid = type WHERE typtype IS DISTINCT FROM 'd' ORDER BY place",
            listed.format(", ")
        ))?;
        let plan = &watched.plan;
        let columns = attributes
            .iter()
            .zip(&facts)
            .map(|(attribute, facts)| types::column(&attribute.name, facts, plan))
            .collect_vec();
        let with_imported_names =
            columns.iter().zip(&facts).enumerate().filter(|(_, (column, facts))| {
                types::is_reformatted(column, facts) && !plan.ignores(&column.source.name)
            });
        Ok(Self {
            with_imported_names: with_imported_names
                .map(|(at, (column, facts))| (at, facts.text(4).into(), column.read.clone()))
                .collect(),
            binary: columns.iter().map(|column| column.source.column_type == ColumnType::Blob).collect(),
            shape: Arc::new(Shape {
                columns: columns.into_iter().map(|column| column.source).collect(),
                ..Shape::default()
            }),
            attributes,
        })
    }

    pub(super) fn row(&self, tuple: &Tuple) -> Option<Row> {
        tuple.row(&self.attributes, &self.binary)
    }

    /// Has the server apply a snapshot's expressions to the values of this relation's changes. If their type has
    /// been altered so that it no longer takes them, a snapshot must stand in.
    pub(super) fn restyle<'a>(
        &self,
        postgres: &mut Postgres,
        changes: impl Iterator<Item = &'a mut Change>,
    ) -> Result<()> {
        if self.with_imported_names.is_empty() {
            return Ok(());
        }
        let own = changes.filter(|change| change.shape().is_some_and(|shape| Arc::ptr_eq(shape, &self.shape)));
        let mut own = own.collect_vec();
        if own.is_empty() {
            return Ok(());
        }
        let rows = own.iter_mut().flat_map(|change| change.rows_mut()).collect();
        match postgres.in_isolation(|postgres| self.reformat_rows(postgres, rows)) {
            Err(error) if error.cause() == Cause::StatementRejected => {
                let why = "the log has values that their type no longer takes";
                own.into_iter()
                    .for_each(|change| *change = Change::NeedsSnapshot { why: why.into(), wrote_rows: true });
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn reformat_rows(&self, database: &mut dyn Database, mut rows: Vec<&mut Row>) -> Result<()> {
        for (position, type_name, read) in &self.with_imported_names {
            let printed = |row: &Row| match row.cells().nth(*position) {
                Some(Cell::Value(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
                _ => None,
            };
            let texts = rows.iter().filter_map(|row| printed(row)).unique().collect_vec();
            let answers = database.texts(&format!(
                "SELECT ({read})::text
                 FROM (SELECT _annals_place, printed::{type_name} AS {}
                       FROM unnest(ARRAY[{}]::text[]) WITH ORDINALITY u(printed, _annals_place)) typed
                 ORDER BY _annals_place",
                database.ident(&self.attributes[*position].name),
                texts.iter().map(|text| database.literal(text)).join(", ")
            ))?;
            let formatted: HashMap<_, _> =
                texts.iter().zip(&answers).map(|(text, answer)| (text, answer.text(0))).collect();
            for row in &mut rows {
                let Some(value) = printed(row).and_then(|text| formatted.get(&text)) else { continue };
                let cell = |(at, cell)| if at == *position { Cell::Value(value.as_bytes()) } else { cell };
                **row = row.cells().enumerate().map(cell).collect();
            }
        }
        Ok(())
    }
}
