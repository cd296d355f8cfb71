//! `history.duckdb`: the tables' views and macros over their published files. It has no rows of its own.

use std::collections::BTreeMap;
use std::path::Path;

use annals_core::config::Strategy;
use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::scratch::{CONTENT, Scratch};
use annals_core::sink::ViewFiles;
use annals_core::sql::{self, Literal, ident};
use itertools::Itertools;

use super::timeline;
use crate::table::Table;
use crate::views;
use crate::warehouse::{STORAGE, Warehouse};

/// The variable in which a reader can say where the folder is on its own machine.
const ROOT: &str = "annals_folder";

/// `datasets` has the relation of each in the warehouse, by whether it is private and by its name.
pub(crate) fn write(
    warehouse: &Warehouse,
    tables: &[&Table],
    datasets: &BTreeMap<(bool, String), String>,
    files: &ViewFiles,
    path: &Path,
) -> Result<()> {
    let (scratch, target) = (Scratch::beside(path)?, Warehouse::bare(Default::default())?);
    target.execute(&format!(
        "ATTACH {} AS history (TYPE duckdb, {STORAGE}, BLOCK_SIZE 16384); USE history",
        sql::path(path)?
    ))?;
    let mut readers = BTreeMap::new();
    for (number, (dataset, relation)) in datasets.iter().enumerate() {
        // DuckDB reads a view's files when it is made, and these are not in place yet. So an empty file stands in.
        let (variable, sample) =
            (format!("_annals_sample_{number}"), scratch.path().join(format!("{CONTENT}{number}")));
        warehouse.write_parquet(&format!("FROM {relation} LIMIT 0"), &sample)?;
        target.execute(&format!("SET VARIABLE {variable} = [{}]", sql::unglobbed(&sample)?))?;
        let root = format!("coalesce(getvariable('{ROOT}'), {})", files.root.sql());
        let paths = files
            .datasets
            .get(dataset)
            .into_iter()
            .flatten()
            .map(|file| format!("{root} || {}", format!("/{file}").sql()));
        let paths = format!("coalesce(getvariable('{variable}'), [{}])", paths.format(", "));
        readers.insert(dataset, format!("read_parquet({paths}, hive_partitioning = false)"));
    }
    let read = |is_private: bool, name: &str| readers.get(&(is_private, name.to_owned())).cloned();
    for table in tables {
        let missing = || Error::failed(format!("a dataset of {} is missing", table.name));
        let versions = timeline::versions(table, &read).ok_or_else(missing)?;
        let mut statements = vec![format!(
            "CREATE VIEW {} AS SELECT {} FROM {versions} v WHERE valid_to IS NULL",
            ident(&format!("{}_current", table.name)),
            table.all_named("v")
        )];
        for (suffix, _) in views::published_suffixes(table.strategy()) {
            let name = format!("{}{suffix}", table.name);
            let columns = warehouse.describe(&format!("main.{}", ident(&name)))?.into_iter();
            let columns =
                columns.map(|(name, kind)| format!("{} AS {}", timeline::restored(&name, &kind), ident(&name)));
            let files = read(false, &name).ok_or_else(missing)?;
            statements.push(format!("CREATE VIEW {} AS SELECT {} FROM {files}", ident(&name), columns.format(", ")));
        }
        if table.strategy() != Strategy::Overwrite {
            statements.push(views::as_of_macro(table, &versions)?);
        }
        target.execute(&statements.join("; "))?;
    }
    target.execute("USE memory; CHECKPOINT history; DETACH history")?;
    // A tool that stored its own work in it would lose that at the next publish.
    let mut permissions = path.metadata().or_fail("cannot write the views")?.permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(path, permissions).or_fail("cannot write the views")
}
