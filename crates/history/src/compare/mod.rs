//! The comparator: from an input's rows to the few that change history.
//!
//! Rust converts and fingerprints every row, and drops those whose fingerprint is stored already. SQL sees the rest
//! in the temporary table `incoming`, compares their values, and alone decides what is a change.

mod binding;
mod by_value;
mod changed_values;
pub(crate) mod classify;
mod damage;
mod dating;
mod differ;
mod duplicates;
mod file_typing;
mod forgetting;
pub(crate) mod guards;
mod ignored;
mod kept_rejects;
mod key_scan;
mod keyless;
mod logged;
mod names;
mod on_spark;
pub mod owner;
mod parallel;
pub(crate) mod polled;
mod premises;
mod reading;
mod rejects;
mod stage;
mod staged_keys;
pub(crate) mod suspicions;
mod typing;
pub(crate) mod unkeyed;

use annals_core::config::{OnBadRow, Plan};
use annals_core::error::{Result, counted};
use annals_core::input::{Description, Input};
use annals_core::progress::Progress;
use annals_core::source::run::Observing;
use annals_core::time;
use annals_core::value::time::Time;

use self::binding::Binding;
use self::logged::Logged;
use self::reading::InputRead;
use self::stage::Scan;
use self::suspicions::Findings;
use self::typing::Typing;
use crate::catalog::columns::{Collected, History};
use crate::catalog::forgotten::Forgotten;
use crate::engine::Engine;
use crate::engine::spark::SparkEngine;
use crate::engine::spark::export::Export;
use crate::table::Table;
use crate::table::relation::{QUARANTINED, SCOPE};
use crate::warehouse::Warehouse;
use crate::warehouse::memory::longest_texts;

pub struct Comparison<'a> {
    pub warehouse: &'a Warehouse,
    /// The table's.
    pub engine: &'a dyn Engine,
    /// The same, if that is Spark.
    pub spark: Option<&'a SparkEngine<'a>>,
    pub plan: &'a Plan,
    pub history: &'a History,
    pub forgotten: &'a Forgotten,
    pub observing: Observing,
    pub run: i64,
    /// The columns of the command's other files.
    pub elsewhere: &'a [String],
    pub progress: &'a dyn Progress,
}

/// What is known once the input is read. Beside `incoming` there may be three more temporary tables:
/// `rejected` and `quarantined` if any row was rejected, and `scope` for a scoped snapshot.
pub struct Staged {
    pub read: u64,
    /// At least as many as `incoming` holds.
    pub rows: u64,
    /// Rows of a first load, which went straight into storage.
    pub stored: u64,
    pub unchanged: u64,
    pub rejected: u64,
    /// Good rows that a poll's window did not reach, and its key scan fetched.
    pub missed: u64,
    /// Live keys in the input.
    pub live: u64,
    /// Live keys in the warehouse that the input could have ended.
    pub covered: u64,
    /// The stored fingerprints of the keys in `incoming`, if the index has told them.
    met: Option<Vec<u64>>,
    /// At least those keys themselves, if they are integers and not too many.
    keys: Option<Vec<u64>>,
    /// No row that was read into `incoming` is earlier.
    earliest: Option<Time>,
    /// `Warehouse::text_bytes`, if it was looked up while the input was read.
    text_bytes: Option<u64>,
    /// Of the input, where it was Spark that read it.
    pub digest: Option<String>,
    pub columns: Vec<Collected>,
    /// `None` unless the input is a file of rows.
    pub findings: Option<Findings>,
    pub warnings: Vec<String>,
}

