//! A table's capture mode, with the settings that it needs.

use super::choices::{Capture, Format};
use super::settings::Settings;
use crate::error::{Error, Result};

/// How changes are found.
#[derive(Clone, Debug)]
pub enum CaptureMode {
    Snapshot,
    Timestamp(Timestamps),
    Sequence { column: String },
    TimestampAndSequence { timestamps: Timestamps, sequence: String },
    Flag { column: String },
    Trigger,
    Log,
    Events,
    Statements,
}

/// The columns that the source sets when it writes a row.
#[derive(Clone, Debug)]
pub enum Timestamps {
    Updated(String),
    Created(String),
    Both { updated: String, created: String },
}

impl Timestamps {
    fn of(settings: &Settings) -> Result<Self> {
        match (settings.updated.clone(), settings.created.clone()) {
            (Some(updated), Some(created)) => Ok(Self::Both { updated, created }),
            (Some(updated), None) => Ok(Self::Updated(updated)),
            (None, Some(created)) => Ok(Self::Created(created)),
            (None, None) => Err(no_column("timestamp", "updated")),
        }
    }

    /// Each setting and its column. The first is the one that dates a row.
    pub fn columns(&self) -> Vec<(&'static str, &String)> {
        match self {
            Self::Updated(updated) => vec![("updated", updated)],
            Self::Created(created) => vec![("created", created)],
            Self::Both { updated, created } => vec![("updated", updated), ("created", created)],
        }
    }
}

impl CaptureMode {
    pub(super) fn of(settings: &Settings) -> Result<Self> {
        let column = |given: &Option<String>, setting| given.clone().ok_or_else(|| no_column(setting, setting));
        let wrong = |cause: &str, hint: &str| Err(Error::usage(cause).with_hint(hint));
        Ok(match settings.capture.unwrap_or_default() {
            Capture::Snapshot => Self::Snapshot,
            Capture::Timestamp => Self::Timestamp(Timestamps::of(settings)?),
            Capture::Sequence => Self::Sequence { column: column(&settings.sequence, "sequence")? },
            Capture::TimestampAndSequence => Self::TimestampAndSequence {
                sequence: column(&settings.sequence, "sequence")?,
                timestamps: Timestamps::of(settings)?,
            },
            Capture::Flag => Self::Flag { column: column(&settings.flag, "flag")? },
            Capture::Trigger => Self::Trigger,
            Capture::Log if settings.query.is_some() || settings.delta == Some(true) => {
                return wrong("log capture needs a table", "drop query and delta");
            }
            Capture::Log => Self::Log,
            Capture::Events if !settings.format.is_some_and(Format::is_events) => {
                let hint = "set format to debezium, canal, maxwell, connect, binlog, sqlserver-cdc or logminer";
                return wrong("events capture needs their format", hint);
            }
            Capture::Events => Self::Events,
            Capture::Statements if settings.query.is_some() => {
                return wrong("statements name tables, and not a query", "drop query");
            }
            Capture::Statements => Self::Statements,
        })
    }

    /// `None` unless a poll's window goes by time.
    pub fn timestamps(&self) -> Option<&Timestamps> {
        match self {
            Self::Timestamp(timestamps) | Self::TimestampAndSequence { timestamps, .. } => Some(timestamps),
            _ => None,
        }
    }

    /// `None` unless a poll's window goes by a rising number.
    pub fn sequence(&self) -> Option<&String> {
        match self {
            Self::Sequence { column: sequence } | Self::TimestampAndSequence { sequence, .. } => Some(sequence),
            _ => None,
        }
    }
}

fn no_column(mode: &str, setting: &str) -> Error {
    Error::usage(format!("{mode} capture has no column to go by")).with_hint(format!("set {setting} = \"<column>\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_has_its_own_columns_and_no_others() {
        let mode = |section: &str| CaptureMode::of(&toml::from_str(section).unwrap());
        let by_time = mode("capture = 'timestamp'\ncreated = 'c'\nupdated = 'u'\nsequence = 's'").unwrap();
        assert_eq!(
            by_time.timestamps().unwrap().columns(),
            [("updated", &"u".to_owned()), ("created", &"c".to_owned())]
        );
        assert_eq!(by_time.sequence(), None);
        for (section, hint) in [
            ("capture = 'timestamp'", "set updated"),
            ("capture = 'timestamp+sequence'\nupdated = 'u'", "set sequence"),
            ("capture = 'flag'", "set flag"),
            ("capture = 'events'", "set format"),
            ("capture = 'log'\nquery = 'SELECT 1'", "drop query"),
        ] {
            assert!(mode(section).unwrap_err().hint().unwrap().starts_with(hint), "{section}");
        }
    }
}
