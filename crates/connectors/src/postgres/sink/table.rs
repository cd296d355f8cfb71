//! Bringing what Postgres has of one table up to its views.
//!
//! A night replaces the rows with some ids, and may add columns. Any other change of columns, and an erasure, empties a
//! table and fills it again. The table itself stays, and with it the grants, policies and indexes that users gave it.

use annals_core::error::Result;
use annals_core::sink::{Changed, TableViews, View};
use annals_core::sql::ident;
use itertools::Itertools;

use super::catalog::{self, Record, Relation};
use super::layout::{Column, Layout, TableLayout, views_of};
use super::rows::Rows;
use super::session::{Session, literal};
use super::views::{self, Derived};
use crate::delivery::Delivery;

/// The names of annals's own indexes start so.
const INDEX_PREFIX: &str = "_annals_";

pub(super) struct TableCopy<'a> {
    /// In a transaction.
    pub(super) session: &'a mut Session,
    pub(super) table: &'a TableViews<'a>,
    /// The id of the table's.
    pub(super) warehouse: &'a str,
    pub(super) delivery: Delivery,
}

/// What one of the tables in Postgres needs.
struct Plan<'a> {
    view: &'a dyn View,
    layout: &'a TableLayout,
    /// The clauses of an ALTER TABLE.
    alterations: Vec<String>,
    /// A column goes, or gets another type, which no view over it allows.
    breaks_views: bool,
    refresh: Refresh,
}

enum Refresh {
    Create,
    Refill,
    /// The rows that differ from the view's.
    Compare,
    /// Those with these ids.
    Rows(Vec<i64>),
}

