//! Finds the rows of a JSON file that wraps them, as an API's answer does: `{"data": [...], "next": null}`.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use itertools::Itertools;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::objects::why;
use crate::config::{Plan, heading};
use crate::error::{Error, Result};
use crate::file::Plain;
use crate::input::MOST_COLUMNS;

/// How many objects deep an array of rows is looked for, unless `rows` names it.
const DEEPEST: usize = 4;

/// An array that a pointer leads to from an outermost object.
struct Array {
    pointer: String,
    /// Of the text just after its opening bracket.
    offset: u64,
    /// `None` if it is empty. Else whether its first item is an object, and whether that has the key.
    first: Option<(bool, bool)>,
}

/// What one outermost object holds.
#[derive(Default)]
struct Outline {
    arrays: Vec<Array>,
    /// Its own members' names, and whether each is an array or an object.
    members: Vec<(String, bool)>,
}

/// Where each array of rows starts in the file's text: one for each outermost object, as pages of an answer are.
/// `None` if the outermost objects, or the outermost array's items, are the rows themselves.
pub(super) fn find(file: &Plain, plan: &Plan) -> Result<Option<Vec<u64>>> {
    let offset = Cell::new(0);
    let mut text = file.text(plan.encoding)?;
    let starts_with_object = io::BufRead::fill_buf(&mut text).is_ok_and(|start| start.trim_ascii().starts_with(b"{"));
    let mut pointer = plan.settings.rows.clone();
    if pointer.as_deref() == Some("") || (pointer.is_none() && !starts_with_object) {
        return Ok(None);
    }
    let mut parser = serde_json::Deserializer::from_reader(Counted(text, &offset));
    let mut starts = Vec::new();
    loop {
        let mut outline = Outline::default();
        let walk = Walk { plan, offset: &offset, outline: &mut outline, pointer: String::new() };
        match walk.deserialize(&mut parser) {
            Ok(_) => {}
            // Reading it as rows names the fault and its line.
            Err(_) if pointer.is_none() => return Ok(None),
            Err(error) => return Err(damaged(file, &error)),
        }
        let is_last = parser.end().is_ok();
        if pointer.is_none() {
            pointer = outline.rows(file, plan, is_last)?;
        }
        let Some(pointer) = &pointer else { return Ok(None) };
        let array = outline.arrays.iter().find(|array| array.pointer == *pointer);
        starts.push(array.ok_or_else(|| outline.refusal(format!("{} has no array at {pointer}", file.label)))?.offset);
        if is_last {
            return Ok(Some(starts));
        }
    }
}

fn damaged(file: &Plain, error: &serde_json::Error) -> Error {
    Error::refused(format!("{}, line {}: this is not whole JSON: {}", file.label, error.line(), why(error)))
        .with_hint("export it again")
}

impl Outline {
    /// The pointer to the rows, if the object is no row itself. `is_alone` says that no other follows it.
    fn rows(&self, file: &Plain, plan: &Plan, is_alone: bool) -> Result<Option<String>> {
        let key = self.members.iter().filter(|(name, _)| plan.is_key(name)).collect_vec();
        let keyed = self.arrays.iter().filter(|array| array.first == Some((true, true))).collect_vec();
        let is_stored = |array: &Array| plan.known_type(array.pointer.split('/').nth(1).unwrap_or_default()).is_some();
        let label = &file.label;
        let by_column = "export it with one object for each row, as pandas does under orient=\"records\"";
        match (&keyed[..], &self.arrays[..]) {
            _ if !key.is_empty() && !is_alone => Ok(None),
            _ if !key.is_empty() && self.members.iter().all(|(_, is_nested)| *is_nested) => {
                Err(Error::refused(format!("{label} seems to have a whole column under each name"))
                    .with_hint(format!("{by_column}. If it is one row, use --rows ''")))
            }
            _ if !key.is_empty() && keyed.iter().all(|array| is_stored(array)) => Ok(None),
            _ if !key.is_empty() => Err(self.refusal(format!("{label} has the key, and so have the objects in it"))),
            _ if plan.settings.key.is_empty() && !is_alone => Ok(None),
            ([only], _) => Ok(Some(only.pointer.clone())),
            ([], [empty]) if empty.first.is_none() && is_alone => Ok(Some(empty.pointer.clone())),
            ([], _) if !is_alone || !self.members.iter().any(|(_, is_nested)| *is_nested) => Ok(None),
            ([], arrays) if !arrays.iter().any(|array| matches!(array.first, Some((true, _)))) => {
                Err(Error::refused(format!("{label} has no array of objects")).with_hint(by_column))
            }
            ([], _) => Err(self.refusal(format!("{label} has no array of objects that have the key"))),
            _ => Err(self.refusal(format!("{label} has several arrays that could be the table"))),
        }
    }

