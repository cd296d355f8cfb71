//! A file of keys, for `forget --keys-from`.

use std::path::Path;
use std::sync::Arc;

use annals_connectors::files::Files;
use annals_connectors::files::inputs::FileInput;
use annals_core::config::{Format, HashKey, Plan, Settings};
use annals_core::error::{ErrorKind, Result};
use annals_core::file::{self, Plain};
use annals_core::time;
use annals_core::value::{ColumnType, to_text};
use annals_history::erased_keys::live_keys;
use annals_history::table::{Column, Table};
use arrow::array::{ArrayRef, StringArray};
use itertools::Itertools;

use crate::project::Annals;

impl Annals {
    /// Batches of each part's text, as it is stored.
    pub(crate) fn read_list(&self, path: &Path, table: &Table) -> Result<Vec<Vec<ArrayRef>>> {
        let (listed, key) = (read_as_typed(path, table, &self.plan_of(table)?)?, table.key());
        let stored = |(texts, column): (ArrayRef, &&Column)| {
            if !table.transforms.contains_key(&column.id) {
                return Ok(texts);
            }
            let hash_key = HashKey::of(self.config.hash_key.as_deref());
            let each =
                |text: Option<&str>| text.map(|text| table.as_stored(column, text, || hash_key.clone())).transpose();
            Ok(Arc::new(to_text(&texts)?.iter().map(each).collect::<Result<StringArray>>()?) as ArrayRef)
        };
        listed.into_iter().map(|batch| batch.into_iter().zip(&key).map(stored).collect()).collect()
    }
}

/// Reads the file as `load` would, with or without a header. Its other columns are passed over.
fn read_as_typed(path: &Path, table: &Table, plan: &Plan) -> Result<Vec<Vec<ArrayRef>>> {
    let Settings { rename, timezone, date_format, decimal, .. } = plan.settings.clone();
    let (key, format) = (table.settings.key.clone(), file::format_of(&Plain::at(path)).is_err().then_some(Format::Csv));
    let mut settings = Settings { key, format, timezone, date_format, decimal, ..Settings::default() };
    let files = Files::named(crate::diff::TABLE, &settings, &[path], Some(time::from_micros(0)), Path::new(""))?;
    let inputs: Vec<_> = files.inputs.iter().map(FileInput::fetched).try_collect()?;
    let Some(input) = inputs.iter().find(|input| input.parts.iter().any(|part| part.file.size() != Some(0))) else {
        return Ok(vec![]);
    };
    let by_source_names = Plan::new(crate::diff::TABLE, Settings { rename, ..settings.clone() })?;
    let header = annals_history::files::open(&input.label, &input.parts, format, &by_source_names)
        .map(|rows| rows.description().columns.clone());
    let names = header.into_iter().flatten().map(|column| column.name).collect_vec();
    let find = |part: &String| {
        names.iter().find(|name| by_source_names.means(part, by_source_names.stored_name(name))).cloned()
    };
    match settings.key.iter().map(find).collect::<Option<Vec<_>>>() {
        Some(key) => {
            (settings.ignore, settings.key) =
                (names.iter().filter(|name| !key.contains(name)).unique().cloned().collect(), key)
        }
        None => settings.header.clone_from(&settings.key),
    }
    for (name, column) in settings.key.iter().zip(table.key()) {
        let is_text = matches!(column.column_type, ColumnType::Blob | ColumnType::Unknown);
        settings.types.insert(name.clone(), if is_text { ColumnType::Text } else { column.column_type }.to_string());
    }
    let (listed, _) = crate::diff::load(&[files], &settings).map_err(|error| {
        let names = table.settings.key.join(",");
        error.with_kind(ErrorKind::Usage).with_hint(format!(
            "list one key a line, in UTF-8 and as `annals show` writes it, or give the file the header {names}"
        ))
    })?;
    live_keys(&listed, &Table::named(&listed, crate::diff::TABLE)?)
}
