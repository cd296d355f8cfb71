//! The guard against an ignored or a hashed column that the source has renamed, whose values would be stored under the new name.

use annals_core::config::{Plan, same_name};
use annals_core::error::{Error, Result};
use annals_core::input::Description;
use itertools::Itertools;

use crate::table::Table;

/// Refuses rows that lack an ignored column and have one that nothing accounts for. Otherwise, if they are the
/// `newest`, notes which ignored columns the source has dropped.
pub(super) fn refuse_renamed(table: &mut Table, plan: &Plan, input: &Description, is_newest: bool) -> Result<()> {
    let (ignore, hash) = (&plan.settings.ignore, &plan.settings.hash);
    let means = |given: &str, source: &str| plan.means(given, plan.stored_name(source));
    let is_known = |given: &&String| {
        table.source_columns.iter().any(|source| means(given, source))
            && !table.left_out.dropped_by_source.iter().any(|dropped| same_name(dropped, given))
    };
    let is_accounted_for = |source: &str| {
        let is_row_number = input.file.iter().flat_map(|file| &file.row_numbers).any(|name| name == source);
        table.column(plan.stored_name(source)).is_some()
            || plan.ignores(source)
            || plan.expects(source)
            || is_row_number
    };
    let whole = [(0..input.columns.len()).collect_vec()];
    let mut absent = None;
    for layout in if input.layouts.is_empty() { &whole[..] } else { &input.layouts }.iter().dedup() {
        let names = layout.iter().map(|position| &input.columns[*position].name).collect_vec();
        let lacking =
            ignore.iter().chain(hash).filter(|given| !names.iter().any(|name| means(given, name))).collect_vec();
        if let Some(ignored) = lacking.iter().copied().find(is_known)
            && let Some(new) = names.iter().find(|name| !is_accounted_for(name))
        {
            let (kind, setting) = if hash.contains(ignored) { ("hashed", "hash") } else { ("ignored", "ignore") };
            return Err(Error::refused(format!(
                "{} lacks the {kind} column {ignored} and adds {new}, which may be that column under a new name",
                input.label
            ))
            .with_hint(format!(
                "if it is, add it to {setting} (--{setting}). If it is to be stored as it is, say so for one run with \
                 rename = {{ {new:?} = {new:?} }} (--rename {new}={new})"
            )));
        }
        // A delete may give only the key.
        if names.len() > table.key().len() {
            absent = Some(lacking);
        }
    }
    if let Some(absent) = absent
        && is_newest
    {
        table.left_out.dropped_by_source = absent.into_iter().cloned().collect();
    }
    Ok(())
}