impl TableCopy<'_> {
    pub(super) fn follow(mut self) -> Result<()> {
        let (table, current) = (self.table, &*self.table.current);
        let has_catalog = catalog::exists(self.session)?;
        let before = if has_catalog { catalog::record(self.session, &table.name)? } else { None };
        let must_erase = |before: &Record| before.warehouse == self.warehouse && before.withheld != current.withheld();
        if !current.is_wanted() && !before.as_ref().is_some_and(must_erase) {
            return Ok(());
        }
        if !has_catalog {
            catalog::create(self.session)?;
        }
        let (layout, earlier) = (&Layout::of(table)?, before.as_ref().map(|before| &before.layout));
        let names = layout.relations().chain(earlier.into_iter().flat_map(Layout::relations));
        let (found, foreign): (Vec<_>, Vec<_>) =
            catalog::relations(self.session, &table.name, names)?.into_iter().partition(|relation| relation.is_own);
        if let Some(taken) = foreign.iter().find(|relation| layout.relations().contains(&relation.name)) {
            return Err(views::name_taken(&self.session.qualified(&taken.name)));
        }
        let own = |name: &str| found.iter().find(|relation| relation.name == name);
        let plans = views_of(table).zip(&layout.tables);
        let plans: Vec<_> =
            plans.map(|(view, it)| self.plan(view, it, own(&it.name), before.as_ref())).try_collect()?;
        let obsolete = found.iter().filter(|relation| !layout.relations().contains(&relation.name)).collect_vec();

        let mut derived = Derived::find(self.session, layout, own(&layout.view))?;
        if !obsolete.is_empty() || plans.iter().any(|plan| plan.breaks_views) {
            derived.drop(self.session)?;
        }
        for relation in obsolete {
            self.session.execute(&format!("DROP TABLE {}", self.session.qualified(&relation.name)))?;
        }
        plans.into_iter().try_for_each(|plan| self.carry_out(plan))?;
        if earlier != Some(layout) || !derived.is_complete() {
            derived.create(self.session)?;
        }

        let written = catalog::relations(self.session, &table.name, layout.relations())?;
        let after = Record {
            warehouse: self.warehouse.into(),
            position: current.position().into(),
            withheld: current.withheld().into(),
            layout: layout.clone(),
            files: written.iter().map(|relation| relation.file.clone()).sorted().collect(),
        };
        if before.as_ref() == Some(&after) && written.iter().all(|relation| relation.is_own) {
            return Ok(());
        }
        catalog::save(self.session, &table.name, &after)
    }

    fn plan<'a>(
        &self,
        view: &'a dyn View,
        layout: &'a TableLayout,
        found: Option<&Relation>,
        before: Option<&Record>,
    ) -> Result<Plan<'a>> {
        let Some((found, before)) = found.zip(before) else {
            return Ok(Plan { view, layout, alterations: vec![], breaks_views: false, refresh: Refresh::Create });
        };
        let position = (before.warehouse == self.warehouse).then_some(&before.position);
        let changed = self.delivery.changes(view, position, &self.session.qualified(&layout.name))?;
        let earlier = before.layout.table(&layout.name).unwrap_or(layout);
        // A column that a user has added is not annals's to drop.
        let is_gone = |was: &&Column| !layout.has_column(&was.name) && found.type_of(&was.name).is_some();
        let is_retyped = |now: &&Column| found.type_of(&now.name).is_some_and(|was| *was != now.declared());
        let dropped = earlier.columns.iter().filter(is_gone).map(|was| format!("DROP {}", ident(&was.name)));
        let retyped = layout.columns.iter().filter(is_retyped);
        let retyped = retyped.map(|now| format!("ALTER {} TYPE {} USING NULL", ident(&now.name), now.declared()));
        let mut alterations = dropped.chain(retyped).collect_vec();
        let breaks_views = !alterations.is_empty();
        let added = layout.columns.iter().filter(|now| found.type_of(&now.name).is_none()).collect_vec();
        alterations.extend(added.iter().map(|now| format!("ADD {}", definition(now))));

        let needs_refill = breaks_views
            || (&earlier.id, &earlier.lookup) != (&layout.id, &layout.lookup)
            || added.iter().any(|now| earlier.has_column(&now.name))
            || before.withheld != view.withheld();
        let refresh = match changed {
            Changed::Diverged => Refresh::Refill,
            _ if needs_refill => Refresh::Refill,
            Changed::Rows(ids) if !self.delivery.compares && before.files.contains(&found.file) => Refresh::Rows(ids),
            _ => Refresh::Compare,
        };
        Ok(Plan { view, layout, alterations, breaks_views, refresh })
    }

    fn carry_out(&mut self, Plan { view, layout, alterations, refresh, .. }: Plan) -> Result<()> {
        let table = self.session.qualified(&layout.name);
        match refresh {
            Refresh::Create => {
                let columns = layout.columns.iter().map(definition).join(", ");
                self.session.execute(&format!("CREATE TABLE {table} ({columns})"))?;
            }
            // It gets a new file, so nothing that was erased stays among dead rows.
            Refresh::Refill => {
                self.session.execute(&format!("TRUNCATE {table}")).and_then(|()| self.drop_indexes(&table))?
            }
            Refresh::Compare | Refresh::Rows(_) => {}
        }
        if !alterations.is_empty() {
            self.session.execute(&format!("ALTER TABLE {table} {}", alterations.join(", ")))?;
        }
        let mut rows = Rows { session: self.session, view, layout };
        match refresh {
            Refresh::Create | Refresh::Refill => rows.fill().and_then(|()| self.create_indexes(&table, layout)),
            Refresh::Compare => rows.differing().and_then(|ids| rows.replace(&ids)),
            Refresh::Rows(ids) => rows.replace(&ids),
        }
    }

    /// Only annals's own. Filling a table and then indexing it is several times as fast as the other way round.
    fn drop_indexes(&mut self, table: &str) -> Result<()> {
        let statements = self.session.texts(&format!(
            "SELECT CASE WHEN indisprimary THEN format('ALTER TABLE %s DROP CONSTRAINT %I', indrelid::regclass, relname)
                         ELSE format('DROP INDEX %s', indexrelid::regclass) END
             FROM pg_index JOIN pg_class c ON c.oid = indexrelid
             WHERE indrelid = {}::regclass AND starts_with(relname, '{INDEX_PREFIX}')",
            literal(table)
        ))?;
        statements.iter().try_for_each(|statement| self.session.execute(statement.text(0)))
    }

    /// A table needs a replica identity to be deleted from, if the database publishes it.
    fn create_indexes(&mut self, table: &str, layout: &TableLayout) -> Result<()> {
        // A table that a user has renamed keeps the names of its indexes.
        let (name, id) = (format!("{INDEX_PREFIX}{}", uuid::Uuid::new_v4().simple()), ident(&layout.id));
        let by_id = match layout.has_unique_ids {
            true => format!("ALTER TABLE {table} ADD CONSTRAINT {name}_id PRIMARY KEY ({id})"),
            false => format!("CREATE INDEX {name}_id ON {table} ({id}); ALTER TABLE {table} REPLICA IDENTITY FULL"),
        };
        let lookup = layout.lookup.iter().map(|column| ident(column)).join(", ");
        let by_key =
            if lookup.is_empty() { String::new() } else { format!("CREATE INDEX {name}_key ON {table} ({lookup});") };
        self.session.execute(&format!("{by_id}; {by_key} ANALYZE {table}"))
    }
}

/// Drops what the warehouse with this id has made for the tables of these names.
pub(super) fn remove(session: &mut Session, names: &[String], warehouse: &str) -> Result<()> {
    if !catalog::exists(session)? {
        return Ok(());
    }
    for name in catalog::recorded_among(session, names)? {
        let Some(Record { layout, .. }) = catalog::record(session, &name)?.filter(|it| it.warehouse == warehouse)
        else {
            continue;
        };
        let mut found = catalog::relations(session, &name, layout.relations())?;
        found.retain(|relation| relation.is_own);
        // With no versions, a function that is not annals's own is no fault.
        let layout = Layout { versions: None, ..layout };
        Derived::find(session, &layout, found.iter().find(|it| it.name == layout.view))?.drop(session)?;
        for table in found.iter().filter(|relation| relation.name != layout.view) {
            session.execute(&format!("DROP TABLE {}", session.qualified(&table.name)))?;
        }
        catalog::delete(session, &name)?;
    }
    Ok(())
}

fn definition(column: &Column) -> String {
    format!("{} {}", ident(&column.name), column.declared())
}
