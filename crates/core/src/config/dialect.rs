//! The settings that say how a text file separates and quotes its fields.

use super::choices::Format;
use super::settings::Settings;
use crate::error::{Error, Result};

/// NULL in the text format.
const ESCAPED_NULL: &str = r"\N";

#[derive(Clone, Debug)]
pub struct TextDialect {
    /// `None` leaves it to each file's header.
    pub delimiter: Option<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// The format is `text`: `\n` is a line break, and an empty field is empty text.
    pub is_text_format: bool,
    /// What stands for NULL in every column.
    pub nulls: Vec<String>,
}

impl TextDialect {
    pub(super) fn of(settings: &Settings) -> Result<Self> {
        let is_text_format = settings.format == Some(Format::Text);
        if is_text_format && settings.quote.as_ref().is_some_and(|quote| !quote.is_empty()) {
            return Err(Error::usage("the text format has no quotes").with_hint("drop quote, or use format = \"tsv\""));
        }
        let or = |name, given: &Option<String>, default| given.as_deref().map_or(Ok(default), |it| character(name, it));
        let quote = or("quote", &settings.quote, (!is_text_format).then_some(b'"'))?;
        // A quote that escapes itself is a doubled one.
        let escape = or("escape", &settings.escape, is_text_format.then_some(b'\\'))?.filter(|it| Some(*it) != quote);
        let delimiter = or("delimiter", &settings.delimiter, None)?;
        if delimiter.is_some() && [quote, escape].contains(&delimiter) {
            return Err(Error::usage("the delimiter is also the quote or the escape").with_hint("give each its own"));
        }
        let nulls = settings.null.iter().flatten().cloned().chain(is_text_format.then(|| ESCAPED_NULL.into()));
        Ok(Self { delimiter, quote, escape, is_text_format, nulls: nulls.collect() })
    }

    pub fn is_null(&self, text: &str) -> bool {
        self.nulls.iter().any(|null| null == text)
    }
}

/// A tab may be written `\t`, since a shell makes it hard to type.
fn character(setting: &str, text: &str) -> Result<Option<u8>> {
    match text.as_bytes() {
        [] if setting != "delimiter" => Ok(None),
        br"\t" => Ok(Some(b'\t')),
        [byte] if !matches!(byte, b'\n' | b'\r') => Ok(Some(*byte)),
        _ => Err(Error::usage(format!("{setting} = {text:?} is not one ASCII character"))
            .with_hint(r"give one, or \t for a tab. A file that uses anything else must be exported again")),
    }
}
