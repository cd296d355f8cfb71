//! Settings, checked against each other and resolved for one run.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::TimeDelta;
use chrono::format::StrftimeItems;
use chrono_tz::Tz;
use encoding_rs::Encoding;
use glob::{MatchOptions, Pattern};
use itertools::Itertools;

use super::HashKey;
use super::capture_mode::CaptureMode;
use super::choices::{Capture, Deletes, EngineKind, Format, Strategy};
use super::dialect::TextDialect;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::time;
use crate::value::time::Time;
use crate::value::{ColumnType, DateOrder, DecimalMark, Evidence, Normalization};

const DEFAULT_OVERLAP: TimeDelta = TimeDelta::minutes(5);
/// A plan cache drops statements, so now and then every row must be read.
const FULL_UNDER_STATEMENTS: TimeDelta = TimeDelta::days(7);

/// A column's name as a file gives it, without outer spaces or the byte-order marks that joining files leaves.
pub fn heading(name: &str) -> String {
    name.replace('\u{feff}', "").trim().into()
}

/// Names of tables and columns match whatever their case and outer spaces.
pub fn same_name(a: &str, b: &str) -> bool {
    let fold = |name: &str| heading(name).to_lowercase();
    a == b || fold(a) == fold(b)
}

/// The same for a pattern, in which `*` stands for any text.
pub fn matches_name(pattern: &str, name: &str) -> bool {
    let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
    same_name(pattern, name) || Pattern::new(pattern.trim()).is_ok_and(|it| it.matches_with(name.trim(), options))
}

pub fn check_table_name(name: &str) -> Result<()> {
    if name.trim().is_empty() || name.trim().to_lowercase().starts_with("_annals") || name.contains('\0') {
        return Err(Error::usage(format!("{name:?} cannot be a table's name"))
            .with_hint("give a name that is not empty and does not start with _annals"));
    }
    Ok(())
}

/// Where a topic or a log is first read from.
#[derive(Clone, Debug)]
pub enum Start {
    /// A topic's earliest message, or a log's present end.
    Usual,
    Time(Time),
    Scn(u64),
    /// By partition. Any other is read whole.
    Offsets(BTreeMap<i32, i64>),
}

/// One of several sources that each have a part of a table's rows.
#[derive(Clone, Debug)]
pub struct Shard {
    /// The source's name.
    pub name: String,
    /// The column that holds it. No source has that, so the plan's key lacks it.
    pub column: String,
    /// Where the table's key has the column.
    pub key_position: usize,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub table: String,
    pub settings: Settings,
    pub mode: CaptureMode,
    pub zone: Tz,
    pub overlap: TimeDelta,
    pub full_every: Option<TimeDelta>,
    pub encoding: Option<&'static Encoding>,
    pub dialect: TextDialect,
    pub decimal: Option<DecimalMark>,
    pub dates: DateOrder,
    pub start: Start,
    pub shard: Option<Shard>,
    types: Vec<(String, ColumnType)>,
    normalizations: Vec<(String, Normalization)>,
    /// It is looked up only for a table that has a column under `hash`.
    pub hash_key: Option<HashKey>,
    /// The columns that only `[defaults]` names, and that the table need not have.
    pub optional_columns: Vec<String>,
    /// The source's text columns that it checks to be JSON, as MariaDB does. They are known once it has been asked.
    pub json_texts: Vec<String>,
    /// The table's columns and their types, where a file is read for a table that has some.
    pub stored_columns: Vec<(String, ColumnType)>,
    /// What the table's earlier files have shown of their numbers and dates, and the delimiter that they had.
    pub earlier_files: (Evidence, Option<char>),
    /// Something has been erased from the table, or is hashed, so no message may quote a row whose key is not known.
    pub has_erased: bool,
}

