//! The secret under which `hash` stores a column's values.

use std::fmt;

use arrow::array::StringArray;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::expand;
use crate::error::{Error, OrFail, Result};

const HINT: &str =
    "set hash_key = \"${ANNALS_HASH_KEY}\" at the top of the config, and keep that variable's value secret";

#[derive(Clone)]
pub struct HashKey(Hmac<Sha256>);

impl HashKey {
    /// `setting` is the config's `hash_key`, as it is written.
    pub fn of(setting: Option<&str>) -> Result<Self> {
        let secret = setting.map(expand).transpose()?.unwrap_or_default();
        if secret.is_empty() {
            return Err(Error::usage("a column is to be hashed, and hash_key is missing or empty").with_hint(HINT));
        }
        Hmac::new_from_slice(secret.as_bytes()).map(Self).or_fail("using hash_key")
    }

    /// The HMAC-SHA-256 of the text in UTF-8, as 64 hex digits.
    pub fn hash(&self, text: &str) -> String {
        hex::encode(self.0.clone().chain_update(text).finalize().into_bytes())
    }

    /// NULL stays NULL.
    pub fn hash_all(&self, texts: &StringArray) -> StringArray {
        texts.iter().map(|text| Some(self.hash(text?))).collect()
    }

    /// What tells it from another key, and does not give it away.
    pub fn check_value(&self) -> String {
        self.hash("annals: the check value of hash_key")[..16].into()
    }

    /// Whether a text has the form of a hash.
    pub fn is_hash(text: &str) -> bool {
        text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }
}

impl fmt::Debug for HashKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HashKey")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_second_test_case_of_rfc_4231() {
        assert_eq!(
            super::HashKey::of(Some("Jefe")).unwrap().hash("what do ya want for nothing?"),
            "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
