//! Which files to write anew, so that scans stay quick and a night's cost still follows its changes.

use itertools::Itertools;

use super::writer::{FILE_BYTES, FILE_ROWS};
use crate::lake::files::state::DataFile;

/// A file is due once this many of every hundred of its rows are marked as deleted.
const DUE_PERCENT: u64 = 15;
/// Beyond the first file that is due, a commit rewrites at most so many rows for each that has changed. Files that were
/// written together come due together, and this spreads them over several nights.
const ROWS_A_CHANGE: u64 = 8;
/// So many small files of like size become one. A row is thus rewritten a few times at most.
const MERGED_AT: u64 = 8;

/// For each file, whether it leaves the table. `live` has how many rows each has left, after `changed` ids were taken out.
pub(super) fn choose(files: &[DataFile], live: &[u64], changed: u64, may_mark: bool) -> Vec<bool> {
    let deleted_percent = |at: usize| (files[at].rows - live[at]) * 100 / files[at].rows;
    let must_leave = |at: usize| deleted_percent(at) >= 50 || (!may_mark && live[at] < files[at].rows);
    let mut leaving = (0..files.len()).map(must_leave).collect_vec();

    let due = (0..files.len()).filter(|at| !leaving[*at] && deleted_percent(*at) >= DUE_PERCENT);
    let mut rewritten = 0;
    for at in due.sorted_by_key(|at| 100 - deleted_percent(*at)) {
        leaving[at] = rewritten == 0 || rewritten + live[at] <= changed * ROWS_A_CHANGE;
        rewritten += live[at];
    }

    let is_small = |at: &usize| !leaving[*at] && files[*at].rows < FILE_ROWS / 2 && files[*at].bytes < FILE_BYTES / 2;
    let tiers =
        (0..files.len()).filter(is_small).into_group_map_by(|at| (files[*at].is_final, live[*at].ilog(MERGED_AT)));
    tiers.into_values().filter(|tier| tier.len() as u64 >= MERGED_AT).flatten().for_each(|at| leaving[at] = true);
    leaving
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::tag::Tag;

    /// Each file as its rows and those that are left.
    fn leaving(files: &[(u64, u64)], changed: u64, may_mark: bool) -> Vec<usize> {
        let file = |(rows, _): &(u64, u64)| DataFile {
            tag: Tag::new(1),
            rows: *rows,
            bytes: *rows,
            ids: [0; 2],
            is_final: false,
            statistics: vec![],
            marks: None,
        };
        let live = files.iter().map(|(_, live)| *live).collect_vec();
        choose(&files.iter().map(file).collect_vec(), &live, changed, may_mark).into_iter().positions(|it| it).collect()
    }

    #[test]
    fn the_most_marked_file_goes_first_and_others_as_the_change_allows() {
        let files = [(1000, 840), (1000, 990), (1000, 800), (1000, 0), (1000, 1000)];
        assert_eq!(leaving(&files, 10, true), [2, 3]);
        assert_eq!(leaving(&files, 300, true), [0, 2, 3]);
        assert_eq!(leaving(&files, 1, false), [0, 1, 2, 3]);
    }

    #[test]
    fn small_files_are_merged_only_with_their_like() {
        let mut files = [vec![(100, 100); 7], vec![(5000, 5000), (FILE_ROWS, FILE_ROWS)]].concat();
        assert!(leaving(&files, 1, true).is_empty());
        files.push((70, 70));
        assert_eq!(leaving(&files, 1, true), [0, 1, 2, 3, 4, 5, 6, 9]);
    }
}
