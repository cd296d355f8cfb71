//! The section `[defaults]`: settings for every table that does not set them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::choices::Strategy;
use super::settings::Settings;

/// The keys that each table's section has. An empty list is set too, and so turns a default off.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Written {
    pub(super) tables: BTreeMap<String, BTreeMap<String, IgnoredAny>>,
}

/// Those of the defaults that a section leaves open.
pub(super) fn left_open(defaults: &Settings, own: &Settings, written: &BTreeMap<String, IgnoredAny>) -> Settings {
    without(&fitting(defaults, own), |name| written.contains_key(name))
}

/// Those that go with a table's own settings.
pub fn fitting(defaults: &Settings, own: &Settings) -> Settings {
    let strategy = own.strategy.or(defaults.strategy);
    without(defaults, |name| match name {
        "key" | "capture" | "delta" | "time" | "latest_by" | "overwrite" | "punch_through" => own.is_keyless(),
        "keyless" => !own.key.is_empty(),
        "layout" => strategy.is_some_and(|strategy| strategy != Strategy::NewColumn),
        _ => false,
    })
}

fn without(settings: &Settings, is_left_out: impl Fn(&str) -> bool) -> Settings {
    let mut kept = settings.to_json();
    kept.retain(|name, _| !is_left_out(name));
    serde_json::from_value(kept.into()).unwrap_or_default()
}

/// Those that hold for a table which has no section, and so is only loaded from files that `load` names.
pub(crate) fn for_load(defaults: &Settings) -> Settings {
    let Settings { on_bad_row, on_schema_change, max_delete_percent, strategy, .. } = *defaults;
    let deleted = defaults.deleted.clone();
    Settings {
        on_bad_row,
        on_schema_change,
        max_delete_percent,
        strategy,
        deleted,
        sink: None,
        topic: None,
        mode: None,
        ..defaults.remembered()
    }
}
