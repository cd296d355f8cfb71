//! One relation as a folder of Parquet files, of which only those that changed are written.

use std::fs;
use std::path::Path;

use annals_core::config::{Engine, Strategy};
use annals_core::error::{OrFail, Result};
use annals_core::fs::atomic;
use annals_core::sql::{Literal, ident};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use super::manifest::{Listing, Part};
use crate::table::{Column, Role, Table};
use crate::views;
use crate::warehouse::Warehouse;

/// The partition of the rows that have no time to go by.
pub const CURRENT: &str = "current";
/// Neither the rejects, the statements nor the salt of the forgotten keys' digests leave the warehouse.
pub(super) const BOOKKEEPING: [&str; 5] = ["tables", "stored_columns", "runs", "run_columns", "retired"];

pub(super) struct Dataset {
    pub(super) name: String,
    relation: String,
    /// The column by whose month it is partitioned.
    time: Option<&'static str>,
    /// Empty if only its rows can tell whether it has changed.
    state: String,
}

/// What analysts read, and what `reader` does.
pub(super) fn all(warehouse: &Warehouse) -> Result<(Vec<Dataset>, Vec<Dataset>)> {
    let whole = |name: &str| Dataset {
        name: name.into(),
        // A refusal quotes rows that were never stored.
        relation: match name {
            "runs" => "(SELECT * REPLACE (if(error IS NULL, NULL, 'not published') AS error) FROM _annals.runs)".into(),
            _ => format!("_annals.{name}"),
        },
        time: None,
        state: String::new(),
    };
    let (mut public, mut private) = (Vec::new(), Vec::from(BOOKKEEPING.map(whole)));
    // A table on Spark is in this layout already, in its own storage.
    for table in Table::every(warehouse)?.into_iter().filter(|table| table.engine() == Engine::Duckdb) {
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
            public.push(Dataset { name, relation, time, state: state.clone() });
        }
        let [open, closed] = visible_timeline(&table);
        for (name, relation, time) in [(table.open(), open, None), (table.closed(), closed, Some("valid_to"))] {
            private.push(Dataset { name, relation, time, state: state.clone() });
        }
    }
    Ok((public, private))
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

impl Dataset {
    /// `folder` is within `root`. Also returns how many files were written.
    pub(super) fn write(
        &self,
        warehouse: &Warehouse,
        (root, folder): (&Path, &Path),
        before: Option<&Listing>,
    ) -> Result<(Listing, u64)> {
        let mut files = match before {
            Some(before) if !self.state.is_empty() && before.state == self.state => before.files.clone(),
            _ => self.partitions(warehouse)?,
        };
        let same_as = |file: &Part| {
            let mut earlier = before.iter().flat_map(|before| &before.files);
            earlier.find(|old| (&old.partition, &old.digest) == (&file.partition, &file.digest) && old.is_whole(root))
        };
        let stale =
            files.iter().filter(|file| same_as(file).is_none()).map(|file| file.partition.clone()).collect_vec();
        let months = self.gather(warehouse, &stale)?;
        for file in &mut files {
            let within = root.join(folder).join(&file.partition);
            file.path = folder.join(&file.partition).join("data.parquet");
            let (path, doing) = (root.join(&file.path), format!("cannot write in {}", within.display()));
            fs::create_dir_all(&within).or_fail(&doing)?;
            match (same_as(file), self.time) {
                (Some(old), _) => fs::hard_link(root.join(&old.path), &path).map(|()| 0).or_fail(&doing),
                (None, None) => warehouse.write_parquet(&format!("FROM {}", self.relation), &path),
                (None, Some(time)) if file.partition == CURRENT => {
                    warehouse.write_parquet(&format!("FROM {} WHERE {time} IS NULL", self.relation), &path)
                }
                (None, Some(_)) => {
                    warehouse.write_parquet(&format!("{months} WHERE _annals_month = '{}'", file.partition), &path)
                }
            }?;
            atomic::sync(&path).and_then(|()| atomic::sync(&within))?;
            annals_core::failpoint::at("file-published");
            file.bytes = path.metadata().or_fail(&doing)?.len();
        }
        warehouse.execute("DROP TABLE IF EXISTS temp._annals_months")?;
        root.join(folder).ancestors().take(2).try_for_each(atomic::sync)?;
        Ok((Listing { state: self.state.clone(), files }, stale.len() as u64))
    }

    fn month(&self) -> String {
        self.time.map_or_else(
            || "CAST(NULL AS VARCHAR)".into(),
            |time| format!("strftime(make_timestamp(epoch_us({time})), '%Y-%m')"),
        )
    }

    /// The files that it should have, without their paths and sizes. An empty relation has one, for its columns.
    fn partitions(&self, warehouse: &Warehouse) -> Result<Vec<Part>> {
        let columns = warehouse.describe(&self.relation)?;
        let sql = format!(
            "SELECT coalesce({}, '{CURRENT}'), count(*), CAST(sum(hash(hash(*COLUMNS(*)))) AS VARCHAR) FROM {} GROUP BY 1 ORDER BY 1",
            self.month(),
            self.relation
        );
        let mut found: Vec<(String, u64, String)> = warehouse.rows(&sql, |row| row.try_into())?;
        found.extend(found.is_empty().then(|| (CURRENT.into(), 0, String::new())));
        let part = |(partition, rows, hash)| {
            let digest = format!("{:032x}", xxh3_128(serde_json::json!([columns, rows, hash]).to_string().as_bytes()));
            Part { partition, rows, digest, bytes: 0, path: Default::default() }
        };
        Ok(found.into_iter().map(part).collect())
    }

    /// Reads the relation once for all the months among `partitions`. Returns a query that awaits its WHERE clause.
    fn gather(&self, warehouse: &Warehouse, partitions: &[String]) -> Result<&'static str> {
        let months = partitions.iter().filter(|partition| *partition != CURRENT).map(Literal::sql).join(", ");
        if !months.is_empty() {
            warehouse.execute(&format!(
                "CREATE OR REPLACE TEMP TABLE _annals_months AS
                 SELECT *, {} AS _annals_month FROM {} WHERE _annals_month IN ({months}) ORDER BY _annals_month",
                self.month(),
                self.relation
            ))?;
        }
        Ok("SELECT * EXCLUDE (_annals_month) FROM _annals_months")
    }
}
