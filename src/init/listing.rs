//! The tables of a source that a config is to have, and those of them that it lacks.

use annals_connectors::listed::Listed;
use annals_connectors::registry;
use annals_connectors::sql::catalog;
use annals_connectors::sql::connection::Connection;
use annals_connectors::sql::server::Server;
use annals_core::config::{Config, SourceConfig, matches_name, same_name};
use annals_core::error::{Error, Result, counted, did_you_mean};
use annals_core::fs::Access;
use itertools::Itertools;

use super::section::{bare, quoted};

/// How many names a message lists.
const MOST_NAMED: usize = 10;

/// An open database.
pub(super) struct Listing {
    pub(super) server: Server,
    pub(super) connection: Connection,
}

impl Listing {
    /// `None` unless the source is a database.
    pub(super) fn open(config: &Config, name: &str, source: &SourceConfig) -> Result<Option<Self>> {
        let Some(server) = registry::connector(config, name, source)?.into_server() else { return Ok(None) };
        // It reads no rows, and each table's run is refused by itself.
        let server = Server { row_security: true, ..server };
        Ok(Some(Self { connection: Connection::open(&server, Access::Read)?, server }))
    }

    /// The tables in some schemas whose names match some patterns. None of either means all. A partition is read
    /// through its table.
    pub(super) fn tables(&self, schemas: &[String], patterns: &[String]) -> Result<Vec<Listed>> {
        let Connection { database, tables, .. } = &self.connection;
        let known = || tables.iter().map(|table| table.schema.as_str()).unique();
        if let Some(unknown) = schemas.iter().find(|schema| !known().any(|known| matches_name(schema, known))) {
            return Err(Error::usage(format!("this user sees no tables in a schema {unknown:?}")).with_hint(format!(
                "{}The schemas are: {}",
                did_you_mean(unknown, known()),
                known().join(", ")
            )));
        }
        let whole_server = !database.dialect().schemas_are_databases() || tables.iter().all(|table| !table.in_reach);
        let is_wanted = |table: &&Listed| {
            let is_in_schema = match schemas {
                [] => table.in_reach || whole_server,
                _ => schemas.iter().any(|schema| matches_name(schema, &table.schema)),
            };
            let matches =
                |pattern: &String| matches_name(pattern, &table.name) || matches_name(pattern, &table.whole_name());
            let is_own = table.name.starts_with("_annals_");
            is_in_schema && (patterns.is_empty() || patterns.iter().any(matches)) && !is_own && !table.is_partition
        };
        Ok(tables.iter().filter(is_wanted).cloned().collect())
    }

    /// Those that the config has no section for, not even one that is commented out.
    pub(super) fn missing_from(&self, config: &Config, mut tables: Vec<Listed>) -> Result<Vec<Listed>> {
        let mut read = Vec::new();
        for name in config.tables.keys() {
            let section = config.table(name)?.unwrap_or_default();
            if section.sources().contains(&self.server.name) {
                read.extend(
                    catalog::find(&self.connection.tables, section.name_in_source(name)).map(Listed::whole_name),
                );
            }
        }
        let lines = config.text.iter().flat_map(|text| text.lines());
        let comments = lines.filter_map(|line| Some(line.trim().strip_prefix('#')?.trim())).collect_vec();
        let is_commented_out = |table: &Listed| {
            let lines = [format!("[tables.{}]", bare(&table.path())), format!("from = {}", quoted(&table.path()))];
            comments.iter().any(|comment| lines.iter().any(|line| same_name(line, comment)))
        };
        let is_log = |table: &Listed| same_name(&table.name, &self.server.statement_log);
        tables.retain(|table| !read.contains(&table.whole_name()) && !is_commented_out(table) && !is_log(table));
        Ok(tables)
    }
}

/// A warning for each database that has tables which the config lacks.
pub(crate) fn warn_of_new_tables(config: &Config) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let is_read = |source: &String| {
        config.tables.values().any(|table| table.source.is_none() || table.sources().contains(source))
    };
    for (name, source) in config.sources().filter(|(name, _)| is_read(name)) {
        let Some(listing) = Listing::open(config, name, source)? else { continue };
        let missing = listing.missing_from(config, listing.tables(&source.schemas, &source.tables)?)?;
        let names = missing.iter().filter(|table| !table.is_view).map(Listed::path).collect_vec();
        if !names.is_empty() {
            let tables = counted(names.len() as u64, "table");
            warnings.push(format!(
                "{name} has {tables} that the config lacks, and that `annals init --update` adds: {}",
                some_of(&names)
            ));
        }
    }
    Ok(warnings)
}

pub(super) fn some_of(names: &[String]) -> String {
    let more = if names.len() > MOST_NAMED { format!(" and {} more", names.len() - MOST_NAMED) } else { String::new() };
    names.iter().take(MOST_NAMED).join(", ") + &more
}