impl Plan {
    pub fn new(table: &str, mut settings: Settings) -> Result<Self> {
        check_table_name(table)?;
        let mode = CaptureMode::of(&settings)?;
        check_combinations(&settings)?;
        settings.check_presentation()?;
        crate::config::spark::refuse_unsupported(&settings)?;
        let unlisted_flag =
            settings.flag.clone().filter(|flag| !settings.ignore.iter().any(|ignored| same_name(ignored, flag)));
        settings.ignore.extend(unlisted_flag);
        let shard = take_shard(&mut settings);
        let normalizations = settings.normalize.iter();
        let normalizations =
            normalizations.map(|(name, steps)| Ok((name.clone(), Normalization::parse(steps.as_slice())?)));
        let types = settings.types.iter().map(|(column, name)| Ok((column.clone(), name.parse()?)));
        let full_every = settings.full_every.as_deref().map(|text| duration("full_every", text)).transpose()?;
        let plan = Self {
            table: table.trim().to_owned(),
            mode,
            zone: settings.timezone.as_deref().map_or(Ok(Tz::UTC), zone)?,
            overlap: settings.overlap.as_deref().map_or(Ok(DEFAULT_OVERLAP), |text| duration("overlap", text))?,
            full_every: full_every.or((settings.capture == Some(Capture::Statements)).then_some(FULL_UNDER_STATEMENTS)),
            encoding: settings.encoding.as_deref().map(encoding).transpose()?,
            dialect: TextDialect::of(&settings)?,
            decimal: settings.decimal.map(decimal_mark).transpose()?,
            dates: settings.date_format.as_deref().map_or(Ok(DateOrder::Unknown), date_format)?,
            start: settings.start.as_deref().map_or(Ok(Start::Usual), |text| start(text, settings.capture))?,
            types: types.collect::<Result<_>>()?,
            shard,
            normalizations: normalizations.collect::<Result<_>>()?,
            hash_key: None,
            optional_columns: vec![],
            json_texts: vec![],
            stored_columns: vec![],
            earlier_files: Default::default(),
            has_erased: !settings.hash.is_empty(),
            settings,
        };
        plan.check_roles()?;
        Ok(plan)
    }

    /// Ignores the columns that were erased, whatever role the settings give them.
    pub fn leave_out(&mut self, erased: &[String]) {
        for name in erased {
            if !self.is_key(name) && !self.lists(&self.settings.ignore, self.stored_name(name)) {
                self.settings.ignore.push(name.clone());
            }
        }
        for names in [&mut self.settings.overwrite, &mut self.settings.punch_through, &mut self.settings.hash] {
            names.retain(|name| !erased.iter().any(|erased| same_name(erased, name)));
        }
        self.has_erased |= !erased.is_empty();
    }

    /// Whether `ignore` names a column, or `columns` does not and nothing else needs it.
    pub fn ignores(&self, source_name: &str) -> bool {
        let stored = self.stored_name(source_name);
        self.lists(&self.settings.ignore, stored) || self.is_unlisted(stored)
    }

    /// The same for a stored column, which a `rename` may have yet to reach.
    pub fn ignores_stored(&self, stored: &str) -> bool {
        self.settings.ignore.iter().any(|given| self.means(given, stored) || same_name(given, stored))
            || (self.is_unlisted(stored) && self.is_unlisted(self.stored_name(stored)))
    }

    fn is_unlisted(&self, stored: &str) -> bool {
        let Settings { columns, key, scope, deleted, latest_by, source_column, .. } = &self.settings;
        let created = self.settings.created.iter().filter(|_| self.settings.only_presents_created());
        let read = [columns, key, scope]
            .into_iter()
            .flatten()
            .chain(created)
            .chain(deleted)
            .chain(latest_by)
            .chain(source_column);
        !columns.is_empty() && !self.lists(read, stored)
    }

    /// Whether the source may have values that must be kept nowhere, so that no text may be which could hold one.
    pub fn hides_values(&self) -> bool {
        let Settings { ignore, columns, hash, .. } = &self.settings;
        ignore.len() + columns.len() + hash.len() > 0
    }

    /// Whether a stored column is under `hash`, by the name that it has or the one that a `rename` will give it.
    pub fn hashes(&self, stored: &str) -> bool {
        self.settings.hash.iter().any(|given| self.reaches(given, stored))
    }

    /// The key under which a stored column is hashed, if it is.
    pub fn hash_key_of(&self, stored: &str) -> Option<&HashKey> {
        if self.hashes(stored) { self.hash_key.as_ref() } else { None }
    }

