//! `annals init`: a config from a source's catalog, or the sections that a config lacks.

mod advice;
mod listing;
mod section;

use std::fs::{self, OpenOptions};
use std::io::Write as _;
use std::path::Path;

use annals_connectors::listed::Listed;
use annals_connectors::sql::dialect::Zone;
use annals_core::config::{Config, DEFAULT_FILE, DEFAULT_WAREHOUSE, Settings, SourceConfig};
use annals_core::error::{Error, OrFail, Result, counted};
use annals_core::fs::{atomic, permissions};
use annals_core::sql;
use itertools::Itertools;

use self::listing::{Listing, some_of};
use self::section::{Place, Section, list, quoted, section};
use crate::options::{InitOptions, Options};

pub(crate) use self::listing::warn_of_new_tables;

const SOURCE: &str = "db";

/// Writes a config for the tables of a database, or adds to one those that it lacks. Returns a text that sums it up.
pub fn init(options: &Options, wanted: &InitOptions) -> Result<String> {
    let path = options.config.as_deref().unwrap_or(Path::new(DEFAULT_FILE));
    match (&wanted.url, path.exists(), wanted.update) {
        (_, true, true) => update(path, wanted),
        (Some(url), false, _) => create(path, url, options, wanted),
        (_, true, false) => Err(Error::usage(format!("{} exists already", path.display()))
            .with_hint("--update adds the tables that it lacks. For a new file, name one with --config")),
        (None, false, _) => Err(Error::usage(format!("there is no {} to update", path.display()))
            .with_hint("give a database's URL to write one, or name another with --config")),
    }
}

fn create(
    path: &Path,
    url: &str,
    options: &Options,
    InitOptions { schemas, tables, .. }: &InitOptions,
) -> Result<String> {
    let source = SourceConfig { url: Some(url.into()), ..SourceConfig::default() };
    let mut listing =
        Listing::open(&Config::default(), SOURCE, &source)?.ok_or_else(|| Error::usage("init needs a database"))?;
    let url = match listing.server.endpoint.file() {
        // A path in the config is relative to it.
        Some(file) if path.parent().is_some_and(|folder| folder != Path::new("")) => {
            format!("sqlite://{}", std::path::absolute(file).or_fail("finding the source")?.display())
        }
        _ => url.into(),
    };
    let found = listing.tables(schemas, tables)?;
    if found.is_empty() && !tables.is_empty() {
        return Err(Error::usage(format!("no table matches {}", tables.join(" or "))).with_hint(
            "--tables takes a name, in which * stands for any text. Put it in quotes, so that the shell leaves it",
        ));
    }
    if found.is_empty() {
        return Err(Error::failed("this user sees no tables in the source")
            .with_hint("check the database's name in the url, and the user's grants"));
    }
    let warehouse = options.warehouse.as_deref().map_or_else(|| Ok(own_warehouse(path)), sql::absolute)?;
    let mut text = header(&url, &warehouse, &listing.connection.zone);
    for (setting, names) in
        [("schemas", schemas), ("tables", tables)].into_iter().filter(|(_, names)| !names.is_empty())
    {
        text += &format!("{setting} = {}  # where `init --update` looks\n", list(names));
    }
    let mut written = Written::default();
    written.add(&mut listing, &found, &Place { source: Some(SOURCE), defaults: &Settings::default() })?;
    write_privately(path, &(text + &written.text()))?;
    Ok(format!("Wrote {} with {}", path.display(), written.summary()))
}

