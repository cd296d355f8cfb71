//! Each data file's index: the id and the digest of each of its rows, in their order. They are two files, since an
//! ordinary night needs only the ids, which take next to no room.

use annals_core::error::Result;
use annals_core::sink::View;
use roaring::RoaringBitmap;

use crate::delivery::Comparison;
use crate::lake::files::columns::LakeSchema;
use crate::lake::files::log::TableLog;
use crate::lake::files::numbers::decode_numbers;
use crate::lake::files::state::{DataFile, State};
use crate::storage::tag::Tag;

#[derive(Clone, Copy)]
pub(super) struct Index<'a>(pub(super) &'a dyn TableLog);

impl Index<'_> {
    /// Of the ids and of the digests.
    pub(super) fn paths(self, tag: Tag) -> [String; 2] {
        ["ids", "digests"].map(|kind| format!("{}/{tag}-{kind}.parquet", self.0.private_folder()))
    }

    fn ids(self, file: &DataFile) -> Result<Vec<i64>> {
        decode_numbers(self.0.storage().read(&self.paths(file.tag)[0])?)
    }

    /// The positions of the rows that are marked as deleted.
    fn deleted(self, file: &DataFile) -> Result<RoaringBitmap> {
        let Some(marks) = file.marks else { return Ok(RoaringBitmap::new()) };
        self.0.decode_marks(self.0.storage().read(&self.0.marks_path(marks.tag))?)
    }

    /// The same, with those of the rows that have these rising ids. `None` if that adds none.
    pub(super) fn deleted_with(self, file: &DataFile, ids: &[i64]) -> Result<Option<RoaringBitmap>> {
        let [least, most] = file.ids;
        let ids = &ids[ids.partition_point(|id| *id < least)..ids.partition_point(|id| *id <= most)];
        let found = if ids.is_empty() { RoaringBitmap::new() } else { positions(&self.ids(file)?, ids) };
        if found.is_empty() {
            return Ok(None);
        }
        let deleted = self.deleted(file)?;
        Ok((!found.is_subset(&deleted)).then(|| found | deleted))
    }

    pub(super) fn live_ids(self, file: &DataFile) -> Result<impl Iterator<Item = i64> + use<>> {
        Ok(live(self.ids(file)?, self.deleted(file)?))
    }

    /// The ids, rising, whose rows in the table are not those in the view.
    pub(super) fn differing(self, state: &State, view: &dyn View, schema: &LakeSchema) -> Result<Vec<i64>> {
        // A row that an undo has made no longer final must leave its file, since no night looks for it there.
        let weight = |digest: u64, is_final: bool| digest.wrapping_add(1 + u64::from(is_final));
        let mut sums = Vec::with_capacity(state.files.iter().map(|file| file.live_rows() as usize).sum());
        for file in &state.files {
            let digests = decode_numbers(self.0.storage().read(&self.paths(file.tag)[1])?)?;
            let rows = self
                .ids(file)?
                .into_iter()
                .zip(digests.into_iter().map(|digest| weight(digest.cast_unsigned(), file.is_final)));
            sums.extend(live(rows, self.deleted(file)?));
        }
        let mut comparison = Comparison::of_copy(sums);
        view.read(&schema.types(), None, &mut |rows| {
            for (id, digest) in rows.ids.into_iter().zip(rows.digests) {
                comparison.meet(id, weight(digest, rows.is_final));
            }
            Ok(())
        })?;
        Ok(comparison.differing())
    }
}

fn live<T>(rows: impl IntoIterator<Item = T>, deleted: RoaringBitmap) -> impl Iterator<Item = T> {
    (0..).zip(rows).filter(move |(position, _)| !deleted.contains(*position)).map(|(_, row)| row)
}

/// Of the rows that have one of the rising `wanted` ids. A file's ids mostly rise too, so most of them fall between the
/// same two wanted ones as the row before, and need no search.
fn positions(rows: &[i64], wanted: &[i64]) -> RoaringBitmap {
    let (mut below, mut next) = (i64::MAX, i64::MAX);
    let is_wanted = |(_, id): &(u32, &i64)| {
        if **id <= below || **id > next {
            let at = wanted.partition_point(|other| other < id);
            below = at.checked_sub(1).map_or(i64::MIN, |before| wanted[before]);
            next = wanted.get(at).copied().unwrap_or(i64::MAX);
        }
        **id == next
    };
    (0..).zip(rows).filter(is_wanted).map(|(position, _)| position).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn rows_are_found_in_any_order_and_more_than_once() {
        let found = super::positions(&[1, 2, 3, 9, 5, 5, 2, 4, 7], &[2, 5, 8]);
        assert_eq!(found.iter().collect::<Vec<_>>(), [1, 4, 5, 6]);
    }
}