    /// What `normalize` has for a stored column, by either name.
    pub fn normalization(&self, stored: &str) -> Normalization {
        let found = self.normalizations.iter().find(|(given, _)| self.reaches(given, stored));
        found.map(|(_, normalization)| *normalization).unwrap_or_default()
    }

    fn reaches(&self, given: &str, stored: &str) -> bool {
        let is_renamed_to = self.settings.rename.values().any(|to| same_name(to, stored));
        self.means(given, stored) || (!is_renamed_to && self.means(given, self.stored_name(stored)))
    }

    /// Whether a setting that names this column is to be passed over where the table lacks it.
    pub fn is_optional(&self, given: &str) -> bool {
        self.optional_columns.iter().any(|optional| same_name(optional, given))
    }

    /// The way out for a table whose source has come to have this key.
    pub fn hint_for_new_key(&self, declared: &[String]) -> String {
        let shard = self.shard.iter().map(|shard| shard.column.as_str());
        let key = shard.chain(declared.iter().map(|name| self.stored_name(name))).join(",");
        let [table, key] = [&self.table, &key].map(|word| shlex::try_quote(word).unwrap_or_default().into_owned());
        format!("`annals alter {table} --key {key}` carries its history over to that key")
    }

    /// Gives a stored column a type, in the place of any under `types`.
    pub fn pin(&mut self, stored: &str, column_type: ColumnType) {
        self.types.insert(0, (stored.into(), column_type));
    }

    pub fn engine(&self) -> EngineKind {
        self.settings.engine.unwrap_or_default()
    }

    pub fn is_delta(&self) -> bool {
        self.settings.delta == Some(true)
    }

    pub fn capture(&self) -> Capture {
        self.settings.capture.unwrap_or_default()
    }

    pub fn ignores_deletes(&self) -> bool {
        self.settings.deletes == Some(Deletes::Ignore)
    }

    /// The columns by which a poll's window picks its rows.
    pub fn cursors(&self) -> impl Iterator<Item = &String> {
        let timestamp = self.mode.timestamps().and_then(|timestamps| Some(timestamps.columns().first()?.1));
        timestamp.into_iter().chain(self.mode.sequence())
    }

    /// Whether a setting names a column that an input may lack.
    pub fn names_columns(&self) -> bool {
        self.settings.policy_columns().next().is_some()
    }

    /// The name under which a source column is stored.
    pub fn stored_name<'a>(&'a self, source_name: &'a str) -> &'a str {
        let renamed = self.settings.rename.iter().find(|(from, _)| same_name(from, source_name));
        renamed.map_or(source_name, |(_, to)| to).trim()
    }

    /// Whether `given`, from a setting, means the stored column. A setting may use the source's name or the stored one.
    pub fn means(&self, given: &str, stored: &str) -> bool {
        let is_stored_name = self.settings.rename.values().any(|to| same_name(to, given));
        same_name(if is_stored_name { given } else { self.stored_name(given) }, stored)
    }

