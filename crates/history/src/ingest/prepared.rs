//! An input as the comparator is to see it: with hashes in place of the values under `hash`, and with a shard's name in
//! a first column. No later step meets a hashed column's values, so none can quote or store one.

use std::sync::Arc;

use annals_core::config::{HashKey, Plan};
use annals_core::error::Result;
use annals_core::input::links::Links;
use annals_core::input::{Batch, Description, Ending, Input, KeyOfRow, Missed, Part, Parts, SourceColumn};
use annals_core::value::{ColumnType, Conversion, Normalization, ValueFormat, to_text};
use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::BooleanBuffer;
use chrono_tz::Tz;
use itertools::Itertools;

use crate::table::Table;
use crate::table::transform::hashes;

pub(super) struct Prepared<'a> {
    input: &'a mut dyn Input,
    description: Description,
    links: Option<Links>,
    steps: Arc<Steps>,
}

/// What is done to each batch.
struct Steps {
    shard: Option<String>,
    /// By position in the input.
    hashed: Vec<Option<Hashed>>,
    has_hashed_key: bool,
}

struct Hashed {
    key: HashKey,
    source: SourceColumn,
    normalization: Normalization,
    /// The type as which a value is read if it can be, and how it is written.
    read_as: Option<ColumnType>,
    value_format: ValueFormat,
    zone: Tz,
}

impl<'a> Prepared<'a> {
    pub(super) fn is_needed(plan: &Plan) -> bool {
        plan.shard.is_some() || !plan.settings.hash.is_empty()
    }

    /// It also changes `plan` to go with the result. A snapshot of a shard is a partial one, whose scope is that shard.
    pub(super) fn new(input: &'a mut dyn Input, plan: &mut Plan, table: &Table, is_snapshot: bool) -> Self {
        let (mut description, mut links) = (input.description().clone(), input.links().cloned());
        let hashed =
            description.columns.iter().map(|source| Hashed::of(source, plan, table, &description)).collect_vec();
        let mut has_hashed_key = false;
        for (column, _) in description.columns.iter_mut().zip(&hashed).filter(|(_, hashed)| hashed.is_some()) {
            (column.column_type, column.untyped) = (ColumnType::Text, false);
            has_hashed_key |= plan.is_key(&column.name) || description.primary_key.contains(&column.name);
            plan.json_texts.retain(|name| *name != column.name);
            let stored = plan.stored_name(&column.name).to_owned();
            plan.pin(&stored, ColumnType::Text);
        }
        if let Some(shard) = plan.shard.clone() {
            description
                .columns
                .insert(0, SourceColumn { name: shard.column.clone(), column_type: ColumnType::Text, untyped: false });
            let shifted =
                |layout: &Vec<usize>| [0].into_iter().chain(layout.iter().map(|position| position + 1)).collect();
            description.layouts = description.layouts.iter().map(shifted).collect();
            links.iter_mut().flat_map(|links| &mut links.unchanged_columns).for_each(|position| *position += 1);
            for key in [&mut plan.settings.key, &mut description.primary_key].into_iter().filter(|key| !key.is_empty())
            {
                key.insert(shard.key_position.min(key.len()), shard.column.clone());
            }
            plan.settings.scope.extend(is_snapshot.then_some(shard.column));
        }
        let shard = plan.shard.as_ref().map(|shard| shard.name.clone());
        Self { input, description, links, steps: Arc::new(Steps { shard, hashed, has_hashed_key }) }
    }
}

impl Hashed {
    fn of(source: &SourceColumn, plan: &Plan, table: &Table, input: &Description) -> Option<Self> {
        let name = plan.stored_name(&source.name);
        let stored = [name, &source.name].into_iter().find_map(|name| table.hashing(table.column(name)?));
        Some(Self {
            key: plan.hash_key_of(name)?.clone(),
            source: source.clone(),
            normalization: plan.normalization(name),
            read_as: plan.pinned_type(name).or(stored.and_then(|hashing| hashing.read_as)),
            value_format: ValueFormat {
                decimal: plan.decimal.unwrap_or(input.decimal),
                dates: plan.dates.clone(),
                usual_nulls: input.file.is_some() && plan.settings.null.is_none(),
                ..ValueFormat::default()
            },
            zone: plan.zone,
        })
    }

