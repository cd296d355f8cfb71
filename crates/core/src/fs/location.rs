//! Telling a URL from a local path. Both travel as a `Path`.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// The path as text, if it starts with a scheme. `s3:/bucket` counts too, since it is a mistyped URL and no folder.
pub fn url(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let (scheme, _) = text.split_once(":/")?;
    let is_scheme = scheme.len() > 1
        && scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
    is_scheme.then_some(text)
}

/// A path from a config in `folder`. A URL stays as it is.
pub fn within(folder: &Path, given: impl Into<PathBuf>) -> PathBuf {
    let given = given.into();
    if url(&given).is_some() { given } else { folder.join(given) }
}

/// Refuses a URL for `what`, which only a local disk can hold.
pub fn require_local(path: &Path, what: &str) -> Result<()> {
    match url(path) {
        Some(_) => Err(Error::usage(format!("{what} must be on a local disk, and its path is a URL"))
            .with_hint("name a local path. `annals backup` and `annals publish` write to a bucket")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_scheme_makes_a_url() {
        let is_url = |text| url(Path::new(text)).is_some();
        assert!(["s3://b/x", "S3://b", "s3:/b", "git+ssh://h/x"].into_iter().all(is_url));
        assert!(!["./s3://b", "a/b:/c", "c:/x", "12:/x", "t 10:30.csv", "v1.2:/x"].into_iter().any(is_url));
    }
}