    pub fn lists<'a>(&self, given: impl IntoIterator<Item = &'a String>, stored: &str) -> bool {
        given.into_iter().any(|name| self.means(name, stored))
    }

    pub fn pinned_type(&self, stored: &str) -> Option<ColumnType> {
        self.types.iter().find(|(name, _)| self.means(name, stored)).map(|(_, pinned)| *pinned)
    }

    /// The type that a source column is pinned to, or else stored in.
    pub fn known_type(&self, source_name: &str) -> Option<ColumnType> {
        let name = self.stored_name(source_name);
        let stored = || self.stored_columns.iter().find(|(stored, _)| same_name(stored, name)).map(|(_, own)| *own);
        self.pinned_type(name).or_else(stored)
    }

    /// What earlier files with this delimiter have shown.
    pub fn shown_earlier(&self, delimiter: Option<char>) -> Evidence {
        let (shown, earlier) = self.earlier_files;
        if earlier == delimiter { shown } else { Evidence::default() }
    }

    pub fn is_key(&self, source_name: &str) -> bool {
        self.lists(&self.settings.key, self.stored_name(source_name))
    }

    /// Whether the table has a source column, or a setting asks for it.
    pub fn expects(&self, source_name: &str) -> bool {
        let Settings { key, scope, time, deleted, latest_by, overwrite, punch_through, rename, .. } = &self.settings;
        let lists =
            [key, scope, overwrite, punch_through, &self.settings.columns, &self.settings.hash].into_iter().flatten();
        let named = lists.chain(time).chain(deleted).chain(latest_by).chain(rename.keys());
        self.known_type(source_name).is_some() || self.lists(named, self.stored_name(source_name))
    }

    fn check_roles(&self) -> Result<()> {
        let Settings { key, overwrite, punch_through, ignore, deleted, .. } = &self.settings;
        let mut taken: Vec<(&str, &str)> = Vec::new();
        let roles = [
            ("key", &key[..]),
            ("overwrite", overwrite),
            ("punch_through", punch_through),
            ("ignore", ignore),
            ("deleted", deleted.as_slice()),
        ];
        for (role, name) in roles.into_iter().flat_map(|(role, names)| names.iter().map(move |name| (role, name))) {
            if let Some((other, _)) = taken.iter().find(|(_, stored)| self.means(name, stored)) {
                return Err(Error::usage(format!("column {name:?} is named under {other} and again under {role}"))
                    .with_hint("name it once"));
            }
            taken.push((role, self.stored_name(name)));
        }
        let Settings { updated, created, sequence, time, latest_by, source_column, .. } = &self.settings;
        let mut read_by_value =
            [updated, created, sequence, time, latest_by, deleted, source_column].into_iter().flatten();
        if let Some(name) = read_by_value.find(|name| self.hashes(self.stored_name(name))) {
            return Err(Error::usage(format!("column {name:?} is under hash, and another setting needs its values"))
                .with_hint("take it out of one of them"));
        }
        Ok(())
    }
}

/// Takes `source_column` out of the key, for one shard. Rows of several have that column themselves, so their key gets it.
fn take_shard(settings: &mut Settings) -> Option<Shard> {
    let column = settings.source_column.as_deref()?.trim().to_owned();
    let listed = settings.key.iter().position(|name| same_name(name, &column));
    let Some(name) = settings.shard().map(String::from) else {
        if listed.is_none() && !settings.key.is_empty() {
            settings.key.insert(0, column);
        }
        return None;
    };
    settings.key.retain(|name| !same_name(name, &column));
    Some(Shard { name, column, key_position: listed.unwrap_or(0) })
}

fn check_combinations(settings: &Settings) -> Result<()> {
    let capture = settings.capture.unwrap_or_default();
    let polled = capture != Capture::Snapshot;

    let delta = settings.delta == Some(true);
    let new_column = settings.strategy.is_none_or(|strategy| strategy == Strategy::NewColumn);
    let events = settings.format.is_some_and(Format::is_events);
    let faults = [
        (
            events && (settings.time.is_some() || !settings.scope.is_empty()),
            "events have their own times, and no scope",
            "drop time and scope",
        ),
        (
            settings.sinks().is_empty() && (settings.topic.is_some() || settings.mode.is_some()),
            "topic and mode are for a sink",
            "set sink. A topic to read goes under from",
        ),
        (
            settings.sources().len() > 1 && settings.source_column.is_none(),
            "it has several sources, and nothing to tell their rows apart",
            "set source_column = \"shard\", which adds a column with each row's source to the key",
        ),
        (!settings.sources().iter().all_unique(), "a source is named twice", "name it once"),
        (settings.is_keyless() && !settings.key.is_empty(), "both key and keyless are set", "keep one of them"),
        (
            settings.is_keyless() && (polled || delta || events),
            "without a key, only a whole snapshot can tell which rows have changed",
            "take out capture, delta or the format of events, or name the key",
        ),
        (
            settings.is_keyless()
                && (settings.latest_by.is_some() || settings.overwrite.len() + settings.punch_through.len() > 0),
            "latest_by, overwrite and punch_through need a key",
            "take them out, or name the key",
        ),
        (settings.from.is_some() && settings.query.is_some(), "both from and query are set", "keep one of them"),
        (settings.time.is_some() && !delta, "a time column dates the rows of a delta", "add --delta (delta = true)"),
        (delta && !settings.scope.is_empty(), "a delta ends no keys, so it has no scope", "drop one of the two"),
        (polled && !settings.scope.is_empty(), "scope is for snapshots", "drop it, or use capture = \"snapshot\""),
        (
            settings.rows.as_ref().is_some_and(|rows| !rows.is_empty() && !rows.starts_with('/')),
            "rows is not a JSON Pointer",
            "start it with a slash, as in \"/data\"",
        ),
        (
            settings.name_format.as_ref().is_some_and(|pattern| !pattern.is_empty() && !is_pattern(pattern)),
            "name_format is not a pattern for a time",
            "write it as \"t_%d%m%Y\" or \"%Y-%m-%d_%H\"",
        ),
        (settings.layout.is_some() && !new_column, "layout is for the new-column strategy", "drop it"),
        (settings.max_values.is_some_and(|n| !(2..=100).contains(&n)), "max_values is out of range", "use 2 to 100"),
        (settings.max_delete_percent > Some(100), "max_delete_percent is over 100", "use 0 to 100"),
    ];
    match faults.into_iter().find(|(wrong, ..)| *wrong) {
        Some((_, cause, hint)) => Err(Error::usage(cause).with_hint(hint)),
        None => Ok(()),
    }
}

