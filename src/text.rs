//! Times, lengths of time and counts, as the command reads and writes them.

use annals_core::error::{Error, Result};
use chrono::{DateTime, TimeDelta, Utc};

pub use annals_core::error::counted;
pub use annals_core::time::display as display_time;

/// A time such as `2024-01-31`, `2024-01-31 18:30` or `now`. Without a zone it is UTC.
pub fn parse_time(text: &str) -> Result<DateTime<Utc>> {
    annals_core::value::time::parse(text).map_err(Error::usage)
}

/// A length of time such as `90m`, `26h` or `7d`.
pub fn parse_duration(text: &str) -> Result<TimeDelta> {
    annals_core::config::duration("", text).map_err(|_| Error::usage("write it as 90m, 26h or 7d"))
}
