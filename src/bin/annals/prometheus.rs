//! `status` in Prometheus's text format, as node_exporter's textfile collector and the Pushgateway take it.

use annals::text::parse_time;
use annals::{Result, Rows};

/// How a column of `status` becomes a number.
#[derive(Clone, Copy)]
enum Reading {
    Number,
    Time,
    /// 1 unless the status is that of a run which did not load.
    Success,
}

/// Each gauge's name after `annals_table_`, its column, and its help.
const GAUGES: [(&str, &str, Reading, &str); 10] = [
    ("rows", "rows", Reading::Number, "Live rows."),
    ("versions", "versions", Reading::Number, "Versions, live and ended."),
    ("as_of_timestamp_seconds", "as_of", Reading::Time, "The time of the newest observation."),
    ("loaded_timestamp_seconds", "loaded_at", Reading::Time, "When the table was last loaded. 0 if it never was."),
    ("last_run", "last_run", Reading::Number, "The number of the last run."),
    (
        "last_run_success",
        "last_status",
        Reading::Success,
        "0 if the last run was refused or failed, or there was none.",
    ),
    ("lag_seconds", "lag_seconds", Reading::Number, "How long the log or topic has had changes that are not stored."),
    ("lag_bytes", "lag_bytes", Reading::Number, "The log that is still to be read."),
    ("lag_messages", "lag_messages", Reading::Number, "The messages that are still to be read."),
    ("retained_wal_bytes", "retained_wal_bytes", Reading::Number, "The WAL that Postgres keeps for the slot."),
];

/// A gauge that applies to no table is left out.
pub(crate) fn metrics(status: &Rows) -> Result<String> {
    let mut samples = GAUGES.map(|_| String::new());
    status.each(|row| {
        let cell = |name: &str| row.cells[row.headings.iter().position(|heading| heading.name == name)?];
        let table = cell("table").unwrap_or_default().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        for ((name, column, reading, _), samples) in GAUGES.iter().zip(&mut samples) {
            let value = match (reading, cell(column)) {
                (Reading::Time, None) if *column == "loaded_at" => "0".into(),
                (_, None) => continue,
                (Reading::Number, Some(number)) => number.into(),
                (Reading::Time, Some(time)) => parse_time(time)?.timestamp().to_string(),
                (Reading::Success, Some(status)) => u8::from(["loaded", "undone"].contains(&status)).to_string(),
            };
            *samples += &format!("annals_table_{name}{{table=\"{table}\"}} {value}\n");
        }
        Ok(())
    })?;
    let families = GAUGES.iter().zip(samples).filter(|(_, samples)| !samples.is_empty());
    let family = |((name, .., help), samples): (&(&str, &str, Reading, &str), String)| {
        format!("# HELP annals_table_{name} {help}\n# TYPE annals_table_{name} gauge\n{samples}")
    };
    Ok(families.map(family).collect())
}
