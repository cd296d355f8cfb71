//! Reads the input as often as it takes: until the types are settled, and once for each share of the index.

use arrow::array::ArrayRef;

use super::binding::Binding;
use super::index::{Beside, Index, Layout};
use super::key_scan::KeyScan;
use super::sift::Sifter;
use super::stage::Pass;
use super::typing::Typing;
use super::{Comparison, Observing, duplicates};
use crate::error::Result;
use crate::extract::Input;
use crate::warehouse::sieve::MOST_NUMBERS;
use crate::warehouse::{Table, schema};

#[derive(Default)]
pub(super) struct Reading {
    /// The last pass. It has read every row that any has, and its counts of keys include theirs.
    pub(super) pass: Pass,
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
    ) -> Result<Reading> {
        let is_plain = self.observing.has_one_row_a_key();
        let mut done = None;
        if is_plain && self.history.is_empty() {
            done = self.read_into_storage(table, input, binding, typing)?;
        }
        let reading = loop {
            match done {
                Some(reading) => break reading,
                None => done = self.read_shares(table, input, binding, typing)?,
            }
        };
        self.warehouse.lend_memory(0)?;
        // Any other run consults `incoming` even if it is empty.
        let is_next = Some(self.observing.time()) > table.newest;
        if !(is_plain && is_next && reading.pass.rejected.count == 0 && input.links().is_none()) {
            reading.pass.start_if_first(self.warehouse, table)?;
        }
        Ok(reading)
    }

    pub(super) fn sifter<'a>(
        &'a self,
        table: &'a Table,
        binding: &'a Binding,
        typing: &'a Typing,
        index: Option<&'a Index>,
    ) -> Sifter<'a> {
        let Self { plan, forgotten, observing, .. } = *self;
        Sifter {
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
    ) -> Result<Option<Reading>> {
        let warehouse = self.warehouse;
        let pass = loop {
            let sifter = Sifter { is_first_load: true, ..self.sifter(table, binding, typing, None) };
            let pass = Pass::store(warehouse, &sifter, input, (self.run, self.progress))?;
            // What was stored under a type that gives way would only be in the way.
            if pass.staged > 0 && typing.must_widen(table, binding, &pass.shown) {
                schema::create_storage(warehouse, table)?;
            }
            if !typing.settle(warehouse, table, binding, &pass.shown)? {
                break pass;
            }
            schema::create_storage(warehouse, table)?;
        };
        self.progress.storing();
        if duplicates::any_stored(warehouse, table)? {
            return schema::create_storage(warehouse, table).map(|()| None);
        }
        table.next_version_id += pass.staged as i64;
        let spared = pass.rejected.keys.clone();
        Ok(Some(Reading { stored: pass.staged, pass: Pass { staged: 0, ..pass }, spared, ..Reading::default() }))
    }

    /// Returns `None` if a type or a spelling changed, and all must be read again.
    fn read_shares(
        &self,
        table: &mut Table,
        input: &mut dyn Input,
        binding: &Binding,
        typing: &mut Typing,
    ) -> Result<Option<Reading>> {
        let warehouse = self.warehouse;
        let (layout, mut reading) = (warehouse.books_aside(|| self.layout(table, binding))?, Reading::default());
        for share in 0..layout.as_ref().map_or(1, |layout| layout.shares) {
            let index =
                warehouse.books_aside(|| layout.as_ref().map(|layout| layout.load(warehouse, share))).transpose()?;
            let (mut pass, key_scan) = loop {
                let sifter = self.sifter(table, binding, typing, index.as_ref());
                let scanned = index.as_ref().filter(|_| self.observing.ends_absent_keys());
                let key_scan = scanned.map(|index| sifter.scan_keys(input, index, warehouse.threads)).transpose()?;
                let pass = reading.pass.followed(warehouse, &sifter, input, self.progress)?;
                if typing.settle(warehouse, table, binding, &pass.shown)? {
                    return Ok(None);
                }
                if !index.as_ref().is_some_and(Index::restart_if_contested) {
                    break (pass, key_scan.unwrap_or_default());
                }
                warehouse.execute(&format!("DELETE FROM incoming WHERE seq >= {}", reading.pass.staged))?;
            };
            if let Some(index) = &index {
                reading.spared.extend(pass.spare_quarantined(table, index)?);
            }
            if let Some(index) = index.filter(|_| self.observing.ends_absent_keys()) {
                if !layout.as_ref().is_some_and(|layout| layout.is_sieved_by_key) {
                    index.add_unmatched(reading.met.get_or_insert_default(), MOST_NUMBERS);
                }
                let scope = std::mem::take(&mut pass.scope_hashes);
                reading.covered +=
                    index.unseen(&scope, |keys| pass.stage_absent(warehouse, table, keys, self.observing.time()))?;
            }
            reading.pass = pass;
            reading.key_scan.absorb(&key_scan);
        }
        Ok(Some(reading))
    }

    /// Only an input that can end keys, or that verifies, needs to know them all. Any other is small, and SQL looks up its keys.
    fn layout(&self, table: &Table, binding: &Binding) -> Result<Option<Layout>> {
        let at = match self.observing {
            Observing::Snapshot(at) => Some(at).filter(|at| table.newest > Some(*at)),
            Observing::Poll { finds_deletes: true, .. } | Observing::Verification { .. } => None,
            _ => return Ok(None),
        };
        let (hashed, fields) = match self.observing {
            Observing::Poll { .. } => (Beside::Cursors, &binding.cursors),
            _ => (Beside::Scope, &binding.scope),
        };
        Layout::choose(self.warehouse, table, at, (hashed, &binding.columns(table, fields))).map(Some)
    }
}
