//! What a table's column names suggest and only its owner can decide: soft deletes, secrets and personal data.

use annals_connectors::sql::DbColumn;
use annals_core::config::{Settings, same_name};
use annals_core::value::ColumnType;
use itertools::Itertools;

use super::section::{list, named_like, quoted};

/// Column names without case or punctuation, likeliest first.
const DELETED: &str = "deletedat isdeleted deleted deletedon deleteddate deletetime deletedtime datedeleted deleteflag \
    deletedflag delflag isdelete discardedat removedat isremoved softdeleted";
/// Words in a name, or two in a row.
const SECRET: &str = "password passwd pwd pass passphrase secret token apikey privatekey secretkey accesskey activationkey salt \
    otp totp cvv cvc credential credentials";
const PERSONAL: &str = "ssn sin socialsecurity nationalid taxid passport iban creditcard cardnumber ccnumber accountnumber \
    driverslicense driverlicense";

#[derive(Default)]
pub(super) struct Advice {
    pub(super) deleted: Option<String>,
    pub(super) secrets: Vec<String>,
    pub(super) personal: Vec<String>,
}

impl Advice {
    /// It leaves out what the defaults see to.
    pub(super) fn of(columns: &[DbColumn], key: &[String], defaults: &Settings) -> Self {
        let is_settled = |name: &String| {
            defaults.ignore.iter().chain(&defaults.hash).chain(&defaults.deleted).any(|own| same_name(own, name))
        };
        let open = columns.iter().filter(|column| !is_settled(&column.source.name)).collect_vec();
        // `password_changed_at` and `has_password` hold no password.
        let can_hold_one = |column_type: ColumnType| !column_type.is_datetime() && column_type != ColumnType::Boolean;
        let names =
            open.iter().filter(|column| can_hold_one(column.source.column_type)).map(|column| &column.source.name);
        let (secrets, others): (Vec<_>, Vec<_>) =
            names.cloned().partition(|name| has_word(name, SECRET) && !key.contains(name));
        Self {
            deleted: named_like(&open, DELETED).map(|column| column.source.name.clone()),
            secrets,
            personal: others.into_iter().filter(|name| has_word(name, PERSONAL) || has_word(name, SECRET)).collect(),
        }
    }

    /// Settings that are commented out.
    pub(super) fn comments(&self) -> impl Iterator<Item = String> {
        let Self { deleted, secrets, personal } = self;
        let comments = [
            deleted.as_ref().map(|name| format!("# deleted = {}  # if it marks a row as gone", quoted(name))),
            (!secrets.is_empty())
                .then(|| format!("# ignore = {}  # likely secret, and history keeps every value", list(secrets))),
            (!personal.is_empty())
                .then(|| format!("# hash = {}  # likely personal. It needs hash_key", list(personal))),
        ];
        comments.into_iter().flatten()
    }
}

/// A name's words end at punctuation, or where a capital follows a small letter.
fn has_word(name: &str, wanted: &str) -> bool {
    let capitals = name.chars().tuple_windows().map(|(before, own)| before.is_lowercase() && own.is_uppercase());
    let spaced = name
        .chars()
        .zip([false].into_iter().chain(capitals))
        .flat_map(|(own, starts)| [starts.then_some('_'), Some(own)]);
    let spaced = spaced.flatten().collect::<String>().to_lowercase();
    let words = spaced.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect_vec();
    let is_about_one = words.last().is_some_and(|last| ["at", "count", "type", "date", "expires"].contains(last));
    let mut parts = words.windows(1).chain(words.windows(2)).map(<[_]>::concat);
    !is_about_one && parts.any(|part| wanted.split_whitespace().contains(&&*part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_counts_by_its_whole_words() {
        for name in ["password_hash", "PasswordHash", "user_pass", "API_KEY", "refreshToken"] {
            assert!(has_word(name, SECRET), "{name}");
        }
        for name in ["passenger", "bypass", "password_changed_at", "token_count", "key", "basalt"] {
            assert!(!has_word(name, SECRET), "{name}");
        }
        assert!(has_word("SSN", PERSONAL) && has_word("tax_id", PERSONAL) && !has_word("business", PERSONAL));
    }
}