    fn apply(&self, values: &ArrayRef, lines: &[i64]) -> Result<ArrayRef> {
        let (mut texts, from) = (to_text(values)?, (!self.source.untyped).then_some(self.source.column_type));
        if let Some(to) = self.read_as {
            let conversion = Conversion { from, to, value_format: &self.value_format, zone: self.zone, typed: None };
            let converted = conversion.apply(values, lines)?;
            let canonical = to_text(&converted.array)?;
            let fits = |row: usize| converted.cast_failures.binary_search(&row).is_err();
            let both = canonical.iter().zip(&texts).enumerate();
            texts = both.map(|(row, (canonical, given))| if fits(row) { canonical } else { given }).collect();
        }
        hashes(texts, self.read_as.or(from).unwrap_or(ColumnType::Text), self.normalization, &self.key)
    }
}

impl Steps {
    /// The input's own positions among some of the result's.
    fn own(&self, positions: &[usize]) -> Vec<usize> {
        positions.iter().filter_map(|position| position.checked_sub(self.shard.iter().len())).collect()
    }

    fn on_parts<'a>(self: &Arc<Self>, parts: Parts<'a>, wanted: &[usize]) -> Parts<'a> {
        let (steps, wanted) = (self.clone(), Arc::<[usize]>::from(wanted));
        Box::new(parts.map_ok(move |part| {
            let (steps, wanted) = (steps.clone(), wanted.clone());
            Box::new(part.map(move |batch| steps.on_batch(batch?, &wanted))) as Part
        }))
    }

    fn on_batch(&self, mut batch: Batch, wanted: &[usize]) -> Result<Batch> {
        for (values, position) in batch.columns.iter_mut().zip(self.own(wanted)) {
            if let Some(hashed) = &self.hashed[position] {
                *values = hashed.apply(values, &batch.lines)?;
            }
        }
        for row in &mut batch.malformed {
            row.fields.splice(..0, self.shard.clone().map(Some));
            if self.has_hashed_key && row.key == KeyOfRow::InFields {
                row.key = KeyOfRow::Unreadable;
            }
        }
        if let (Some(shard), Some(0)) = (&self.shard, wanted.first()) {
            let rows = batch.lines.len();
            batch.columns.insert(0, Arc::new(StringArray::from_iter_values(std::iter::repeat_n(shard, rows))));
            batch.typed.splice(..0, (!batch.typed.is_empty()).then(|| BooleanBuffer::new_unset(rows)));
        }
        Ok(batch)
    }
}

impl Input for Prepared<'_> {
    fn description(&self) -> &Description {
        &self.description
    }

    fn read(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.steps.on_parts(self.input.read(&self.steps.own(wanted))?, wanted))
    }

    fn skim(&mut self, wanted: &[usize]) -> Result<Parts<'_>> {
        Ok(self.steps.on_parts(self.input.skim(&self.steps.own(wanted))?, wanted))
    }

    fn scan_keys(&mut self, wanted: &[usize]) -> Result<Option<Parts<'_>>> {
        Ok(self.input.scan_keys(&self.steps.own(wanted))?.map(|parts| self.steps.on_parts(parts, wanted)))
    }

    fn also_read(&mut self, missed: Missed) {
        self.input.also_read(match missed {
            // A source cannot be asked for a hash.
            Missed::Keys { columns, mut keys } if !self.steps.has_hashed_key => {
                if let (Some(_), Some(part)) = (&self.steps.shard, columns.iter().position(|position| *position == 0)) {
                    keys.iter_mut().for_each(|key| _ = key.remove(part));
                }
                Missed::Keys { columns: self.steps.own(&columns), keys }
            }
            _ => Missed::Everything,
        });
    }

    fn declared_key(&mut self) -> Result<Vec<String>> {
        self.input.declared_key()
    }

    fn ending(&self) -> Option<Ending> {
        self.input.ending()
    }

    fn links(&self) -> Option<&Links> {
        self.links.as_ref()
    }
}
