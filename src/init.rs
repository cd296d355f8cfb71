//! `annals init`: a config from a source's catalog.

use std::fmt::Write as _;
use std::fs::OpenOptions;
use std::io::Write as _;
use std::path::Path;

use annals_connectors::listed::Listed;
use annals_connectors::registry;
use annals_connectors::sql::connection::Connection;
use annals_connectors::sql::dialect::Zone;
use annals_connectors::sql::server::Server;
use annals_connectors::sql::{DbColumn, TableRead, catalog};
use annals_core::config::{Config, DEFAULT_FILE, DEFAULT_WAREHOUSE, Plan, Settings, SourceConfig};
use annals_core::error::{Error, OrFail, Result, counted};
use annals_core::fs::Access;
use annals_core::sql;
use annals_core::value::ColumnType;
use itertools::Itertools;

use crate::options::Options;

/// Column names without case or punctuation, likeliest first.
const UPDATED: &str = "updatedat lastupdate lastupdated lastupdatedat modifiedat lastmodified lastmodifiedat lastmodifieddate updatetime \
    updatedtime updatedon updateddate updatedate modifiedon modifieddate modifytime datemodified dateupdated gmtmodified updated modified";
const CREATED: &str =
    "createdat createdate createddate createtime createdtime createdon insertedat datecreated gmtcreate created";
const ADDED_COLUMNS: [&str; 4] = ["valid_from", "valid_to", "is_current", "version_id"];

/// Writes a config for the tables of the database at `url`, and returns a line that sums it up.
pub fn init(url: &str, options: &Options) -> Result<String> {
    let (config, warehouse) =
        (options.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE)), options.warehouse.as_deref());
    if config.exists() {
        return Err(
            Error::usage(format!("{} exists already", config.display())).with_hint("name a new file with --config")
        );
    }
    let source = SourceConfig { url: Some(url.into()), ..SourceConfig::default() };
    let Some(server) = registry::connector(&Config::default(), "db", &source)?.into_server() else {
        return Err(Error::usage("init needs a database"));
    };
    // It reads no rows, and each table's run is refused by itself.
    let server = Server { row_security: true, ..server };
    let mut connection = Connection::open(&server, Access::Read)?;
    let url = match server.endpoint.file() {
        // A path in the config is relative to it.
        Some(path) if config.parent().is_some_and(|folder| folder != Path::new("")) => {
            format!("sqlite://{}", std::path::absolute(path).or_fail("finding the source")?.display())
        }
        _ => url.into(),
    };
    let mut text = header(&url, &warehouse.map_or_else(|| Ok(own_warehouse(config)), sql::absolute)?, &connection.zone);
    let whole_server =
        !connection.database.dialect().schemas_are_databases() || connection.tables.iter().all(|table| !table.in_reach);
    let tables = connection
        .tables
        .iter()
        .filter(|table| (table.in_reach || whole_server) && !table.name.starts_with("_annals_"))
        .cloned()
        .collect_vec();
    let (mut names, mut left_out) = (Vec::new(), 0);
    for table in &tables {
        let name = free_name(table, &names);
        let (section, fault) = section(&mut connection, table, &name)?;
        let _ = match fault {
            None => write!(text, "\n{section}"),
            Some(why) => {
                write!(text, "\n# Left out: {why}\n{}", section.lines().map(|line| format!("# {line}\n")).join(""))
            }
        };
        left_out += u64::from(fault.is_some());
        names.push(name);
    }
    if tables.is_empty() {
        return Err(Error::failed("this user sees no tables in the source")
            .with_hint("check the database's name in the url, and the user's grants"));
    }
    write_privately(config, &text)?;
    let kept = counted(tables.len() as u64 - left_out, "table");
    Ok(format!("Wrote {} with {kept}, and {left_out} commented out. Next: annals run\n", config.display()))
}

/// A file beside the config that is named after it, and that no other config is given.
fn own_warehouse(config: &Path) -> String {
    if config.file_name().is_some_and(|name| name == DEFAULT_FILE) {
        return DEFAULT_WAREHOUSE.into();
    }
    let name = config.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".toml").unwrap_or(&name);
    let names = [format!("{stem}.duckdb")].into_iter().chain((2..).map(|number| format!("{stem}-{number}.duckdb")));
    names
        .into_iter()
        .find(|name| name != DEFAULT_WAREHOUSE && !config.with_file_name(name).exists())
        .unwrap_or_default()
}

