//! `${NAME}` in the config, which reads the environment.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{Error, Result};

/// Replaces each `${NAME}` with that environment variable.
pub fn expand(text: &str) -> Result<String> {
    substitute(text, variable, |_, value, _| value)
}

/// The same in a source's url. A variable that stands for a user or a password is literal text, whatever it holds.
pub fn expand_url(url: &str) -> Result<String> {
    substitute(url, variable, escape_credential)
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(|_| {
        Error::usage(format!("the config reads ${{{name}}}, which is not set"))
            .with_hint(format!("export {name} before running annals"))
    })
}

/// `escape` is given what has been expanded so far, the variable's value, and the text after it.
fn substitute(
    text: &str,
    look_up: impl Fn(&str) -> Result<String>,
    escape: fn(&str, String, &str) -> String,
) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${")
        && let Some((name, after)) = after.split_once('}')
    {
        expanded += before;
        expanded += &escape(&expanded, look_up(name)?, after);
        rest = after;
    }
    Ok(expanded + rest)
}

fn escape_credential(before: &str, value: String, after: &str) -> String {
    let before = before.to_lowercase();
    if before.starts_with("odbc:") {
        let attribute = before.rsplit([';', ':']).next().unwrap_or_default().replace(' ', "");
        let is_whole_value = after.trim_start().is_empty() || after.trim_start().starts_with(';');
        let needs_braces = value.contains([';', '{', '}', '=', ' ', '+', '%']);
        return match attribute.split_once('=') {
            Some(("uid" | "user" | "pwd" | "password", "{")) => value.replace('}', "}}"),
            Some(("uid" | "user" | "pwd" | "password", "")) if is_whole_value && needs_braces => {
                format!("{{{}}}", value.replace('}', "}}"))
            }
            _ => value,
        };
    }
    let Some((scheme, so_far)) = before.split_once("://") else { return value };
    let rest_of_authority = after.split(['/', '?']).next().unwrap_or_default();
    let is_in_authority = !so_far.contains(['/', '?']) && rest_of_authority.contains('@');
    let parameter = so_far.rsplit_once(['?', '&']).and_then(|(_, parameter)| parameter.split_once('='));
    if scheme != "sqlite" && (is_in_authority || matches!(parameter, Some(("user" | "password", _)))) {
        utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string()
    } else {
        value
    }
}

#[cfg(test)]
mod tests {
    use super::{escape_credential, substitute};

    #[test]
    fn only_a_user_or_a_password_is_escaped() {
        let look_up = |name: &str| {
            Ok(match name {
                "P" => "a@b/c;}",
                "HOST" => "db:5432",
                "SCHEME" => "mysql",
                _ => "postgres://u:p%40@db/shop",
            }
            .into())
        };
        for (url, expected) in [
            ("postgres://${P}:${P}@${HOST}/shop", "postgres://a%40b%2Fc%3B%7D:a%40b%2Fc%3B%7D@db:5432/shop"),
            ("${SCHEME}://u:x${P}y@db", "mysql://u:xa%40b%2Fc%3B%7Dy@db"),
            (
                "postgres://${HOST}/shop?user=a@b&password=${P}",
                "postgres://db:5432/shop?user=a@b&password=a%40b%2Fc%3B%7D",
            ),
            ("${URL}", "postgres://u:p%40@db/shop"),
            ("sqlite://${P}@1.db", "sqlite://a@b/c;}@1.db"),
            ("odbc:Server=${HOST};PWD=${P};Uid={${P}}", "odbc:Server=db:5432;PWD={a@b/c;}}};Uid={a@b/c;}}}"),
        ] {
            assert_eq!(substitute(url, look_up, escape_credential).unwrap(), expected);
        }
    }
}
