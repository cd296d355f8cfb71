//! An error is a kind, a message and a way out.

use std::fmt;
use std::sync::Arc;

/// What went wrong, in the terms that a scheduler cares about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Something outside the data broke: a source is down, a disk is full.
    Failed,
    /// The options or the config are wrong.
    Usage,
    /// A guard refused the data. Nothing was changed.
    Refused,
    /// Another process holds the warehouse.
    Busy,
}

impl ErrorKind {
    /// The exit code of the `annals` command for this kind.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Refused => 3,
            Self::Busy => 4,
        }
    }
}

/// What is known of why an operation failed, for the code that must react to it. Nothing goes by a message's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Nothing that changes how it is handled.
    Other,
    /// A database has rejected one statement, and its connection still serves.
    StatementRejected,
    /// A stretch of a source's log is gone, or cannot be decoded.
    LogGap,
    /// The warehouse's file is damaged, and no statement is to blame.
    DamagedWarehouse,
    /// The work does not fit in `memory_limit`.
    OutOfMemory,
    /// Whoever was reading the output has gone.
    BrokenPipe,
    /// The caller has cancelled the operation.
    Cancelled,
}

/// Whether another try may succeed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Persistence {
    Permanent,
    Transient,
    /// It is transient, and has had its retries.
    OutOfRetries,
}

/// The error of every operation. `Display` gives the whole message, with the words of its `source` if it has one.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    cause: Cause,
    persistence: Persistence,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The result of every operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The way out, where one is known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }

    /// Why it went wrong.
    pub fn cause(&self) -> Cause {
        self.cause
    }

    /// An error with no hint and no source.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let (cause, persistence) = (Cause::Other, Persistence::Permanent);
        Self { kind, message: message.into(), hint: None, cause, persistence, source: None }
    }

    /// One of the kind [`ErrorKind::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// One of the kind [`ErrorKind::Usage`].
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// One of the kind [`ErrorKind::Refused`].
    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// The same, with the way out.
    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The same, with why it went wrong.
    pub fn with_cause(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    /// The same, with the library's error that it stands for.
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// The same, as another kind.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Puts the table or file that the error concerns in front of its message.
    pub fn about(self, subject: impl fmt::Display) -> Self {
        let start = format!("{subject}: ");
        if self.message.starts_with(&start) { self } else { Self { message: start + &self.message, ..self } }
    }

    /// The same, in other words.
    pub fn with_message(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    /// Marks a fault that is worth another try.
    pub fn transient(self) -> Self {
        Self { persistence: Persistence::Transient, ..self }
    }

    /// Marks a transient fault as having had its retries, so that no outer loop repeats them.
    pub fn out_of_retries(self) -> Self {
        if self.is_transient() { Self { persistence: Persistence::OutOfRetries, ..self } } else { self }
    }

    /// Whether it is worth another try at once.
    pub fn is_transient(&self) -> bool {
        self.persistence == Persistence::Transient
    }

    /// Whether waiting may mend it, however long that takes.
    pub fn is_outage(&self) -> bool {
        self.persistence != Persistence::Permanent || self.kind == ErrorKind::Busy
    }

    /// The words of its source, without what annals was doing. Its message, if it has none.
    pub fn source_message(&self) -> String {
        self.source.as_ref().map_or_else(|| self.message.clone(), ToString::to_string)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Turns a library's error into a failure. Not `From`, which would put those libraries in the public API.
pub trait OrFail<T> {
    /// `doing` starts the message, and the library's error is its source.
    fn or_fail(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> OrFail<T> for Result<T, E> {
    fn or_fail(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::failed(format!("{doing}: {error}")).with_source(error))
    }
}

/// The candidate that `word` is likely a misspelling of: at most a third of it differs, or one of the two only has a
/// qualifier more, as `sales.orders` or `order_id` has.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.trim().to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.trim().to_lowercase();
        let edits = strsim::damerau_levenshtein(&word, &candidate);
        let is_part = |part: &str, whole: &str| whole.split(['.', '_', '-', ' ']).any(|own| own == part);
        let length = word.chars().count().max(candidate.chars().count());
        let is_near = edits <= (length / 3).max(1) && edits < length;
        (is_near || is_part(&word, &candidate) || is_part(&candidate, &word)).then_some(edits)
    };
    let near = candidates.into_iter().filter_map(|candidate| Some((distance(candidate)?, candidate)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// The start of a hint that suggests the `nearest` candidate. It is empty if none is near.
pub fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|near| format!("did you mean {near:?}? ")).unwrap_or_default()
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn only_a_likely_misspelling_is_suggested() {
        let known = ["sink", "album", "customers", "sales.orders", "id", "ignore"];
        let suggested =
            ["mask", "sales_*", "costumers", "orders", "ID ", "idd", "x", "ingore"].map(|word| nearest(word, known));
        assert_eq!(
            suggested,
            [None, None, Some("customers"), Some("sales.orders"), Some("id"), Some("id"), None, Some("ignore")]
        );
    }

    #[test]
    fn a_librarys_error_stays_its_source() {
        let error =
            Err::<(), _>(io::Error::from(io::ErrorKind::StorageFull)).or_fail("writing").unwrap_err().about("t");
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::StorageFull);
        assert_eq!(error.to_string(), format!("t: writing: {}", error.source_message()));
    }
}
