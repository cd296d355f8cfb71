//! The relations that a sink can take whole.

use std::path::PathBuf;
use std::rc::Rc;

use annals_core::error::Result;
use annals_core::published::CURRENT;
use annals_core::sink::{Dataset, Partition};
use annals_core::sql::{Literal, ident};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::position::{Since, Standing};
use crate::published::{CATALOG, timeline};
use crate::views;
use crate::warehouse::Warehouse;

/// The column of a dataset whose rows get their month only when they end.
const END: &str = "valid_to";

pub(super) struct StoredDataset<'a> {
    warehouse: &'a Warehouse,
    /// `None` for a part of the catalog.
    standing: Option<Rc<Standing<'a>>>,
    pub(super) name: String,
    pub(super) is_private: bool,
    pub(super) relation: String,
    /// An expression for the time by whose month it is partitioned.
    time: Option<String>,
    /// That time is a version's end.
    is_by_end: bool,
    /// It has rows without such a time.
    has_current: bool,
}

impl<'a> StoredDataset<'a> {
    pub(super) fn of_catalog(warehouse: &'a Warehouse) -> [Self; CATALOG.len()] {
        CATALOG.map(|name| {
            let relation = match name {
                // A refusal quotes rows that were never stored.
                "runs" => {
                    "(SELECT * REPLACE (if(error IS NULL, NULL, 'not published') AS error) FROM _annals.runs)".into()
                }
                _ => format!("_annals.{name}"),
            };
            Self {
                warehouse,
                standing: None,
                name: name.into(),
                is_private: true,
                relation,
                time: None,
                is_by_end: false,
                has_current: true,
            }
        })
    }

    /// `with_runs` asks for what only the commands need too.
    pub(super) fn of_table(standing: &Rc<Standing<'a>>, with_runs: bool) -> Result<Vec<Self>> {
        let (Standing { warehouse, table, .. }, mut datasets) = (&**standing, Vec::new());
        for &(suffix, time) in views::published_suffixes(table.strategy()) {
            let name = format!("{}{suffix}", table.name);
            let relation = warehouse.portable(&format!("main.{}", ident(&name)))?;
            let (standing, has_current) = (Some(standing.clone()), time.is_none_or(|time| time == END));
            let (is_by_end, time) = (time == Some(END), time.map(|added| views::time_in(table, added)));
            datasets.push(Self {
                warehouse,
                standing,
                name,
                is_private: false,
                relation,
                time,
                is_by_end,
                has_current,
            });
        }
        for timeline::Private { name, relation, has_past } in timeline::private(table, with_runs) {
            let (standing, time) = (Some(standing.clone()), has_past.then(|| END.into()));
            datasets.push(Self {
                warehouse,
                standing,
                name,
                is_private: true,
                relation,
                time,
                is_by_end: true,
                has_current: !has_past,
            });
        }
        Ok(datasets)
    }

    /// The partition of each row that meets `condition`, by their digest. `name` is an expression.
    fn digested(&self, columns: &[(String, String)], name: &str, condition: &str) -> Result<Vec<Partition>> {
        // DuckDB gives 0 and -1 the same hash in a number of 128 bits.
        let value = |(name, kind): &(String, String)| match kind.starts_with("DECIMAL") || kind == "UUID" {
            true => format!("CAST({} AS VARCHAR)", ident(name)),
            false => ident(name),
        };
        let sql = format!(
            "SELECT {name}, count(*), CAST(sum(hash(hash({}))) AS VARCHAR) FROM {} WHERE {condition} GROUP BY 1 ORDER BY 1",
            columns.iter().map(value).format(", "),
            self.relation
        );
        let found: Vec<(String, u64, String)> = self.warehouse.rows(&sql, |row| row.try_into())?;
        Ok(found.into_iter().map(|(name, rows, hash)| partition(name, columns, &format!("{rows} {hash}"))).collect())
    }
}

/// `rows` stands for them.
fn partition(name: String, columns: &[(String, String)], rows: &str) -> Partition {
    Partition { name, digest: format!("{}-{:032x}", shape(columns), xxh3_128(rows.as_bytes())) }
}

