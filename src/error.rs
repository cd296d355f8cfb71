//! An error is a kind, a cause and a way out.

use std::fmt;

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

/// The error of every operation. `Display` gives the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    hint: Option<String>,
    may_pass: bool,
    has_had_tries: bool,
    is_answer: bool,
    is_damage: bool,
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

    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            hint: None,
            may_pass: false,
            has_had_tries: false,
            is_answer: false,
            is_damage: false,
        }
    }

    pub(crate) fn failed(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    pub(crate) fn usage(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    pub(crate) fn refused(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, cause)
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// The same, where it is a mistake in the command.
    pub(crate) fn into_usage(self) -> Self {
        Self { kind: ErrorKind::Usage, ..self }
    }

    /// Marks a fault that is worth another try.
    pub(crate) fn passing(self) -> Self {
        Self { may_pass: true, ..self }
    }

    /// Marks one that has had its tries.
    pub(crate) fn lasting(self) -> Self {
        Self { has_had_tries: true, ..self }
    }

    /// Marks a database's refusal of one statement, after which its connection still serves.
    pub(crate) fn answered(self) -> Self {
        Self { is_answer: true, ..self }
    }

    /// Marks damage to the warehouse's file, for which no statement is to blame.
    pub(crate) fn damage(self) -> Self {
        Self { is_damage: true, ..self }
    }

    pub(crate) fn is_damage(&self) -> bool {
        self.is_damage
    }

    pub(crate) fn is_answer(&self) -> bool {
        self.is_answer
    }

    pub(crate) fn may_pass(&self) -> bool {
        self.may_pass && !self.has_had_tries
    }

    /// Whether waiting may mend it, however long that takes.
    pub(crate) fn is_outage(&self) -> bool {
        self.may_pass || self.kind == ErrorKind::Busy
    }

    /// DuckDB's own words, for a statement that failed through no fault of the warehouse.
    pub(crate) fn cause_in_duckdb(&self) -> &str {
        self.cause.split_once(": ").map_or(&self.cause, |(_, cause)| cause)
    }

    /// The failure of SQL that a user wrote, which is theirs to mend unless the warehouse is damaged.
    pub(crate) fn in_users_sql(self, hint: &str) -> Self {
        if self.is_damage() { self } else { Self::usage(self.cause_in_duckdb()).with_hint(hint) }
    }

    /// Puts the table or file that the error concerns in front of its cause.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        self.cause = format!("{subject}: {}", self.cause);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}

/// Turns a library's error into a failure. Not `From`, which would put those libraries in the public API.
pub(crate) trait OrFail<T> {
    fn or_fail(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error> OrFail<T> for Result<T, E> {
    fn or_fail(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::failed(format!("{doing}: {error}")))
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates.into_iter().min_by_key(|candidate| strsim::damerau_levenshtein(&word, &candidate.to_lowercase()))
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
