//! The settings that take one of a few words.

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
        $(#[$doc])*
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$meta])* $variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

choice! {
    /// The shape in which history is kept.
    Strategy {
        /// One row a live key, and no past.
        #[serde(alias = "type1")]
        #[value(alias = "type1")]
        Overwrite,
        /// One row a version.
        #[default]
        #[serde(alias = "type2")]
        #[value(alias = "type2")]
        NewRow,
        /// One row a live key, with earlier values in further columns.
        #[serde(alias = "type3")]
        #[value(alias = "type3")]
        NewColumn,
        /// Rows as first seen, and a table of what changed.
        ChangeTable,
        /// One row a live key, and a table of versions.
        #[serde(alias = "type4")]
        #[value(alias = "type4")]
        HistoryTable,
    }
}

choice! {
    /// What compares and stores a table's rows.
    #[schemars(rename = "Engine")]
    EngineKind {
        /// This machine, in the warehouse's file.
        #[default]
        Duckdb,
        /// A Spark cluster, in Parquet files.
        Spark,
    }
}

choice! {
    /// Where `new-column` puts earlier values.
    Layout {
        /// `c`, `c_previous` and `c_changed_at`.
        #[default]
        Previous,
        /// `c` keeps its first value, and later ones go to `c_2`, `c_3` and so on.
        Append,
    }
}

choice! {
    /// When a key's first version starts.
    FirstVersion {
        /// When it was first observed.
        #[default] Observed,
        /// At the time in its `created` column, if that is earlier.
        Created,
        /// At 0001-01-01, for the keys of the first load.
        Beginning,
    }
}

choice! {
    /// How changes are found in a database.
    Capture {
        /// Read every row.
        #[default]
        Snapshot,
        /// Read the rows stamped since the last run.
        Timestamp,
        /// Read the rows numbered above the last run's.
        Sequence,
        /// Read both.
        #[serde(rename = "timestamp+sequence")]
        TimestampAndSequence,
        /// Read the marked rows, and clear their marks.
        Flag,
        /// Read the change log that `annals capture install` sets up.
        Trigger,
        /// Read the database's own log: the binlog, the WAL, change tables or the redo log.
        Log,
        /// Read change events from files or a topic.
        Events,
        /// Read the rows that the statements in the source's statement log name.
        Statements,
    }
}

choice! {
    /// How much of a table each run compares with the source, beside its capture mode.
    Verify {
        /// At least 100,000 rows, and enough more that every row is compared within seven days.
        #[default]
        Auto,
        /// Every row.
        Always,
        /// None, unless the capture mode is known to be blind.
        Off,
    }
}

choice! {
    /// Whether a poll looks for hard deletes.
    Deletes {
        /// Read every key, to find deleted rows and missed inserts.
        #[default]
        Scan,
        /// Do not look.
        Ignore,
    }
}

choice! {
    /// What happens to a row that cannot be loaded.
    OnBadRow {
        /// Refuse the run.
        #[default]
        Fail,
        /// Keep the row in `_annals.rejects` and load the rest.
        Quarantine,
    }
}

choice! {
    /// How a new column's first values are stored.
    OnNewColumn {
        /// As a change, in a new version.
        #[default]
        Version,
        /// In place, in the current version.
        Fill,
    }
}

choice! {
    /// What happens when a column is added, dropped or widened.
    OnSchemaChange {
        /// Load, with a warning.
        #[default]
        Warn,
        /// Refuse the run.
        Fail,
    }
}

choice! {
    /// A file format.
    #[non_exhaustive]
    Format {
        /// Text separated by commas, semicolons, tabs or bars.
        #[default]
        Csv,
        /// Text separated by tabs.
        Tsv,
        /// Tabs, no quotes, backslash escapes and \N, as Postgres's COPY and MySQL write.
        Text,
        /// An array of objects, or objects one after another.
        Json,
        /// One JSON object a line.
        #[serde(alias = "ndjson")]
        #[value(alias = "ndjson")]
        Jsonl,
        /// Apache Parquet.
        Parquet,
        /// Arrow IPC, as a file or a stream.
        Arrow,
        /// An Avro container file.
        Avro,
        /// An Excel workbook.
        Xlsx,
        /// Debezium's change events.
        Debezium,
        /// Canal's change events.
        Canal,
        /// Maxwell's change events.
        Maxwell,
        /// Plain rows, as Kafka Connect's JDBC source writes them.
        Connect,
        /// A MySQL or MariaDB binlog file.
        Binlog,
        /// An export of a SQL Server change table.
        SqlserverCdc,
        /// An export of Oracle's V$LOGMNR_CONTENTS.
        Logminer,
    }
}

impl Format {
    pub fn is_events(self) -> bool {
        matches!(
            self,
            Self::Debezium
                | Self::Canal
                | Self::Maxwell
                | Self::Connect
                | Self::Binlog
                | Self::SqlserverCdc
                | Self::Logminer
        )
    }
}

choice! {
    /// The kinds of row in a changelog.
    ChangeMode {
        /// +I for each new key, and nothing else.
        Append,
        /// Also +U for a row's new values, and -D for a deleted row.
        #[default]
        Upsert,
        /// Also -U for its old values, just before each +U.
        Retract,
    }
}
