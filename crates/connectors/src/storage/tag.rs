//! The names of files that are written for a commit, which tell a collector what it may delete.
//!
//! A writer names its files for the version that it is about to commit. Once that version exists, a file of it or an
//! earlier one that is not in use never will be: its writer has lost, or is gone. So collecting needs no clock.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The second group of a tag's digits, which tells it from other tools' UUIDs.
const MARK: u16 = 0xa11a;
const LENGTH: usize = 36;

/// A UUID that starts with a version's number. It is a UUID because Delta wants one in a deletion vector's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Tag(pub(crate) Uuid);

impl Tag {
    pub(crate) fn new(version: u64) -> Self {
        let random = Uuid::new_v4();
        let (_, _, third, rest) = random.as_fields();
        Self(Uuid::from_fields(version as u32, MARK, third, rest))
    }

    /// The first in a file's path.
    pub(crate) fn within(path: &str) -> Option<Self> {
        let starts =
            path.match_indices(&format!("-{MARK:x}-")).filter_map(|(at, _)| at.checked_sub(8)).collect::<Vec<_>>();
        starts.into_iter().find_map(|start| Uuid::try_parse(path.get(start..start + LENGTH)?).ok()).map(Self)
    }

    pub(crate) fn version(self) -> u64 {
        self.0.as_fields().0.into()
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Tag> for String {
    fn from(tag: Tag) -> Self {
        tag.to_string()
    }
}

impl TryFrom<String> for Tag {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::within(&text).ok_or("it is no tag")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_its_tag_back_and_another_tools_gives_none() {
        let tag = Tag::new(365);
        assert_eq!(Tag::within(&format!("é-a11a-/metadata/snap-7-1-{tag}.avro")).map(Tag::version), Some(365));
        assert_eq!(Tag::within("part-00000-3f2504e0-4f89-41d3-9a0c-0305e82c3301-c000.snappy.parquet"), None);
    }
}
