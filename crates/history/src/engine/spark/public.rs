//! What analysts read: a generation's files in the published layout. Only a partition that has changed is written.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use annals_core::error::Result;
use annals_core::published::{CURRENT, entry_name};
use itertools::Itertools;

use super::file_set::{FileSet, written_in};
use super::generation::{Generation, link_all};
use super::job::SparkEngine;
use crate::table::Table;
use crate::views;

/// Returns the queries that it went by.
pub(super) fn write(
    spark: &SparkEngine,
    table: &Table,
    folder: &Path,
    before: Option<&Generation>,
) -> Result<Vec<String>> {
    let views = views::published(table)?;
    let queries = views.iter().map(|view| format!("{}: {}", view.name, view.query)).collect_vec();
    let [open_name, closed_name, _] = table.storage();
    let (open, closed) = (spark.files_of(open_name)?, spark.files_of(closed_name)?);
    let before = before.filter(|before| before.views == queries);
    let is_same = |part: usize, now: &FileSet, month: Option<&String>| {
        let numbers = |relation: &FileSet| -> BTreeSet<u64> {
            relation.files.iter().filter(|file| file.month.as_ref() == month).map(|file| file.number).collect()
        };
        before.is_some_and(|before| numbers(&before.timeline[part]) == numbers(now))
    };
    // Such a column's value comes from its key's newest version, whichever file that is in.
    let punches = table.punches_through();
    let months = closed.files.iter().filter_map(|file| file.month.as_ref()).unique().collect_vec();

    for view in views {
        let within = |generation: &Path, partition: &str| generation.join(entry_name(&view.name)).join(partition);
        let reused = |partition: &str| {
            let files = written_in(&within(&before?.folder, partition)).ok().filter(|files| !files.is_empty())?;
            Some(files.into_iter().map(|(_, path)| path).collect_vec())
        };
        let place = |partition: &str, files: &[PathBuf]| {
            link_all(files.iter().map(PathBuf::as_path).zip(1..), &within(folder, partition))
        };

        let current = match reused(CURRENT).filter(|_| is_same(0, &open, None)) {
            Some(files) => files,
            None => {
                spark.set(closed_name, closed.only(|_| false));
                let (written, _) = spark.write(&view.query, vec![], false)?;
                written_in(&written)?.into_iter().map(|(_, path)| path).collect()
            }
        };
        place(CURRENT, &current)?;

        let mut stale = Vec::new();
        for month in months.iter().filter(|_| view.has_past) {
            match reused(month).filter(|_| !punches && is_same(1, &closed, Some(month))) {
                Some(files) => place(month, &files)?,
                None => stale.push(*month),
            }
        }
        if !stale.is_empty() {
            spark.set(open_name, open.only(|_| punches));
            spark.set(closed_name, closed.only(|file| file.month.as_ref().is_some_and(|month| stale.contains(&month))));
            let (written, _) =
                spark.write(&format!("SELECT * FROM ({}) WHERE NOT is_current", view.query), vec![], true)?;
            for (month, files) in written_in(&written)?.into_iter().into_group_map() {
                place(&month.unwrap_or_default(), &files)?;
            }
            spark.set(open_name, open.clone());
        }
    }
    spark.set(closed_name, closed);
    Ok(queries)
}