    fn refusal(&self, cause: String) -> Error {
        let of_objects = self.arrays.iter().filter(|array| !matches!(array.first, Some((false, _))));
        let flags = of_objects.take(5).map(|array| format!("--rows {}", array.pointer)).join(" or ");
        let named = if flags.is_empty() { "--rows".into() } else { flags };
        Error::refused(cause).with_hint(format!(
            "name the array of rows with {named} (rows = \"...\"). With --rows '', each outermost object is a row"
        ))
    }
}

/// Goes through one value, and gives whether it is an array or an object.
struct Walk<'a> {
    plan: &'a Plan,
    offset: &'a Cell<u64>,
    outline: &'a mut Outline,
    pointer: String,
}

impl Walk<'_> {
    fn step(&mut self, step: &str) -> Walk<'_> {
        let pointer = format!("{}/{}", self.pointer, step.replace('~', "~0").replace('/', "~1"));
        Walk { plan: self.plan, offset: self.offset, outline: self.outline, pointer }
    }

    /// Whether the `rows` setting points into this value.
    fn is_on_the_way(&self) -> bool {
        self.plan.settings.rows.as_ref().is_some_and(|rows| rows.starts_with(&format!("{}/", self.pointer)))
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<bool, D::Error> {
        parser.deserialize_any(self)
    }
}

/// The methods of a `Visitor` for the values that hold no others.
macro_rules! visit_scalars {
    ($value:expr) => {
        visit_scalars!($value; visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) visit_unit());

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("any value")
        }
    };
    ($value:expr; $($method:ident($($kind:ty)?))*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self::Value, E> {
            Ok($value)
        })*
    };
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = bool;

    visit_scalars!(false);

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<bool, A::Error> {
        let looks_inside = self.is_on_the_way() || self.pointer.matches('/').count() < DEEPEST;
        while let Some(name) = map.next_key::<String>()? {
            if !looks_inside {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let is_nested = map.next_value_seed(self.step(&name))?;
            if self.pointer.is_empty() && self.outline.members.len() <= MOST_COLUMNS {
                self.outline.members.push((heading(&name), is_nested));
            }
        }
        Ok(true)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<bool, A::Error> {
        if self.is_on_the_way() {
            let mut index = 0_u64;
            while items.next_element_seed(self.step(&index.to_string()))?.is_some() {
                index += 1;
            }
            return Ok(true);
        }
        // The parser takes a byte at a time, and has just taken the bracket.
        let offset = self.offset.get();
        let first = items.next_element::<Names>()?;
        while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
        let plan = self.plan;
        let has_key = |names: &[String]| {
            plan.settings.key.iter().all(|key| names.iter().any(|name| plan.means(key, plan.stored_name(name))))
        };
        let first = first.map(|Names(names)| (names.is_some(), names.is_some_and(|names| has_key(&names))));
        if self.outline.arrays.len() < MOST_COLUMNS || plan.settings.rows.as_ref() == Some(&self.pointer) {
            self.outline.arrays.push(Array { pointer: self.pointer, offset, first });
        }
        Ok(true)
    }
}

/// An object's names. `None` for any other value.
struct Names(Option<Vec<String>>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_any(Self(None))
    }
}

impl<'de> Visitor<'de> for Names {
    type Value = Self;

    visit_scalars!(Self(None));

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let members = std::iter::from_fn(|| map.next_entry::<String, IgnoredAny>().transpose());
        members.map_ok(|(name, _)| name).try_collect().map(|names| Self(Some(names)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| self)
    }
}

/// Counts the bytes that are read through it.
struct Counted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|filled| self.1.set(self.1.get() + *filled as u64))
    }
}
