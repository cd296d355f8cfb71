//! What the sinks share that keep copies of views: whose a copy is, and finding the rows in which it differs.

use annals_core::error::{Error, Result};
use annals_core::sink::{Changed, View};

/// How far a delivery goes.
#[derive(Clone, Copy, Default)]
pub struct Delivery {
    /// It compares every row, though the warehouse can tell which have changed.
    pub compares: bool,
    /// It takes over a table that another warehouse, or another copy of this one, has written last.
    pub replaces: bool,
}

impl Delivery {
    /// What has become of a view since its copy at `place` was written. `position` is `None` if another warehouse wrote
    /// that. Such a copy is refused, as one that has diverged is, unless this delivery replaces it.
    pub(crate) fn changes(self, view: &dyn View, position: Option<&String>, place: &str) -> Result<Changed> {
        let changed = position.map_or(Ok(Changed::Diverged), |position| view.changes_since(position))?;
        if matches!(changed, Changed::Diverged) && !self.replaces {
            let writer = match position {
                Some(_) => "a copy of this warehouse that has runs which this one lacks",
                None => "another warehouse",
            };
            return Err(Error::usage(format!("{place} was last written by {writer}")).with_hint(
                "write to another place. If this warehouse is the right one, run `annals publish --replace`",
            ));
        }
        Ok(changed)
    }
}

/// Compares a copy's rows with a view's, by a digest of each. Rows that share an id may come in any order.
pub(crate) struct Comparison {
    /// Each of the copy's ids, rising, with the sum of its rows' digests there, less that in the view.
    sums: Vec<(i64, u64)>,
    missing: Vec<i64>,
}

impl Comparison {
    /// `rows` has the id and the digest of each of the copy's.
    pub(crate) fn of_copy(mut rows: Vec<(i64, u64)>) -> Self {
        rows.sort_unstable();
        rows.dedup_by(|(id, digest), (kept, sum)| {
            if id == kept {
                *sum = sum.wrapping_add(*digest);
            }
            id == kept
        });
        Self { sums: rows, missing: Vec::new() }
    }

    /// Takes one of the view's rows.
    pub(crate) fn meet(&mut self, id: i64, digest: u64) {
        match self.sums.binary_search_by_key(&id, |(id, _)| *id) {
            Ok(at) => self.sums[at].1 = self.sums[at].1.wrapping_sub(digest),
            Err(_) => self.missing.push(id),
        }
    }

    /// The ids, rising, whose rows in the copy are not those in the view.
    pub(crate) fn differing(self) -> Vec<i64> {
        let mut ids = self.missing;
        ids.extend(self.sums.into_iter().filter(|(_, sum)| *sum != 0).map(|(id, _)| id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
