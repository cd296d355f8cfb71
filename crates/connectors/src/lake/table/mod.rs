//! Bringing one lake table up to its view.
//!
//! Every change is the same step: the rows with some ids are marked as deleted, and the view's rows with those ids are
//! appended. The warehouse tells the ids, or else a comparison of digests finds them. Compacting a file is that step for
//! all its ids, so no data file is ever read back.

mod compaction;
mod index;
mod writer;

use std::collections::HashSet;

use annals_core::error::{Error, Result};
use annals_core::retry::with_retries;
use annals_core::sink::{Changed, View};
use annals_core::{failpoint, time};
use chrono::TimeDelta;
use itertools::Itertools;

use self::index::Index;
use self::writer::DataWriter;
use super::files::columns::LakeSchema;
use super::files::log::{Head, Pending, TableLog};
use super::files::state::{DataFile, FORMAT, Marks, State};
use crate::delivery::Delivery;
use crate::storage::tag::Tag;

pub(super) const STATE_ENDING: &str = "-state.parquet";

/// How often to start again after another writer has come first.
const RETRIES: u8 = 4;

#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Rows are marked as deleted. If not, their files are written anew.
    pub(super) marks: bool,
    pub(super) keep: TimeDelta,
    pub(super) delivery: Delivery,
}

pub(super) struct LakeTable<'a> {
    pub(super) log: &'a mut dyn TableLog,
    pub(super) view: &'a dyn View,
    /// The id of the view's.
    pub(super) warehouse: &'a str,
    pub(super) rules: Rules,
}

/// Which of a table's rows are to be replaced by the view's.
enum Refresh {
    All,
    /// Those with these ids, which are rising. `spares_final` says that none is in a final file.
    Rows {
        ids: Vec<i64>,
        spares_final: bool,
    },
}