fn header(url: &str, warehouse: &str, zone: &Zone) -> String {
    let timezone = match zone {
        Zone::Named(zone) => format!(
            "# The zone of timestamps that have none. This is the server's, and the application may use another.\ntimezone = \"{zone}\""
        ),
        Zone::Guessed(_) => {
            "# The zone in which the application writes timestamps that have none.\n# timezone = \"UTC\"".into()
        }
    };
    format!(
        "# Each table keeps one row a version unless it sets another strategy:\n\
         # overwrite, new-column, change-table or history-table.\n\
         warehouse = {}\n\n\
         [sources.db]\n# Keep a password out of this file by writing ${{NAME}}, which reads the environment.\nurl = {}\n{timezone}\n",
        quoted(warehouse),
        quoted(url)
    )
}

fn quoted(text: &str) -> String {
    // JSON's escapes are TOML's too, and keep the text on one line.
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn bare(name: &str) -> String {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') { name.into() } else { quoted(name) }
}

/// A name whose views clash with no other table's.
fn free_name(table: &Listed, taken: &[String]) -> String {
    let stem = |name: &str| name.trim().to_lowercase().trim_end_matches("_current").to_owned();
    let wanted = table.path().replace('.', "_").replacen("_annals", "annals", 1);
    let candidates = [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
    candidates.into_iter().find(|name| taken.iter().all(|other| stem(other) != stem(name))).unwrap_or_default()
}

/// Also returns why the table cannot be loaded as it is, if so.
fn section(connection: &mut Connection, table: &Listed, name: &str) -> Result<(String, Option<&'static str>)> {
    let mut lines = vec![format!("[tables.{}]", bare(name)), "source = \"db\"".into()];
    lines.extend((table.path() != name).then(|| format!("from = {}", quoted(&table.path()))));
    let key = catalog::best_key(&mut *connection.database, table)?.filter(|_| !table.is_view);
    let Some(key) = key else {
        let why = match table.is_view {
            true => "it is a view or a partition, so it has no key of its own. Name the columns that identify a row.",
            false => "it has no primary key, and no unique key without NULLs. Name the columns that identify a row.",
        };
        return Ok((lines.join("\n") + "\nkey = []\n", Some(why)));
    };
    lines.push(format!("key = [{}]", key.columns.iter().map(|column| quoted(column)).join(", ")));
    let plan = Plan::new(name, Settings { from: Some(table.path()), ..Settings::default() })?;
    let read = TableRead::begin(&mut *connection.database, &connection.tables, &plan)?;
    let columns = read.kept().into_iter().cloned().collect_vec();
    read.end()?;
    let timestamps =
        columns.iter().filter(|column| is_instant(column) && !key.columns.contains(&column.source.name)).collect_vec();
    match timestamps.iter().copied().find(|column| column.is_auto_updated).or_else(|| named_like(&timestamps, UPDATED))
    {
        Some(updated) => {
            lines.push(format!("capture = \"timestamp\"\nupdated = {}", quoted(&updated.source.name)));
            lines.extend(
                named_like(&timestamps, CREATED).map(|created| format!("created = {}", quoted(&created.source.name))),
            );
        }
        None => lines.push("capture = \"snapshot\"  # no column shows when a row was updated".into()),
    }
    let clashes =
        |name: &&String| ADDED_COLUMNS.contains(&&*name.to_lowercase()) || name.to_lowercase().starts_with("_annals_");
    let renames = columns
        .iter()
        .map(|column| &column.source.name)
        .filter(clashes)
        .map(|name| format!("{} = {}", bare(name), quoted(&format!("source_{name}"))))
        .join(", ");
    lines.extend(
        (!renames.is_empty()).then(|| format!("rename = {{ {renames} }}  # annals adds columns of these names")),
    );
    Ok((lines.join("\n") + "\n", None))
}

/// A date is too coarse to poll by. SQLite keeps its times in columns of any type.
fn is_instant(column: &DbColumn) -> bool {
    let column_type = column.source.column_type;
    column_type != ColumnType::Date
        && (column_type.is_datetime() || column.source.untyped || column.declared.starts_with("TEXT"))
}

fn named_like<'a>(columns: &[&'a DbColumn], names: &str) -> Option<&'a DbColumn> {
    let folded = |column: &DbColumn| column.source.name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    names.split_whitespace().find_map(|name| columns.iter().copied().find(|column| folded(column) == name))
}

/// The url may hold a password.
fn write_privately(path: &Path, text: &str) -> Result<()> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
        .write(true)
        .create_new(true)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .or_fail(format_args!("cannot write {}", path.display()))
}