fn start(text: &str, capture: Option<Capture>) -> Result<Start> {
    let offset = |entry: &str| {
        let (partition, offset) = entry.split_once(':')?;
        partition.trim().parse().ok().zip(offset.trim().parse().ok().filter(|offset| *offset >= 0))
    };
    let (usual, place, example) = match capture {
        Some(Capture::Log) => (
            "current",
            text.strip_prefix("scn:").unwrap_or(text).trim().parse().ok().map(Start::Scn),
            "an SCN, as \"scn:4711\"",
        ),
        _ => (
            "earliest",
            text.split(',').map(offset).collect::<Option<_>>().map(Start::Offsets),
            "each partition's offset, as \"0:120,1:87\"",
        ),
    };
    let time = || time::parse(text).ok().filter(|_| text != "now").map(Start::Time);
    (text == usual).then_some(Start::Usual).or(place).or_else(time).ok_or_else(|| {
        Error::usage(format!("start = {text:?} is no place in a topic or a log"))
            .with_hint(format!("write {usual:?}, a time such as \"2024-01-31 18:30\", or {example}"))
    })
}

fn zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| {
        Error::usage(format!("{name:?} is not a time zone")).with_hint("use a name such as UTC or America/Chicago")
    })
}

pub fn duration(setting: &str, text: &str) -> Result<TimeDelta> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| *duration <= CENTURY);
    parsed.and_then(|duration| TimeDelta::from_std(duration).ok()).ok_or_else(|| {
        Error::usage(format!("{setting} = {text:?} is not a length of time")).with_hint("write it as 30s, 5m, 2h or 7d")
    })
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::usage(format!("{label:?} is not an encoding"))
            .with_hint("use a name such as windows-1252, gbk or utf-16le")
    })
}

fn decimal_mark(mark: char) -> Result<DecimalMark> {
    match mark {
        '.' => Ok(DecimalMark::Point),
        ',' => Ok(DecimalMark::Comma),
        _ => Err(Error::usage(format!("{mark:?} is not a decimal mark")).with_hint("use \".\" or \",\"")),
    }
}

fn is_pattern(pattern: &str) -> bool {
    StrftimeItems::new(pattern).parse().is_ok() && pattern.contains('%')
}

fn date_format(pattern: &str) -> Result<DateOrder> {
    if !is_pattern(pattern) || pattern.contains("%H") {
        return Err(Error::usage(format!("date_format = {pattern:?} is not a pattern for a date"))
            .with_hint("give the date alone, such as \"%d/%m/%Y\"; a time after it is read without a pattern"));
    }
    Ok(DateOrder::Format(pattern.to_owned()))
}
