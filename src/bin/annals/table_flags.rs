//! A table's settings as flags. Each has the name of its key in annals.toml.

use annals::{
    Engine, FirstVersion, Format, Layout, Names, OnBadRow, OnNewColumn, OnSchemaChange, Result, Settings, Strategy,
};
use clap::Args;
use itertools::Itertools;

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct ReadingFlags {
    /// The columns that identify a row. A table remembers them
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,
    /// The table has no key. Equal rows are counted, and not merged
    #[arg(long, conflicts_with = "key")]
    keyless: bool,
    /// The only columns that are read, beside the key
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Apply trim, lower, nfc or round(2) to a column before comparing, as in name=trim,lower. Repeat it for more
    #[arg(long, value_name = "COLUMN=STEPS", value_parser = pair)]
    normalize: Vec<(String, String)>,
    /// The files' format [default: by their extension; for stdin, csv]
    #[arg(long)]
    format: Option<Format>,
    /// A workbook's sheet [default: the only one that has the key]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// What happens to a row that cannot be loaded [default: fail]
    #[arg(long, value_name = "ACTION")]
    on_bad_row: Option<OnBadRow>,
    /// Of two rows with one key, keep the one with the greater value in this column
    #[arg(long, value_name = "COLUMN")]
    latest_by: Option<String>,
    /// A soft-delete column: true or a time means that the row is gone
    #[arg(long, value_name = "COLUMN")]
    deleted: Option<String>,
    /// Columns that are never read or stored
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Store a column under another name. Repeat it for more
    #[arg(long, value_name = "SOURCE=STORED", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// Give a column a type, such as zip=text. Repeat it for more
    #[arg(long, value_name = "COLUMN=TYPE", value_parser = pair)]
    types: Vec<(String, String)>,
    /// The character between fields, or \t [default: the comma, semicolon, tab or bar that fits the header]
    #[arg(long, value_name = "CHARACTER", allow_hyphen_values = true)]
    delimiter: Option<String>,
    /// The character around a field, or '' for none [default: "]
    #[arg(long, value_name = "CHARACTER")]
    quote: Option<String>,
    /// The character before a quote within quotes [default: another quote]
    #[arg(long, value_name = "CHARACTER")]
    escape: Option<String>,
    /// What stands for NULL in any column [default: NULL, \N, NaN, NA and N/A, among numbers, dates and booleans]
    #[arg(long, value_name = "WORDS", value_delimiter = ',', allow_hyphen_values = true)]
    null: Option<Vec<String>>,
    /// The columns of a file that has no header
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    header: Vec<String>,
    /// How many lines at the end are no rows
    #[arg(long, value_name = "N")]
    skip_footer: Option<u16>,
    /// Where a JSON file has its rows, such as /data [default: the one array of objects that have the key]
    #[arg(long, value_name = "POINTER")]
    rows: Option<String>,
    /// A text file's encoding, such as gbk [default: UTF-8, or what a byte-order mark says]
    #[arg(long)]
    encoding: Option<String>,
    /// The decimal mark: . or ,
    #[arg(long, value_name = "MARK")]
    decimal: Option<char>,
    /// How dates are written, such as %d/%m/%Y
    #[arg(long, value_name = "PATTERN")]
    date_format: Option<String>,
    /// The zone of zone-less timestamps in the data [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Storing")]
pub(crate) struct StoringFlags {
    /// The shape in which history is kept [default: new-row]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// What compares and stores the rows. Another one moves the table there [default: the one that has it, else duckdb]
    #[arg(long)]
    engine: Option<Engine>,
    /// Columns that are stored as an HMAC under the config's hash_key
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    hash: Vec<String>,
    /// Of a table with several sources, the one that the files are of
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// The column that is to hold that name. It is part of the key
    #[arg(long, value_name = "COLUMN")]
    source_column: Option<String>,
    /// Where the time is in a path, such as t_%d%m%Y, or '' if it holds none
    #[arg(long, value_name = "PATTERN")]
    name_format: Option<String>,
    /// The files hold only changed rows, so absence means nothing
    #[arg(long)]
    delta: bool,
    /// The column that dates each row of a delta
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// Of change events from several tables, the one to take [default: the one of the same name, or the only one]
    #[arg(long, value_name = "TABLE")]
    events_of: Option<String>,
    /// Each file is complete only for the values of these columns that it contains
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    scope: Vec<String>,
    /// Columns that change in place in the current version
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    overwrite: Vec<String>,
    /// Columns that change in every version
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    punch_through: Vec<String>,
    /// Where new-column puts earlier values [default: previous]
    #[arg(long)]
    layout: Option<Layout>,
    /// How many values of a column the append layout shows [default: 10]
    #[arg(long, value_name = "N")]
    max_values: Option<u16>,
    /// How a new column's first values are stored [default: version]
    #[arg(long, value_name = "ACTION")]
    on_new_column: Option<OnNewColumn>,
    /// What happens when a column is added, dropped or widened [default: warn]
    #[arg(long, value_name = "ACTION")]
    on_schema_change: Option<OnSchemaChange>,
    /// The share of live keys that one snapshot may end [default: 50]
    #[arg(long, value_name = "PERCENT")]
    max_delete_percent: Option<u8>,
    #[command(flatten)]
    showing: ShowingFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Showing")]
struct ShowingFlags {
    /// When a key's first version starts [default: observed]
    #[arg(long, value_name = "START")]
    first_version: Option<FirstVersion>,
    /// The column that has each row's creation time, for --first-version created
    #[arg(long, value_name = "COLUMN", requires = "first_version")]
    created: Option<String>,
    /// What valid_to has while a version is open, such as 9999-12-31, or '' for NULL
    #[arg(long, value_name = "TIME")]
    open_end: Option<String>,
    /// Give an added column another name, as in valid_from=dbt_valid_from. Repeat it for more
    #[arg(long, value_name = "ADDED=NAME", value_parser = pair)]
    column_names: Vec<(String, String)>,
    /// Columns whose newest value each version also has, as COLUMN_current, or '' for none
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    current: Vec<String>,
}

impl ShowingFlags {
    fn over(self, settings: Settings) -> Settings {
        let Self { first_version, created, open_end, column_names, current } = self;
        Settings {
            first_version,
            created,
            open_end,
            column_names: column_names.into_iter().collect(),
            current,
            ..settings
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Storing")]
pub(crate) struct ImportFlags {
    /// The columns that identify a row [default: the config's]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,
    /// The shape in which history is kept [default: new-row]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// Columns that are never read or stored
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Store a column under another name. Repeat it for more
    #[arg(long, value_name = "SOURCE=STORED", value_parser = pair)]
    rename: Vec<(String, String)>,
    /// The zone of zone-less timestamps, those that date the versions too [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    #[command(flatten)]
    showing: ShowingFlags,
}

impl ImportFlags {
    pub(crate) fn settings(self) -> Settings {
        let Self { key, strategy, ignore, rename, timezone, showing } = self;
        showing.over(Settings {
            key,
            strategy,
            ignore,
            rename: rename.into_iter().collect(),
            timezone,
            ..Settings::default()
        })
    }
}

impl ReadingFlags {
    pub(crate) fn settings(self) -> Settings {
        let normalize = self.normalize.into_iter().into_group_map().into_iter();
        Settings {
            key: self.key,
            keyless: self.keyless.then_some(true),
            columns: self.columns,
            normalize: normalize.map(|(name, steps)| (name, Names::Several(steps))).collect(),
            format: self.format,
            sheet: self.sheet,
            on_bad_row: self.on_bad_row,
            latest_by: self.latest_by,
            deleted: self.deleted,
            ignore: self.ignore,
            rename: self.rename.into_iter().collect(),
            types: self.types.into_iter().collect(),
            delimiter: self.delimiter,
            quote: self.quote,
            escape: self.escape,
            null: self.null,
            header: self.header,
            skip_footer: self.skip_footer,
            rows: self.rows,
            encoding: self.encoding,
            decimal: self.decimal,
            date_format: self.date_format,
            timezone: self.timezone,
            ..Settings::default()
        }
    }
}

impl StoringFlags {
    pub(crate) fn over(self, reading: Settings) -> Settings {
        Settings {
            strategy: self.strategy,
            engine: self.engine,
            hash: self.hash,
            source: self.source.map(Names::One),
            source_column: self.source_column,
            name_format: self.name_format,
            delta: self.delta.then_some(true),
            time: self.time,
            events_of: self.events_of,
            scope: self.scope,
            overwrite: self.overwrite,
            punch_through: self.punch_through,
            layout: self.layout,
            max_values: self.max_values,
            on_new_column: self.on_new_column,
            on_schema_change: self.on_schema_change,
            max_delete_percent: self.max_delete_percent,
            ..self.showing.over(reading)
        }
    }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (left, right) = text.rsplit_once('=').ok_or("join the two with =")?;
    Ok((left.into(), right.into()))
}
