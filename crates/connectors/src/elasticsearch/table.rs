//! Bringing one index up to its table's current rows.
//!
//! An index can neither change a field's type nor be made to lose a deleted document's bytes. For those, a new index is
//! filled beside it, and then takes its name as an alias.

use annals_core::error::{Error, Result};
use annals_core::retry::with_retries;
use annals_core::sink::{Changed, TableViews};
use annals_core::{failpoint, time};
use xxhash_rust::xxh3::xxh3_64;

use super::bulk::{Bulk, Refused};
use super::documents::Documents;
use super::index::{Index, Record};
use crate::delivery::Delivery;
use crate::http::Service;
use crate::section::RETRIES;

/// Stands between the name and a number, in that of an index which was made anew.
const SUCCESSOR: &str = "-annals-";

pub(super) struct TableIndex<'a> {
    pub(super) server: &'a Service,
    /// The one by which it is searched.
    pub(super) name: String,
    pub(super) table: &'a TableViews<'a>,
    /// The id of the table's.
    pub(super) warehouse: &'a str,
    pub(super) delivery: Delivery,
}

impl TableIndex<'_> {
    pub(super) fn follow(&self) -> Result<()> {
        with_retries(RETRIES, || self.attempt())
    }

    fn attempt(&self) -> Result<()> {
        let (Self { server, name, table, .. }, view) = (self, &*self.table.current);
        let mut found = Index::all(server, name)?;
        let before = if let [only] = &found[..] { only.record()? } else { None };
        let is_own = |before: &Record| before.warehouse == self.warehouse && before.table == table.name;
        if !view.is_wanted() && !before.as_ref().is_some_and(|it| is_own(it) && it.withheld != view.withheld()) {
            return Ok(());
        }
        if found.len() > 1 || before.as_ref().is_some_and(|before| before.table != table.name) {
            return Err(self.taken("stands for other tables"));
        }
        let documents = &Documents::of(table)?;
        let mut record = Record {
            warehouse: self.warehouse.into(),
            table: table.name.clone(),
            position: view.position().into(),
            withheld: view.withheld().into(),
            fields: documents.fields.clone(),
            version: before.as_ref().map_or(0, |before| before.version),
            is_complete: false,
        };
        let index = found.pop().map_or_else(|| Index::create(server, name, &record), Ok)?;
        let Some(before) = before else {
            // A user may have made it, for the sake of its mapping.
            if index.refresh(server).and_then(|()| index.count(server))? > 0 {
                return Err(self.taken("has documents that annals did not write"));
            }
            return self.update(&index, documents, &mut record, None)?.into_result(name);
        };
        let position = is_own(&before).then_some(&before.position);
        let changed = self.delivery.changes(view, position, &format!("the index {name}"))?;
        let has_lost_fields = !before.fields.iter().all(|field| record.fields.contains(field));
        let ids = match changed {
            _ if has_lost_fields || before.withheld != record.withheld => {
                return self.rebuild(&index, documents, &before, record);
            }
            Changed::Diverged => return self.rebuild(&index, documents, &before, record),
            Changed::Rows(ids) if before.is_complete && !self.delivery.compares => Some(ids),
            _ => None,
        };
        let is_same = before == Record { is_complete: true, ..record.clone() };
        if is_same && ids.is_some() && index.count(server)? == table.live_keys {
            return Ok(());
        }
        self.update(&index, documents, &mut record, ids.as_deref())?.into_result(name)
    }

    fn taken(&self, why: &str) -> Error {
        Error::usage(format!("the index {} {why}", self.name)).with_hint("delete it, or give the sink an index_prefix")
    }

    /// Replaces the documents of the rows with these ids. Without `ids`, it replaces those that differ from their rows.
    fn update(
        &self,
        index: &Index,
        documents: &Documents,
        record: &mut Record,
        ids: Option<&[i64]>,
    ) -> Result<Refused> {
        let server = self.server;
        record.version = next_version(record);
        index.save(server, record)?;
        index.refresh(server)?;
        let (mut held, mut bulk) = (index.documents(server, ids)?, Bulk::new(server, &index.name, record.version));
        if ids.is_none_or(|ids| !ids.is_empty()) {
            documents.read(ids, &mut |document| match held.remove(&document.id).flatten() {
                Some(digest) if digest == xxh3_64(document.source.as_bytes()) => Ok(()),
                _ => bulk.put(document),
            })?;
        }
        held.into_keys().try_for_each(|id| bulk.delete(id))?;
        let refused = bulk.finish()?;
        index.refresh(server)?;
        if refused.count > 0 {
            return Ok(refused);
        }
        // Somebody else has added or deleted documents.
        if ids.is_some() && index.count(server)? != self.table.live_keys {
            return self.update(index, documents, record, None);
        }
        index.save(server, &Record { is_complete: true, ..record.clone() }).map(|()| refused)
    }

    fn rebuild(&self, old: &Index, documents: &Documents, before: &Record, mut record: Record) -> Result<()> {
        let Self { server, name, table, .. } = self;
        for abandoned in successors(server, name, &table.name)?.iter().filter(|index| index.name != old.name) {
            abandoned.delete(server)?;
        }
        let new =
            old.create_successor(server, &format!("{name}{SUCCESSOR}{}", next_version(&record)), before, &record)?;
        let refused = self.update(&new, documents, &mut record, None)?;
        if new.count(server)? + refused.count < table.live_keys {
            return Err(Error::failed(format!("the index {} lacks documents that it has taken", new.name))
                .with_hint("let one command write there at a time")
                .transient());
        }
        failpoint::at("search-rebuilt");
        new.replace(server, old, name).and_then(|()| refused.into_result(name))
    }
}

/// Deletes the indexes that the warehouse with this id has filled for a table.
pub(super) fn remove(server: &Service, name: &str, table: &str, warehouse: &str) -> Result<()> {
    let is_own =
        |index: &&Index| index.record().ok().flatten().is_some_and(|it| it.table == table && it.warehouse == warehouse);
    with_retries(RETRIES, || {
        successors(server, name, table)?.iter().filter(is_own).try_for_each(|index| index.delete(server))?;
        Index::all(server, name)?.iter().filter(is_own).try_for_each(|index| index.delete(server))
    })
}

/// The indexes that annals has made to take the place of a table's, whether or not they have.
fn successors(server: &Service, name: &str, table: &str) -> Result<Vec<Index>> {
    let mut found = Index::all(server, &format!("{name}{SUCCESSOR}*"))?;
    found.retain(|index| index.record().ok().flatten().is_some_and(|record| record.table == table));
    Ok(found)
}

/// It is the time, so that it also passes the versions of an index that was deleted, whose requests may be on their way.
fn next_version(record: &Record) -> i64 {
    time::now().timestamp_micros().max(record.version + 1)
}