impl LakeTable<'_> {
    pub(super) fn follow(&mut self) -> Result<()> {
        let columns = self.view.columns()?;
        let wanted = &LakeSchema::default().evolved(columns.clone());
        with_retries(RETRIES, || {
            let (head, before) = self.open(wanted)?;
            if !self.view.is_wanted() && (before.warehouse != self.warehouse || before.withheld == self.view.withheld())
            {
                return Ok(());
            }
            let schema = before.schema.evolved(columns.clone());
            let Some(refresh) = self.plan(&head, &before, &schema)? else { return Ok(()) };
            let next = self.write(Tag::new(head.version + 1), &before, schema, refresh)?;
            failpoint::at("lake-written");
            let is_committed = self.log.commit(&before, &next)?;
            failpoint::at("lake-committed");
            // A put can seem to fail and have worked. It can also seem to work where a later version's writer has
            // already removed this one's place in the log.
            let (_, found) = self.open(wanted)?;
            tracing::info!(view = self.view.name(), version = next.version(), is_committed, "commit");
            if found.tag == next.tag {
                return Ok(());
            }
            Err(Error::failed("another writer keeps changing it")
                .with_hint("let one warehouse write there")
                .transient())
        })
    }

    /// Reads the latest version, and deletes what neither that nor a kept one needs.
    fn open(&mut self, wanted: &LakeSchema) -> Result<(Head, State)> {
        let head = self.log.head(wanted)?;
        let Some(tag) = head.tag else {
            let schema = head.blank.clone();
            return Ok((head, State { schema, ..State::default() }));
        };
        let (log, storage) = (&*self.log, self.log.storage());
        let file = storage.read(&state_path(log, tag));
        let lost = |error: Error| match error.is_transient() {
            true => error.with_hint("delete the table's folder to have it written anew"),
            false => error,
        };
        let state = State::decode(file.map_err(lost)?)?;
        if state.warehouse == self.warehouse {
            let used = state.tags();
            // SeaweedFS's catalog may accept two commits of one version, and keep the later. So a rival's files stay
            // until the next version, unless this one erases.
            let settled = head.version - u64::from(!state.kept.is_empty());
            let is_spent =
                |path: &&str| Tag::within(path).is_some_and(|tag| tag.version() <= settled && !used.contains(&tag));
            let mut spent = log.maintain(&state, &head)?;
            spent.extend(head.listing.iter().map(String::as_str).filter(is_spent));
            storage.delete(&spent)?;
        }
        Ok((head, state))
    }

    /// `None` if the table is as it should be.
    fn plan(&self, head: &Head, before: &State, schema: &LakeSchema) -> Result<Option<Refresh>> {
        let Self { view, rules, .. } = *self;
        if before.version() == 0 {
            return Ok(Some(Refresh::All));
        }
        let is_own = before.warehouse == self.warehouse;
        let place = self.log.storage().address();
        let changed = rules.delivery.changes(view, is_own.then_some(&before.position), place)?;
        if !is_own || !schema.extends(&before.schema) || !self.is_intact(head, before) {
            return Ok(Some(Refresh::All));
        }
        let is_known = matches!(changed, Changed::Rows(_));
        let (ids, spares_final) = match changed {
            Changed::Rows(ids) if !rules.delivery.compares => (ids, true),
            _ => (Index(&*self.log).differing(before, view, schema)?, false),
        };
        let is_same = before.schema == *schema && before.has_marks == rules.marks && before.withheld == view.withheld();
        Ok((!ids.is_empty() || !is_known || !is_same).then_some(Refresh::Rows { ids, spares_final }))
    }

    /// Whether the table is where it was written, and has all its files.
    fn is_intact(&self, head: &Head, state: &State) -> bool {
        let (log, listed): (_, HashSet<_>) = (&*self.log, head.listing.iter().collect());
        let has = |file: &DataFile| {
            let marks = file.marks.map(|marks| log.marks_path(marks.tag));
            Index(log).paths(file.tag).into_iter().chain([file.path()]).chain(marks).all(|path| listed.contains(&path))
        };
        state.location == log.storage().url() && state.files.iter().all(has)
    }

    /// Writes all the files of the next version.
    fn write(&self, tag: Tag, before: &State, schema: LakeSchema, refresh: Refresh) -> Result<State> {
        let Self { view, rules, .. } = *self;
        let (log, mut pending) = (&*self.log, Pending::new());
        // No file may then keep a row that has left the view, and no earlier version may be read.
        let erases = before.withheld != view.withheld() || (before.has_marks && !rules.marks);
        let (mut files, ids) = match refresh {
            Refresh::All => (vec![], None),
            Refresh::Rows { ids, spares_final } => {
                let (files, ids) = self.remove(tag, before, ids, spares_final, rules.marks && !erases, &mut pending)?;
                (files, Some(ids))
            }
        };
        if ids.as_ref().is_none_or(|ids| !ids.is_empty()) {
            let mut writer = DataWriter::new(log, &schema, tag.version());
            view.read(&schema.types(), ids.as_deref(), &mut |rows| writer.write(rows))?;
            files.extend(writer.finish(&mut pending)?);
        }
        let mut next = State {
            format: FORMAT,
            tag,
            committed_at: time::now().max(before.committed_at),
            table: if before.version() == 0 { tag } else { before.table },
            warehouse: self.warehouse.into(),
            location: log.storage().url(),
            position: view.position().into(),
            withheld: view.withheld().into(),
            schema,
            has_marks: rules.marks,
            files,
            kept: vec![],
        };
        if !erases && (&before.warehouse, &before.location) == (&next.warehouse, &next.location) {
            next.keep_versions(before, rules.keep);
        }
        pending.extend(log.prepare(before, &next)?);
        pending.push((state_path(log, tag), next.encode()?));
        log.storage().write_all(pending).map(|()| next)
    }

    /// Takes the rows with these ids out of the table, and compacts it. Returns the files that stay, and the ids of the
    /// rows that are to be written. Unless it `may_mark`, no file stays that has a deleted row.
    fn remove(
        &self,
        commit: Tag,
        before: &State,
        mut ids: Vec<i64>,
        spares_final: bool,
        may_mark: bool,
        pending: &mut Pending,
    ) -> Result<(Vec<DataFile>, Vec<i64>)> {
        let (log, index) = (&*self.log, Index(&*self.log));
        let deleted: Vec<_> = before
            .files
            .iter()
            .map(|file| if spares_final && file.is_final { Ok(None) } else { index.deleted_with(file, &ids) })
            .try_collect()?;
        let live = before.files.iter().zip(&deleted).map(|(file, deleted)| {
            deleted.as_ref().map_or_else(|| file.live_rows(), |deleted| file.rows - deleted.len())
        });
        let leaving = compaction::choose(&before.files, &live.collect_vec(), ids.len() as u64, may_mark);
        let mut staying = Vec::new();
        for ((file, deleted), leaves) in before.files.iter().zip(deleted).zip(leaving) {
            match deleted {
                _ if leaves => ids.extend(index.live_ids(file)?),
                None => staying.push(file.clone()),
                Some(rows) => {
                    let (tag, bytes) = (Tag::new(commit.version()), log.encode_marks(file, &rows)?);
                    let marks = Some(Marks { tag, rows: rows.len(), bytes: bytes.len() as u64 });
                    pending.push((log.marks_path(tag), bytes));
                    staying.push(DataFile { marks, ..file.clone() });
                }
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok((staying, ids))
    }
}

fn state_path(log: &dyn TableLog, tag: Tag) -> String {
    format!("{}/{tag}{STATE_ENDING}", log.private_folder())
}