/// It only appends, so the file keeps its comments and its order.
fn update(path: &Path, wanted: &InitOptions) -> Result<String> {
    let config = Config::read(Some(path))?;
    let sources = config
        .sources()
        .filter(|(_, source)| source.url.is_some() && (wanted.url.is_none() || source.url == wanted.url));
    let (mut written, mut has_database) =
        (Written { taken: config.tables.keys().cloned().collect(), ..Written::default() }, false);
    // The shards that `[defaults]` lists have the same tables, so the first speaks for all.
    let shards = config.defaults.sources();
    for (name, source) in sources.filter(|(name, _)| !shards.iter().skip(1).contains(name)) {
        let Some(mut listing) = Listing::open(&config, name, source)? else { continue };
        let or_own =
            |given: &Vec<String>, own: &Vec<String>| if given.is_empty() { own.clone() } else { given.clone() };
        let tables =
            listing.tables(&or_own(&wanted.schemas, &source.schemas), &or_own(&wanted.tables, &source.tables))?;
        let (missing, source) =
            (listing.missing_from(&config, tables)?, (!shards.contains(name)).then_some(name.as_str()));
        written.add(&mut listing, &missing, &Place { source, defaults: &config.defaults })?;
        has_database = true;
    }
    if !has_database {
        return Err(Error::usage(format!("{} has no such database", path.display()))
            .with_hint("add it under [sources], and then leave the URL out"));
    }
    if written.sections.is_empty() {
        return Ok(format!("{} lacks no table.\n", path.display()));
    }
    let (file, before) = (atomic::resolved(path), config.text.unwrap_or_default());
    let line_end = if before.contains("\r\n") { "\r\n" } else { "\n" };
    let added = format!("{}{}", if before.ends_with('\n') { "" } else { "\n" }, written.text()).replace('\n', line_end);
    atomic::replace(&file, |fresh| {
        let _ = fs::remove_file(fresh);
        write_privately(fresh, &(before + &added))?;
        Config::read(Some(fresh))
            .map_err(|error| error.about("the new sections do not go with the config, so it was left as it is"))?;
        permissions::inherit(fresh, &file)
    })?;
    let names = written.sections.iter().map(|(name, _)| name.clone()).collect_vec();
    Ok(format!("Added {} to {}: {}", some_of(&names), path.display(), written.summary()))
}

/// The sections of one command, each with its table's name.
#[derive(Default)]
struct Written {
    taken: Vec<String>,
    sections: Vec<(String, Section)>,
}

impl Written {
    fn add(&mut self, listing: &mut Listing, tables: &[Listed], place: &Place) -> Result<()> {
        for table in tables {
            let name = free_name(table, &self.taken);
            self.sections.push((name.clone(), section(&mut listing.connection, table, &name, place)?));
            self.taken.push(name);
        }
        Ok(())
    }

    fn text(&self) -> String {
        self.sections.iter().map(|(_, section)| format!("\n{}", section.text)).join("")
    }

    fn summary(&self) -> String {
        let left_out = self.sections.iter().filter(|(_, section)| section.is_left_out).count() as u64;
        let kept = counted(self.sections.len() as u64 - left_out, "table");
        let point_out = |what: &str, columns: fn(&Section) -> &[String]| {
            let named = self
                .sections
                .iter()
                .flat_map(|(table, section)| columns(section).iter().map(move |name| format!("{table}.{name}")));
            let named = named.collect_vec();
            if named.is_empty() { String::new() } else { format!("{what}: {}\n", some_of(&named)) }
        };
        let advice = [
            point_out("These look like soft deletes, which `deleted` turns into real ones", |it| {
                it.advice.deleted.as_slice()
            }),
            point_out("These look like secrets, which `ignore` keeps out of history", |it| &it.advice.secrets),
            point_out("These look like personal data, which `hash` hides", |it| &it.advice.personal),
        ];
        let next = if advice.concat().is_empty() { " " } else { "\n" };
        let review = if next == " " { "" } else { "Each has a line to uncomment, or can go under [defaults]. " };
        format!("{kept}, and {left_out} commented out.{next}{}{review}Next: annals run\n", advice.concat())
    }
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
        "warehouse = {}\n\
         # hash_key = \"${{ANNALS_HASH_KEY}}\"  # the secret for the columns under hash\n\n\
         # Settings for every table that does not set them. A column that they name need not be in each.\n\
         [defaults]\n\
         # strategy = \"new-row\"  # or overwrite, new-column, change-table or history-table\n\n\
         [sources.{SOURCE}]\n# Keep a password out of this file by writing ${{NAME}}, which reads the environment.\nurl = {}\n{timezone}\n",
        quoted(warehouse),
        quoted(url)
    )
}

/// A name whose views clash with no other table's.
fn free_name(table: &Listed, taken: &[String]) -> String {
    let stem = |name: &str| name.trim().to_lowercase().trim_end_matches("_current").to_owned();
    let wanted = table.path().replace('.', "_").replacen("_annals", "annals", 1);
    let candidates = [wanted.clone()].into_iter().chain((2..).map(|number| format!("{wanted}_{number}")));
    candidates.into_iter().find(|name| taken.iter().all(|other| stem(other) != stem(name))).unwrap_or_default()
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
