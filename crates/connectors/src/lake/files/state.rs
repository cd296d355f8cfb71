//! All that annals needs to know of one version of a lake table. Each commit names such a file, so no log is replayed.

use std::collections::HashSet;
use std::sync::Arc;

use annals_core::error::{Error, OrFail, Result};
use annals_core::value::time::Time;
use arrow::array::{AsArray, StringArray};
use bytes::Bytes;
use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::columns::LakeSchema;
use super::numbers;
use super::statistics::ColumnStatistics;
use crate::storage::tag::Tag;

pub(crate) const FORMAT: u64 = 1;
/// A table under `--follow` has a new version every few seconds.
const MOST_KEPT: usize = 100;

/// The default is the state of a table that has no version yet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) format: u64,
    /// Of this file, and of the commit's other metadata. It has the version's number, which counts from 1.
    pub(crate) tag: Tag,
    pub(crate) committed_at: Time,
    /// That of the table's first version, which is the table's own id.
    pub(crate) table: Tag,
    /// The id of the warehouse that it follows.
    pub(crate) warehouse: String,
    /// The table's URL, which Iceberg's files have in them.
    pub(crate) location: String,
    /// How far the view had come.
    pub(crate) position: String,
    pub(crate) withheld: String,
    pub(crate) schema: LakeSchema,
    /// Its files may have rows that are marked as deleted.
    pub(crate) has_marks: bool,
    pub(crate) files: Vec<DataFile>,
    /// The earlier versions that can still be read, oldest first.
    pub(crate) kept: Vec<KeptVersion>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DataFile {
    /// Of the file and its index.
    pub(crate) tag: Tag,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
    /// The least and the greatest id of its rows.
    pub(crate) ids: [i64; 2],
    /// Only a rewrite of the past can change its rows.
    pub(crate) is_final: bool,
    pub(crate) statistics: Vec<ColumnStatistics>,
    pub(crate) marks: Option<Marks>,
}

/// The file that says which of a data file's rows are deleted.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) tag: Tag,
    pub(crate) rows: u64,
    pub(crate) bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeptVersion {
    pub(crate) version: u64,
    replaced_at: Time,
    /// Of the files that it was the last to use.
    tags: Vec<Tag>,
}

impl DataFile {
    pub(crate) fn path(&self) -> String {
        format!("data/{}.parquet", self.tag)
    }

    pub(crate) fn live_rows(&self) -> u64 {
        self.rows - self.marks.map_or(0, |marks| marks.rows)
    }
}

impl State {
    pub(crate) fn version(&self) -> u64 {
        self.tag.version()
    }

    /// The first that can still be read.
    pub(crate) fn oldest_version(&self) -> u64 {
        self.kept.first().map_or(self.version(), |kept| kept.version)
    }

    /// Of the files that this version uses.
    fn own_tags(&self) -> impl Iterator<Item = Tag> {
        self.files
            .iter()
            .flat_map(|file| [Some(file.tag), file.marks.map(|marks| marks.tag)])
            .flatten()
            .chain([self.tag])
    }

    /// Of the files that any version uses which can still be read.
    pub(crate) fn tags(&self) -> HashSet<Tag> {
        self.own_tags().chain(self.kept.iter().flat_map(|kept| kept.tags.iter().copied())).collect()
    }

    /// Keeps `before` for the readers that are at work, and earlier versions until they were replaced `keep` ago.
    pub(crate) fn keep_versions(&mut self, before: &Self, keep: TimeDelta) {
        let own: HashSet<_> = self.own_tags().collect();
        let recent = before.kept.iter().skip((before.kept.len() + 1).saturating_sub(MOST_KEPT));
        self.kept = recent.skip_while(|kept| kept.replaced_at + keep < self.committed_at).cloned().collect();
        let tags = before.own_tags().filter(|tag| !own.contains(tag)).collect();
        self.kept.push(KeptVersion { version: before.version(), replaced_at: self.committed_at, tags });
    }

    /// It is JSON within Parquet, since a bucket that a catalog manages may take no other kind of file.
    pub(crate) fn encode(&self) -> Result<Vec<u8>> {
        let text = serde_json::to_string(self).or_fail("cannot write the table's state")?;
        numbers::encode_column(Arc::new(StringArray::from(vec![text])))
    }

    pub(crate) fn decode(file: Bytes) -> Result<Self> {
        let pieces = numbers::decode_column(file).unwrap_or_default();
        let text = pieces.first().and_then(|piece| piece.as_string_opt::<i32>()?.iter().next()?);
        let state = text.and_then(|text| serde_json::from_str::<Self>(text).ok());
        state.filter(|state| state.format <= FORMAT).ok_or_else(|| {
            Error::failed("its state is damaged, or was written by a newer annals")
                .with_hint("upgrade annals, or delete the table's folder to have it written anew")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_kept_for_so_long_after_it_was_replaced_and_the_last_one_always() {
        let after = |hours: &[i64]| {
            let commit = |before: State, hour: &i64| {
                let committed_at = Time::default() + TimeDelta::hours(*hour);
                let mut next = State { tag: Tag::new(before.version() + 1), committed_at, ..State::default() };
                next.keep_versions(&before, TimeDelta::hours(10));
                next
            };
            let last = hours.iter().fold(State { tag: Tag::new(1), ..State::default() }, commit);
            (last.oldest_version(), last.tags().len())
        };
        assert_eq!(after(&[1, 5, 11]), (1, 4));
        assert_eq!(after(&[1, 5, 12]), (2, 3));
        assert_eq!(after(&[1, 5, 500]), (3, 2));
        assert_eq!(after(&[1; 150]), (51, 101));
    }
}
