//! Reads the input as often as it takes: until the types are settled, and once for each partition of the index.

use annals_core::error::Result;
use annals_core::input::Input;
use annals_core::source::run::Observing;
use arrow::array::ArrayRef;

use super::binding::Binding;
use super::differ::Differ;
use super::key_scan::KeyScan;
use super::stage::Scan;
use super::typing::Typing;
use super::{Comparison, duplicates};
use crate::index::{Beside, Index, IndexLayout};
use crate::table::Table;
use crate::warehouse::semi_join::MOST_NUMBERS;

#[derive(Default)]
pub(super) struct InputRead {
    /// The last pass. It has read every row that any has, and its counts of keys include theirs.
    pub(super) scan: Scan,
    pub(super) key_scan: KeyScan,
    /// Batches of the quarantined keys that no good row speaks for.
    pub(super) spared: Vec<Vec<ArrayRef>>,
    /// Live keys in the warehouse that the input could have ended.
    pub(super) covered: u64,
    /// Rows that went straight into storage.
    pub(super) stored: u64,
    pub(super) met: Option<Vec<u64>>,
    pub(super) digest: Option<String>,
}

impl Comparison<'_> {
    pub(super) fn read(
        &self,
        table: &mut Table,
        input: &mut dyn Input,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<InputRead> {
        if table.settings.is_keyless() {
            return self.read_keyless(table, input, binding, typing);
        }
        let is_plain = self.observing.has_one_row_a_key();
        let mut done = None;
        if is_plain && self.history.is_empty() {
            done = self.read_into_storage(table, input, binding, typing)?;
        }
        let reading = loop {
            match done {
                Some(reading) => break reading,
                None => done = self.read_partitions(table, input, binding, typing)?,
            }
        };
        self.warehouse.lend_memory(0)?;
        // Any other run consults `incoming` even if it is empty.
        let is_next = Some(self.observing.time()) > table.newest;
        if !(is_plain && is_next && reading.scan.rejected.count == 0 && input.links().is_none()) {
            reading.scan.start_if_first(self.warehouse, table)?;
        }
        Ok(reading)
    }

    pub(super) fn differ<'a>(
        &'a self,
        table: &'a Table,
        binding: &'a Binding,
        typing: &'a Typing,
        index: Option<&'a Index>,
    ) -> Differ<'a> {
        let Self { plan, forgotten, observing, .. } = *self;
        Differ {
            table,
            plan,
            input: typing.input,
            binding,
            typing,
            index,
            forgotten,
            observing,
            is_first_load: false,
            unsettled: false.into(),
        }
    }

    /// A first load has nothing to compare with. Returns `None` if a key occurs twice, which is left to the guards.
    fn read_into_storage(
        &self,
        table: &mut Table,
        input: &mut dyn Input,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<Option<InputRead>> {
        let warehouse = self.warehouse;
        let scan = loop {
            let differ = Differ { is_first_load: true, ..self.differ(table, binding, typing, None) };
            let scan = Scan::store(warehouse, &differ, input, self.run, self.progress)?;
            // What was stored under a type that gives way would only be in the way.
            let must_widen = typing.must_widen(table, binding, &scan.shown);
            if scan.staged > 0 && must_widen {
                crate::storage::create_storage(self.engine, table)?;
            }
            let settle = |table: &mut Table| typing.settle(self.engine, table, binding, &scan.shown);
            if !crate::storage::while_blank(self.engine, table, must_widen, settle)? {
                break scan;
            }
            if !must_widen {
                crate::storage::create_storage(self.engine, table)?;
            }
        };
        self.progress.storing();
        if duplicates::any_stored(warehouse, table)? {
            return crate::storage::create_storage(self.engine, table).map(|()| None);
        }
        table.next_version_id += scan.staged as i64;
        let spared = scan.rejected.keys.clone();
        Ok(Some(InputRead { stored: scan.staged, scan: Scan { staged: 0, ..scan }, spared, ..InputRead::default() }))
    }

    /// Returns `None` if a type or a format changed, and all must be read again.
    fn read_partitions(
        &self,
        table: &mut Table,
        input: &mut dyn Input,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<Option<InputRead>> {
        let warehouse = self.warehouse;
        let (layout, mut reading) = (warehouse.without_flushing(|| self.layout(table, binding))?, InputRead::default());
        for partition in 0..layout.as_ref().map_or(1, |layout| layout.partitions) {
            let index = warehouse
                .without_flushing(|| layout.as_ref().map(|layout| layout.load(warehouse, partition)))
                .transpose()?;
            let (mut scan, key_scan) = loop {
                let differ = self.differ(table, binding, typing, index.as_ref());
                let scanned = if self.observing.ends_absent_keys() { index.as_ref() } else { None };
                let key_scan = scanned.map(|index| differ.scan_keys(input, index, warehouse.threads)).transpose()?;
                let scan = reading.scan.followed(warehouse, &differ, input, self.progress)?;
                if typing.settle(self.engine, table, binding, &scan.shown)? {
                    return Ok(None);
                }
                if !index.as_ref().is_some_and(Index::restart_if_contested) {
                    break (scan, key_scan.unwrap_or_default());
                }
                warehouse.execute(&format!("DELETE FROM incoming WHERE seq >= {}", reading.scan.staged))?;
            };
            if let Some(index) = &index {
                reading.spared.extend(scan.spare_quarantined(table, index)?);
            }
            if let Some(index) = index
                && self.observing.ends_absent_keys()
            {
                if !layout.as_ref().is_some_and(|layout| layout.is_filtered_by_key) {
                    index.add_unmatched(reading.met.get_or_insert_default(), MOST_NUMBERS);
                }
                let scope = std::mem::take(&mut scan.scope_hashes);
                reading.covered +=
                    index.unseen(&scope, |keys| scan.stage_absent(warehouse, table, keys, self.observing.time()))?;
            }
            reading.scan = scan;
            reading.key_scan.absorb(&key_scan);
        }
        Ok(Some(reading))
    }

    /// Only an input that can end keys, or that verifies, needs to know them all. Any other is small, and SQL looks up its keys.
    fn layout(&self, table: &Table, binding: &Binding) -> Result<Option<IndexLayout>> {
        let at = match self.observing {
            Observing::Snapshot(at) => Some(at).filter(|at| table.newest > Some(*at)),
            Observing::Poll { finds_deletes: true, .. } | Observing::Verification { .. } => None,
            _ => return Ok(None),
        };
        let (hashed, fields) = match self.observing {
            Observing::Poll { .. } => (Beside::Cursors, &binding.cursors),
            _ => (Beside::Scope, &binding.scope),
        };
        IndexLayout::choose(
            self.warehouse,
            table,
            self.plan.shard.as_ref(),
            at,
            hashed,
            &binding.columns(table, fields),
        )
        .map(Some)
    }
}
