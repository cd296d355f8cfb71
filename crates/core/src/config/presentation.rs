//! The settings that change only how the views show a history: `first_version`, `open_end`, `column_names` and `current`.

use itertools::Itertools;

use super::choices::{Capture, FirstVersion};
use super::settings::Settings;
use crate::error::{Error, Result, did_you_mean};
use crate::value::time::{self, Time};

/// A copy of `valid_from`, as dbt's snapshots have. The views have it only if `column_names` names it.
const UPDATED_AT: &str = "updated_at";
const ADDED_COLUMNS: [&str; 10] = [
    "valid_from",
    "valid_to",
    "is_current",
    "version_id",
    UPDATED_AT,
    "changed_at",
    "change",
    "attribute",
    "old_value",
    "new_value",
];

impl Settings {
    /// The name that the views give an added column. It is empty if they leave that out.
    pub fn column_name<'a>(&'a self, added: &'a str) -> &'a str {
        self.column_names.get(added).map_or(if added == UPDATED_AT { "" } else { added }, |name| name.trim())
    }

    /// What `valid_to` has while a version is open, if that is not NULL.
    pub fn open_end_time(&self) -> Option<Time> {
        time::parse(self.open_end.as_deref()?).ok()
    }

    /// Whether `created` only tells when a first version starts, and dates no row.
    pub fn only_presents_created(&self) -> bool {
        self.first_version == Some(FirstVersion::Created) && self.capture.unwrap_or_default() == Capture::Snapshot
    }

    /// These settings, with those of `other` that change only the views, and the ones that those go by.
    pub fn presented_as(self, other: &Self) -> Self {
        let is_by_creation = other.first_version == Some(FirstVersion::Created);
        Self {
            first_version: other.first_version,
            created: if is_by_creation { other.created.clone() } else { None },
            timezone: if is_by_creation { other.timezone.clone() } else { self.timezone },
            open_end: other.open_end.clone().filter(|end| !end.trim().is_empty()),
            column_names: other.column_names.clone(),
            current: other.current.iter().filter(|name| !name.is_empty()).cloned().collect(),
            ..self
        }
    }

    pub fn is_presented_as(&self, other: &Self) -> bool {
        Self::default().presented_as(self) == Self::default().presented_as(other)
    }

    pub(super) fn check_presentation(&self) -> Result<()> {
        if self.first_version == Some(FirstVersion::Created) && self.created.is_none() {
            return Err(Error::usage("first_version is \"created\", and no column is named for that")
                .with_hint("set created = \"<column>\" (--created)"));
        }
        if let Some(end) = self.open_end.as_deref().filter(|end| !end.trim().is_empty())
            && self.open_end_time().is_none_or(|end| end <= time::now() || !time::is_storable(end.timestamp_micros()))
        {
            return Err(Error::usage(format!("open_end = {end:?} is not a time in the future"))
                .with_hint("write it as \"9999-12-31\""));
        }
        for (added, name) in self.column_names.iter().map(|(added, name)| (added.as_str(), name.trim())) {
            if !ADDED_COLUMNS.contains(&added) {
                return Err(Error::usage(format!("column_names has {added:?}, which is no column that annals adds"))
                    .with_hint(format!(
                        "{}Those are: {}. A column of the source gets another name under rename",
                        did_you_mean(added, ADDED_COLUMNS.into_iter()),
                        ADDED_COLUMNS.join(", ")
                    )));
            }
            let is_needed = !["is_current", UPDATED_AT].contains(&added);
            if (name.is_empty() && is_needed) || name.contains('\0') || name.to_lowercase().starts_with("_annals") {
                return Err(Error::usage(format!("{name:?} cannot be the name of {added}"))
                    .with_hint("give one that does not start with _annals. Only is_current can be left out"));
            }
        }
        let names = ADDED_COLUMNS.map(|added| self.column_name(added).to_lowercase());
        match names.iter().filter(|name| !name.is_empty()).duplicates().next() {
            Some(name) => {
                Err(Error::usage(format!("column_names gives two columns the name {name}"))
                    .with_hint("give each its own"))
            }
            None => Ok(()),
        }
    }
}