impl Comparison<'_> {
    /// Reads the input, and leaves one row a key and time in `incoming`. If there is none, and no bad row, the newest
    /// snapshot or a poll need not make that table.
    pub fn stage(&self, table: &mut Table, input: &mut dyn Input) -> Result<Staged> {
        let is_large = table.next_version_id as u64 > classify::MANY_VERSIONS && !self.engine.is_spark();
        if !(is_large && self.warehouse.has_changed_nothing()) {
            return self.stage_alone(table, input);
        }
        let before = table.clone();
        let (text_bytes, staged) =
            self.warehouse.side_by_side(|second| second.text_bytes(&before), || self.stage_alone(table, input))?;
        let has_same_texts = longest_texts(&table.columns) == longest_texts(&before.columns);
        Ok(Staged { text_bytes: has_same_texts.then_some(text_bytes), ..staged })
    }

    fn stage_alone(&self, table: &mut Table, input: &mut dyn Input) -> Result<Staged> {
        let Self { warehouse, engine, plan, history, observing, .. } = *self;
        let description = input.description().clone();
        if !history.is_empty() {
            ignored::refuse_renamed(table, plan, &description, Some(observing.time()) >= table.newest)?;
        }
        let binding = Binding::new(engine, table, history, plan, &description, self.elsewhere)?;
        let mut typing = crate::storage::while_blank(engine, table, history.is_empty(), |table| {
            Typing::new(engine, table, &binding, plan, history, &description)
        })?;
        let InputRead { mut scan, key_scan, spared, covered, stored, met, digest } =
            match self.spark.zip(Export::of(input)) {
                Some((spark, export)) => self.read_on_spark(spark, table, export, &binding, &mut typing)?,
                None => self.read(table, input, &binding, &mut typing)?,
            };
        self.progress.storing();

        let mut warnings = typing.schema_changes(table, &binding)?;
        let quarantine = plan.settings.on_bad_row == Some(OnBadRow::Quarantine);
        if let Some(refusal) = scan.rejected.refusal(&description)
            && !quarantine
        {
            return Err(refusal);
        }
        if quarantine {
            std::mem::take(&mut scan.overflow).stage(engine, &scan.rejected.rows)?;
            stage::stage_columns(engine, QUARANTINED, &table.key(), spared)?;
        }
        let may_lack_keys = description.file.is_some() || table.settings.is_keyless();
        let unkeyed = if observing.is_snapshot() && may_lack_keys { scan.rejected.unkeyed } else { None };
        if let Some(line) = unkeyed
            && !history.is_empty()
        {
            unkeyed::spare_absent_keys(engine, table, observing.time())?;
            let (label, place) = (&description.label, description.place(line));
            warnings.push(format!("{label} ends no key, since the key on {place} cannot be read"));
        }
        if !binding.scope.is_empty() {
            let scopes = std::mem::take(&mut scan.scopes);
            stage::stage_columns(engine, SCOPE, &binding.columns(table, &binding.scope), scopes)?;
        }
        if let Some(links) = input.links() {
            warnings
                .extend(Logged { warehouse, table, plan, input: &description, links }.complete(&binding, &mut scan)?);
        }
        if let (Observing::Verification { unsettled: Some(since), .. }, 1..) = (observing, scan.staged) {
            let (newer, same_key) = (table.keys_observed_since(since), table.same_key("i", "n"));
            warehouse.execute(&format!("DELETE FROM incoming i WHERE EXISTS (FROM {newer} n WHERE {same_key})"))?;
        }
        let by_value = by_value::columns(table, &binding, plan);
        if scan.staged > 0 && !by_value.is_empty() && !engine.is_spark() {
            by_value::adopt_stored_texts(warehouse, table, &by_value)?;
        }
        let keys = std::mem::take(&mut scan.keys).of_all(scan.staged);
        let may_repeat = keys.as_ref().is_none_or(|keys| keys.windows(2).any(|pair| pair[0] == pair[1]));
        let resolved = match scan.staged > 1 && may_repeat && input.links().is_none() {
            false => duplicates::Resolved::default(),
            true => duplicates::resolve(self, table, input)?,
        };
        let rejected = scan.rejected.count + resolved.rejected;
        let repeats = scan.repeats + resolved.repeats;
        let missed = key_scan.missed.saturating_sub(rejected + repeats + scan.forgotten);
        // A second look would only say again what was said when the rows were first read.
        if !observing.is_verification() {
            warnings.extend(remarks(&description, &scan, missed, repeats, rejected));
        }
        let findings = description.file.is_some().then(|| {
            warnings.extend(typing.file_remarks(table, &binding, &scan.shown));
            Findings {
                ending: input.ending(),
                ends_no_key: unkeyed.is_some(),
                surplus_rows: scan.repeats + resolved.surplus,
                ..Findings::of_columns(table, &binding, &typing, &scan.shown)
            }
        });
        let forgotten = scan.forgotten + key_scan.forgotten;
        if forgotten > 0 && !observing.is_verification() {
            warnings.push(format!(
                "{}: left out {} whose key is forgotten",
                description.label,
                counted(forgotten, "row")
            ));
        }
        Ok(Staged {
            read: scan.read,
            rows: scan.staged,
            stored,
            unchanged: scan.matched,
            rejected,
            missed,
            live: scan.live.max(key_scan.live),
            covered,
            met,
            keys,
            earliest: scan.earliest.filter(|_| input.links().is_none()).map(time::from_micros),
            text_bytes: None,
            digest,
            columns: typing.collected(table, &binding, &scan.shown),
            findings,
            warnings,
        })
    }
}

fn remarks(input: &Description, scan: &Scan, missed: u64, repeats: u64, rejected: u64) -> Vec<String> {
    let label = &input.label;
    let padded = scan.first_padded.map(|line| {
        format!("{label}: {} padded with NULLs, the first on {}", counted(scan.padded, "short row"), input.place(line))
    });
    let repeated = (repeats > 0).then(|| format!("{label}: {} counted once", counted(repeats, "repeated row")));
    let set_aside =
        (rejected > 0).then(|| format!("{label}: {} kept in _annals.rejects", counted(rejected, "bad row")));
    let missed = (missed > 0).then(|| {
        format!(
            "{label}: the key scan fetched {} that the poll did not reach, as after a late commit or a restore. If that \
             recurs, check the capture settings",
            counted(missed, "row")
        )
    });
    [padded, repeated, set_aside, missed].into_iter().flatten().collect()
}
