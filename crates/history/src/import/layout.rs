//! Which columns of another tool's type-2 table are its own.

use annals_core::config::same_name;
use annals_core::error::{Error, Result};
use clap::ValueEnum;
use itertools::Itertools;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Tool {
    /// A snapshot, with dbt_valid_from and dbt_valid_to
    Dbt,
    /// An scd2 table, with _dlt_valid_from and _dlt_valid_to
    Dlt,
    /// An SCD_TYPE_2 model, with valid_from and valid_to
    Sqlmesh,
}

pub struct ImportLayout {
    pub(super) valid_from: String,
    pub(super) valid_to: String,
    /// Where this is true, a row stands for a time in which its key was gone.
    pub(super) deleted: &'static str,
    /// The other columns that are not the source's.
    pub(super) own: &'static [&'static str],
}

impl ImportLayout {
    /// The two names come before the tool's.
    pub fn new(tool: Option<Tool>, valid_from: Option<String>, valid_to: Option<String>) -> Result<Self> {
        let (prefix, deleted, own): (_, _, &[_]) = match tool {
            Some(Tool::Dbt) => ("dbt_", "dbt_is_deleted", &["dbt_scd_id", "dbt_updated_at"]),
            Some(Tool::Dlt) => ("_dlt_", "", &["_dlt_id", "_dlt_load_id"]),
            Some(Tool::Sqlmesh) => ("", "", &[]),
            None if valid_from.is_some() && valid_to.is_some() => ("", "", &["is_current", "version_id"]),
            None => {
                return Err(Error::usage("nothing says which columns date the versions")
                    .with_hint("give --layout dbt, dlt or sqlmesh, or both --valid-from and --valid-to"));
            }
        };
        Ok(Self {
            valid_from: valid_from.unwrap_or_else(|| format!("{prefix}valid_from")),
            valid_to: valid_to.unwrap_or_else(|| format!("{prefix}valid_to")),
            deleted,
            own,
        })
    }

    pub(super) fn owns(&self, column: &str) -> bool {
        [&self.valid_from, &self.valid_to, self.deleted].iter().chain(self.own).any(|own| same_name(own, column))
    }
}

/// The one of `names` that is `name` or, failing that, is it in another style: dlt stores `CustomerId` as `customer_id`.
pub fn matching_name<'a>(name: &str, names: impl IntoIterator<Item = &'a String> + Clone) -> Option<&'a String> {
    let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let restyled = || names.clone().into_iter().filter(|other| letters(other) == letters(name)).exactly_one().ok();
    names.clone().into_iter().find(|other| same_name(other, name)).or_else(restyled)
}
