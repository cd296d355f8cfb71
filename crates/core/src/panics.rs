//! What a panic means: a bug, unless it is a library's answer to a damaged file.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};

impl Error {
    /// The error for a thread that has panicked.
    pub fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        Self::failed(format!("this is a bug in annals {}: {}", env!("CARGO_PKG_VERSION"), message(&*payload)))
            .with_hint(
                "the input is not at fault, and no run is half stored. Please report it, with RUST_BACKTRACE=1 set",
            )
    }
}

/// Calls a library that decodes a file. Those of Parquet, Arrow and xlsx panic at some damage.
pub(crate) fn decoding<T, E: Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, String> {
    let decoded = catch_unwind(AssertUnwindSafe(decode)).map_err(|payload| message(&*payload).to_owned())?;
    decoded.map_err(|error| error.to_string())
}

/// The same for each item that such a library reads.
pub(crate) fn decoding_each<T, E: Display>(
    mut items: impl Iterator<Item = Result<T, E>>,
) -> impl Iterator<Item = Result<T, String>> {
    std::iter::from_fn(move || decoding(|| items.next().transpose()).transpose())
}

fn message(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked")
}
