//! The relations that a sink can take whole.

use std::path::PathBuf;

use annals_core::config::{EngineKind, Strategy};
use annals_core::error::Result;
use annals_core::published::CURRENT;
use annals_core::sink::{Dataset, Partition};
use annals_core::sql::{Literal, ident};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use crate::table::{Column, Role, Table};
use crate::views;
use crate::warehouse::Warehouse;

/// Neither the rejects, the statements nor the salt of the forgotten keys' digests leave the warehouse.
pub(crate) const PUBLISHED_CATALOG: [&str; 5] = ["tables", "stored_columns", "runs", "run_columns", "retired"];

struct StoredDataset<'a> {
    warehouse: &'a Warehouse,
    name: String,
    is_private: bool,
    relation: String,
    /// The column by whose month it is partitioned.
    time: Option<&'static str>,
    state: String,
}

pub(super) fn all(warehouse: &Warehouse) -> Result<Vec<Box<dyn Dataset + '_>>> {
    let whole = |name: &str| StoredDataset {
        warehouse,
        name: name.into(),
        is_private: true,
        // A refusal quotes rows that were never stored.
        relation: match name {
            "runs" => "(SELECT * REPLACE (if(error IS NULL, NULL, 'not published') AS error) FROM _annals.runs)".into(),
            _ => format!("_annals.{name}"),
        },
        time: None,
        state: String::new(),
    };
    let mut datasets = Vec::from(PUBLISHED_CATALOG.map(whole));
    // A table on Spark is in this layout already, in its own storage.
    for table in Table::every(warehouse)?.into_iter().filter(|table| table.engine() == EngineKind::Duckdb) {
        // The time tells this run from one of its number that a restored backup has replaced, and from its own
        // earlier batches. The first number tells these files from format 1's, which had every stored value.
        let last_run = format!(
            "SELECT concat('2 ', max(run), '@', epoch_us(max(finished_at))) FROM _annals.runs WHERE table_name = {} AND status = 'loaded'",
            table.name.sql()
        );
        let state: String = warehouse.one(&last_run, |row| row.get(0))?;
        let shapes: &[_] = match table.strategy() {
            Strategy::NewRow => &[("", Some("valid_to"))],
            Strategy::HistoryTable => &[("", None), ("_history", Some("valid_to"))],
            Strategy::ChangeTable => &[("", None), ("_changes", Some("changed_at"))],
            Strategy::Overwrite | Strategy::NewColumn => &[("", None)],
        };
        for &(suffix, time) in shapes {
            let name = format!("{}{suffix}", table.name);
            let relation = warehouse.portable(&format!("main.{}", ident(&name)))?;
            datasets.push(StoredDataset { warehouse, name, is_private: false, relation, time, state: state.clone() });
        }
        let [open, closed] = visible_timeline(&table);
        for (name, relation, time) in [(table.open(), open, None), (table.closed(), closed, Some("valid_to"))] {
            datasets.push(StoredDataset {
                warehouse,
                name: name.to_string(),
                is_private: true,
                relation,
                time,
                state: state.clone(),
            });
        }
    }
    Ok(datasets.into_iter().map(|dataset| Box::new(dataset) as _).collect())
}

/// The open and the closed segments, with only the values that a view or a macro can show.
fn visible_timeline(table: &Table) -> [String; 2] {
    let values = |punched: &str| {
        let value = |column: &Column| match column.role {
            Role::Ignored => format!("CAST(NULL AS {}) AS {}", column.column_type.sql(), column.stored()),
            Role::PunchThrough => column.of(punched),
            _ => column.of("s"),
        };
        format!("s.observed_at, s.valid_from, s.version_id, s.run, {}", table.columns.iter().map(value).format(", "))
    };
    let closed = match table.punches_through() {
        true => format!("{} s JOIN {} v USING (version_id)", table.closed(), views::versions(table)),
        false => format!("{} s", table.closed()),
    };
    let is_shown = match table.strategy() {
        Strategy::Overwrite => "false",
        _ if table.has_replaced_values() => "NOT superseded",
        _ => "true",
    };
    [
        format!("(SELECT {} FROM {} s)", values("s"), table.open()),
        format!("(SELECT {}, s.valid_to, end_run, superseded FROM {closed} WHERE {is_shown})", values("v")),
    ]
}

impl StoredDataset<'_> {
    fn month(&self) -> String {
        self.time.map_or_else(
            || "CAST(NULL AS VARCHAR)".into(),
            |time| format!("strftime(make_timestamp(epoch_us({time})), '%Y-%m')"),
        )
    }
}

impl Dataset for StoredDataset<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn state(&self) -> &str {
        &self.state
    }

    fn partitions(&self) -> Result<Vec<Partition>> {
        let columns = self.warehouse.describe(&self.relation)?;
        let sql = format!(
            "SELECT coalesce({}, '{CURRENT}'), count(*), CAST(sum(hash(hash(*COLUMNS(*)))) AS VARCHAR) FROM {} GROUP BY 1 ORDER BY 1",
            self.month(),
            self.relation
        );
        let mut found: Vec<(String, u64, String)> = self.warehouse.rows(&sql, |row| row.try_into())?;
        found.extend(found.is_empty().then(|| (CURRENT.into(), 0, String::new())));
        let partition = |(name, rows, hash)| {
            let digest = format!("{:032x}", xxh3_128(serde_json::json!([columns, rows, hash]).to_string().as_bytes()));
            Partition { name, rows, digest }
        };
        Ok(found.into_iter().map(partition).collect())
    }

    fn write_parquet(&self, partitions: &[(&str, PathBuf)]) -> Result<()> {
        let Self { warehouse, relation, .. } = self;
        let months = partitions.iter().filter(|(name, _)| *name != CURRENT).map(|(month, _)| month.sql()).join(", ");
        if !months.is_empty() {
            // The relation is read once for them all.
            warehouse.execute(&format!(
                "CREATE OR REPLACE TEMP TABLE _annals_months AS
                 SELECT *, {} AS _annals_month FROM {relation} WHERE _annals_month IN ({months}) ORDER BY _annals_month",
                self.month()
            ))?;
        }
        for (name, path) in partitions {
            let query = match self.time {
                None => format!("FROM {relation}"),
                Some(time) if *name == CURRENT => format!("FROM {relation} WHERE {time} IS NULL"),
                Some(_) => {
                    format!("SELECT * EXCLUDE (_annals_month) FROM _annals_months WHERE _annals_month = {}", name.sql())
                }
            };
            warehouse.write_parquet(&query, path)?;
        }
        warehouse.execute("DROP TABLE IF EXISTS temp._annals_months")
    }
}