/// How the digest of each partition with these columns starts.
fn shape(columns: &[(String, String)]) -> String {
    format!("{:016x}", xxh3_128(serde_json::json!(columns).to_string().as_bytes()) as u64)
}

fn month_of(time: &str) -> String {
    format!("strftime(make_timestamp(epoch_us({time})), '%Y-%m')")
}

fn start_of(month: &str) -> String {
    format!("CAST({} AS TIMESTAMPTZ)", format!("{month}-01 00:00:00+00").sql())
}

impl Dataset for StoredDataset<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn definition(&self) -> &str {
        self.standing.as_ref().and_then(|standing| standing.table.views_digest.as_deref()).unwrap_or_default()
    }

    fn position(&self) -> &str {
        self.standing.as_ref().map_or("", |standing| &standing.text)
    }

    fn partitions(&self, position: &str, earlier: &[Partition]) -> Result<Vec<Partition>> {
        let columns = &self.warehouse.describe(&self.relation)?;
        let (shape, empty) = (shape(columns), partition(CURRENT.into(), columns, ""));
        let Some(standing) = &self.standing else {
            return Ok(vec![self.digested(columns, &CURRENT.sql(), "true")?.pop().unwrap_or(empty)]);
        };
        let is_comparable = !earlier.is_empty() && earlier.iter().all(|old| old.digest.starts_with(&shape));
        // The months before this one are as they were. `None` if any may have changed.
        let settled = match if is_comparable { standing.since(position)? } else { Since::Restated } {
            Since::Nothing => return Ok(earlier.to_vec()),
            Since::InOrder(new) if self.is_by_end && self.time.is_some() && !standing.table.shows_newest_in_past() => {
                Some(new.first_end.map_or_else(|| CURRENT.into(), |end| end.format("%Y-%m").to_string()))
            }
            _ => None,
        };
        let is_settled = |old: &&Partition| settled.as_ref().is_some_and(|settled| old.name < *settled);
        let mut partitions = earlier.iter().filter(is_settled).cloned().collect_vec();
        if let Some(time) = &self.time
            && settled.as_deref() != Some(CURRENT)
        {
            let condition = settled
                .map_or_else(|| format!("{time} IS NOT NULL"), |month| format!("{time} >= {}", start_of(&month)));
            partitions.extend(self.digested(columns, &month_of(time), &condition)?);
        }
        // Nearly every change reaches the current rows, and a digest of them would take half as long as writing them.
        if self.has_current {
            partitions.push(partition(CURRENT.into(), columns, &standing.text));
        }
        Ok(if partitions.is_empty() { vec![empty] } else { partitions })
    }

    fn write_parquet(&self, partitions: &[(&str, PathBuf)]) -> Result<Vec<u64>> {
        let Self { warehouse, relation, .. } = self;
        let months = partitions.iter().map(|(name, _)| *name).filter(|name| *name != CURRENT).collect_vec();
        let mut past = String::new();
        if let Some((time, first)) = self.time.as_ref().zip(months.iter().min()) {
            past = format!(
                "(SELECT *, {} AS _annals_month FROM {relation} WHERE {time} >= {} AND _annals_month IN ({}))",
                month_of(time),
                start_of(first),
                months.iter().map(Literal::sql).format(", ")
            );
        }
        if months.len() > 1 {
            // The relation is read once for them all.
            warehouse.execute(&format!(
                "CREATE OR REPLACE TEMP TABLE _annals_months AS FROM {past} ORDER BY _annals_month"
            ))?;
            past = "_annals_months".into();
        }
        let write = |(name, path): &(&str, PathBuf)| {
            let query = match &self.time {
                None => format!("FROM {relation}"),
                Some(time) if *name == CURRENT => format!("FROM {relation} WHERE {time} IS NULL"),
                Some(_) => format!("SELECT * EXCLUDE (_annals_month) FROM {past} WHERE _annals_month = {}", name.sql()),
            };
            let write = if self.is_private { Warehouse::write_compact_parquet } else { Warehouse::write_parquet };
            warehouse.unordered(|| write(warehouse, &query, path))
        };
        let rows = partitions.iter().map(write).collect();
        if months.len() > 1 {
            warehouse.execute("DROP TABLE temp._annals_months")?;
        }
        rows
    }
}
