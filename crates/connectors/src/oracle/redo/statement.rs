//! A row's change as LogMiner writes it in `SQL_REDO`. It is read from tokens, since `Unsupported Type` is not SQL.

use std::iter::Peekable;
use std::vec::IntoIter;

use sqlparser::dialect::OracleDialect;
use sqlparser::tokenizer::{Token, Tokenizer, Whitespace};

const NLS: &str = "export it with the NLS settings that the manual gives";
const IGNORE: &str = "list that column under ignore, or load a snapshot";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verb {
    Insert,
    Update,
    Delete,
}

pub(super) enum Value {
    Null,
    Text(String),
    Bytes(Vec<u8>),
    /// What is there in the value's place, and the way out.
    Unreadable(&'static str, &'static str),
}

pub(super) struct Statement {
    pub(super) verb: Verb,
    /// From VALUES or SET.
    pub(super) new: Vec<(String, Value)>,
    /// From WHERE.
    pub(super) old: Vec<(String, Value)>,
}

/// `None` for anything but the three forms that LogMiner writes.
pub(super) fn parse(text: &str) -> Option<Statement> {
    let is_json = |comment: &str| comment.trim() == "JSON";
    let tokens = Tokenizer::new(&OracleDialect {}, text).tokenize().ok()?.into_iter().filter_map(|token| match token {
        Token::Whitespace(Whitespace::MultiLineComment(comment)) if is_json(&comment) => {
            Some(Token::make_word("JSON", None))
        }
        Token::Whitespace(_) => None,
        other => Some(other),
    });
    let mut tokens = Tokens(tokens.collect::<Vec<_>>().into_iter().peekable());
    let statement = tokens.statement()?;
    tokens.skip(&Token::SemiColon);
    tokens.0.next().is_none().then_some(statement)
}

struct Tokens(Peekable<IntoIter<Token>>);

impl Tokens {
    fn skip(&mut self, token: &Token) -> bool {
        self.0.next_if_eq(token).is_some()
    }

    fn expect(&mut self, token: &Token) -> Option<()> {
        self.0.next_if_eq(token).map(drop)
    }

    fn skip_word(&mut self, word: &str) -> bool {
        let is_it = |token: &Token| matches!(token, Token::Word(own) if own.quote_style.is_none() && own.value.eq_ignore_ascii_case(word));
        self.0.next_if(is_it).is_some()
    }

    fn expect_word(&mut self, word: &str) -> Option<()> {
        self.skip_word(word).then_some(())
    }

    /// The last part of a name with dots.
    fn name(&mut self) -> Option<String> {
        loop {
            let Token::Word(part) = self.0.next()? else { return None };
            if !self.skip(&Token::Period) {
                return Some(part.value);
            }
        }
    }

    fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
        more: impl Fn(&mut Self) -> bool,
    ) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while more(self) {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn enclosed<T>(&mut self, item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        self.expect(&Token::LParen)?;
        self.list(item, |tokens| tokens.skip(&Token::Comma)).filter(|_| self.skip(&Token::RParen))
    }

    /// LogMiner's alias is always `a`.
    fn table(&mut self) -> Option<()> {
        self.name().map(|_| _ = self.skip_word("a"))
    }

    fn statement(&mut self) -> Option<Statement> {
        let (verb, new) = if self.skip_word("insert") {
            self.expect_word("into").and_then(|()| self.table())?;
            let columns = self.enclosed(Self::name)?;
            let values = self.expect_word("values").and_then(|()| self.enclosed(Self::value))?;
            (columns.len() == values.len()).then(|| (Verb::Insert, columns.into_iter().zip(values).collect()))?
        } else if self.skip_word("update") {
            self.table().and_then(|()| self.expect_word("set"))?;
            (Verb::Update, self.list(Self::equation, |tokens| tokens.skip(&Token::Comma))?)
        } else {
            self.expect_word("delete").and_then(|()| self.expect_word("from")).and_then(|()| self.table())?;
            (Verb::Delete, vec![])
        };
        let mut old =
            if self.skip_word("where") { self.list(Self::equation, |tokens| tokens.skip_word("and"))? } else { vec![] };
        old.retain(|(name, _)| name != "ROWID");
        Some(Statement { verb, new, old })
    }

    fn equation(&mut self) -> Option<(String, Value)> {
        let name = self.name()?;
        if self.skip_word("is") {
            return self.expect_word("null").map(|()| (name, Value::Null));
        }
        self.expect(&Token::Eq).and_then(|()| self.value()).map(|value| (name, value))
    }

    fn text(&mut self) -> Option<String> {
        if let Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) = self.0.next()? {
            Some(text)
        } else {
            None
        }
    }

    fn value(&mut self) -> Option<Value> {
        let is_json = self.skip_word("JSON");
        let mut value = self.term()?;
        while self.skip(&Token::StringConcat) {
            value = match (value, self.term()?) {
                (Value::Text(first), Value::Text(rest)) => Value::Text(first + &rest),
                (Value::Bytes(first), Value::Bytes(rest)) => Value::Bytes([first, rest].concat()),
                _ => return None,
            };
        }
        Some(if is_json { Value::Unreadable("JSON in Oracle's binary form", IGNORE) } else { value })
    }

    fn term(&mut self) -> Option<Value> {
        let sign = if self.skip(&Token::Minus) { "-" } else { "" };
        let function = match self.0.next()? {
            Token::Number(digits, _) => return Some(Value::Text(format!("{sign}{digits}"))),
            _ if !sign.is_empty() => return None,
            // Oracle has no empty text.
            Token::SingleQuotedString(text) if text.is_empty() => return Some(Value::Null),
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => return Some(Value::Text(text)),
            Token::Word(word) => word.value.to_uppercase(),
            _ => return None,
        };
        let arguments = match function.as_str() {
            "NULL" => return Some(Value::Null),
            "UNSUPPORTED" => return self.expect_word("type").map(|()| Value::Unreadable("Unsupported Type", IGNORE)),
            "EMPTY_CLOB" | "EMPTY_BLOB" => {
                self.expect(&Token::LParen).and_then(|()| self.expect(&Token::RParen)).map(|()| vec![])?
            }
            _ => self.enclosed(Self::text)?,
        };
        Some(match (function.as_str(), &arguments[..]) {
            ("EMPTY_CLOB", _) => Value::Text(String::new()),
            ("EMPTY_BLOB", _) => Value::Bytes(vec![]),
            ("HEXTORAW", [digits]) => {
                Value::Bytes(hex::decode(format!("{}{digits}", "0".repeat(digits.len() % 2))).ok()?)
            }
            ("UNISTR", [text]) => Value::Text(unescaped(text)?),
            ("TO_DSINTERVAL" | "TO_YMINTERVAL", [text]) => Value::Text(text.clone()),
            ("TO_DATE" | "TO_TIMESTAMP" | "TO_TIMESTAMP_TZ", [text, format @ ..]) => {
                let in_order =
                    format.first().is_none_or(|format| format.trim_start_matches('S').starts_with("YYYY-MM-DD HH24"));
                let moment = moment(text, function == "TO_TIMESTAMP_TZ").filter(|_| in_order);
                moment
                    .map_or(Value::Unreadable("a time in another format than YYYY-MM-DD HH24:MI:SS", NLS), Value::Text)
            }
            _ => Value::Unreadable("a function that annals does not know", IGNORE),
        })
    }
}

/// A time with a local zone is written without one, in the session's, which must be UTC.
fn moment(text: &str, has_zone: bool) -> Option<String> {
    let mut parts = text.split_whitespace();
    let (date, clock, zone) = (parts.next()?, parts.next()?.trim_end_matches('.'), parts.next());
    let is_iso = date.trim_start_matches('-').split('-').map(str::len).eq([4, 2, 2]) && clock.matches(':').count() == 2;
    let zone = zone.or(has_zone.then_some("+00:00")).map(|zone| format!(" {zone}"));
    is_iso.then(|| format!("{date} {clock}{}", zone.unwrap_or_default()))
}

/// In UNISTR, `\00E9` is a unit of UTF-16.
fn unescaped(text: &str) -> Option<String> {
    let (mut units, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let (unit, after) = match escape.strip_prefix('\\') {
            Some(after) => (b'\\'.into(), after),
            None => escape
                .split_at_checked(4)
                .and_then(|(digits, after)| Some((u16::from_str_radix(digits, 16).ok()?, after)))?,
        };
        units.push(unit);
        rest = after;
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok()
}
