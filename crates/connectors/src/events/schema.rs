//! Kafka Connect's schemas: which type each field is stored in, and how its values are written.

use std::collections::HashMap;

use annals_core::change::caution::Risk;
use annals_core::change::event::Known;
use annals_core::value::ColumnType::{self, *};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Vendor;
use super::wire::{MICRO, MILLI, Wire};

pub(super) const UBIGINT: ColumnType = Integer { bits: 64, signed: false };

/// By column.
pub(super) type Schema = HashMap<String, Form>;

#[derive(Clone)]
pub(super) struct Form {
    pub(super) column_type: ColumnType,
    /// Of its items, if it is an array.
    pub(super) wire: Wire,
    pub(super) item_type: Option<ColumnType>,
    /// As JSON.
    pub(super) default: Option<String>,
    pub(super) risk: Option<Risk>,
}

impl From<(ColumnType, Wire)> for Form {
    fn from((column_type, wire): (ColumnType, Wire)) -> Self {
        Self { column_type, wire, item_type: None, default: None, risk: None }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Field {
    #[serde(rename = "type")]
    kind: String,
    /// A logical type.
    name: Option<String>,
    pub(super) field: String,
    pub(super) fields: Vec<Self>,
    items: Option<Box<Self>>,
    optional: Option<bool>,
    default: Option<Box<RawValue>>,
    parameters: Value,
}

impl Field {
    /// Of a struct's fields.
    pub(super) fn schema(&self, known: &Known, vendor: Vendor) -> Schema {
        self.fields.iter().map(|field| (field.field.clone(), field.form(known.type_of(&field.field), vendor))).collect()
    }

    fn logical(&self) -> &str {
        self.name.as_deref().and_then(|name| name.rsplit('.').next()).unwrap_or_default()
    }

    fn parameter(&self, name: &str) -> Option<i32> {
        self.parameters[name].as_str()?.parse().ok()
    }

    /// The source's own type, which `column.propagate.source.type` adds.
    fn declared(&self) -> &str {
        self.parameters["__debezium.source.column.type"].as_str().unwrap_or_default()
    }

    /// `known` is the type that the column is stored in, or pinned to.
    fn form(&self, known: ColumnType, vendor: Vendor) -> Form {
        let risk = match self.logical() {
            _ if self.default.is_some() && self.optional != Some(false) => Some(Risk::NullAsDefault),
            "MicroDuration" => Some(Risk::RoundedInterval),
            _ => None,
        };
        let default = self.default.as_ref().map(|default| default.get().into());
        match std::iter::successors(self.items.as_deref(), |items| items.items.as_deref()).last() {
            Some(items) => {
                let (item_type, wire) = items.of_value(Unknown, vendor);
                Form { column_type: Json, wire, item_type: Some(item_type), default, risk }
            }
            None => Form { default, risk, ..self.of_value(known, vendor).into() },
        }
    }

    /// Where the source's type can be told, it is stored as it would be if annals read the source itself.
    fn of_value(&self, known: ColumnType, vendor: Vendor) -> (ColumnType, Wire) {
        let integer = |bits| (Integer { bits, signed: true }, Wire::Plain);
        let clock = |unit| {
            // MySQL's TIME is a span of up to 838 hours, which a poll stores as text.
            let digits = self.parameter("__debezium.source.column.length").filter(|_| vendor == Vendor::MySql);
            (
                if known == Text { Text } else { Time },
                Wire::Clock { unit: Some(unit), digits: digits.unwrap_or(0) as u8 },
            )
        };
        match (self.logical(), &*self.kind) {
            ("Decimal", "bytes") => {
                let precision = self.parameter("connect.decimal.precision").unwrap_or(38);
                let scale = self.parameter("scale").unwrap_or(0);
                let declared = format!("decimal({precision},{scale})").parse().unwrap_or(Numeric);
                (declared, Wire::Decimal { scale, certain: true })
            }
            ("VariableScaleDecimal", _) => (Numeric, Wire::ScaledDecimal),
            ("Date", "int32") => (Date, Wire::Days),
            ("Timestamp", "int64") => (Timestamp, Wire::Epoch(Some(MILLI))),
            ("MicroTimestamp", _) => (Timestamp, Wire::Epoch(Some(MICRO))),
            ("NanoTimestamp", _) => (TimestampNs, Wire::Epoch(Some(1))),
            ("ZonedTimestamp", _) => (TimestampTz, Wire::Plain),
            ("IsoDate", _) if known != Text => (Date, Wire::FalseZone),
            ("IsoTime", _) if known != Text => (Time, Wire::FalseZone),
            ("IsoTimestamp", _) if known != Text => (Timestamp, Wire::FalseZone),
            ("Time", "int32") => clock(MILLI),
            ("MicroTime", _) => clock(MICRO),
            ("NanoTime", _) => (Text, Wire::Clock { unit: Some(1), digits: 0 }),
            ("Interval", "string") if vendor != Vendor::Oracle => (Text, Wire::Interval),
            ("Uuid", "string") => (Uuid, Wire::Plain),
            ("Bits", _) => self.of_bits(known, vendor),
            ("Point" | "Geometry", "struct") if known == Blob || (known == Unknown && vendor == Vendor::MySql) => {
                (Blob, Wire::Geometry)
            }
            ("Point", "struct") if known == Text || (known == Unknown && vendor == Vendor::Postgres) => {
                (Text, Wire::Point)
            }
            ("Json", "string") | (_, "array" | "map" | "struct") => (Json, Wire::Plain),
            (_, "bytes") => (Blob, Wire::Base64),
            (_, "boolean") => (Boolean, Wire::Plain),
            (_, "int8") => integer(8),
            (_, "int16") => integer(16),
            (_, "int32") => integer(32),
            (_, "int64") if known == UBIGINT || self.declared().starts_with("BIGINT UNSIGNED") => {
                (UBIGINT, Wire::Unsigned)
            }
            (_, "int64") => integer(64),
            (_, "float" | "float32") => (Float, Wire::Plain),
            (_, "double" | "float64") => (Double, Wire::Plain),
            _ => (Text, Wire::Plain),
        }
    }

    /// MySQL's bits are a number, and Postgres's a string of digits.
    fn of_bits(&self, known: ColumnType, vendor: Vendor) -> (ColumnType, Wire) {
        const LONGEST_FIXED: i32 = 1 << 20;
        let length = self.parameter("length").unwrap_or(i32::MAX);
        let width = if self.declared() == "VARBIT" || length > LONGEST_FIXED { 1 } else { length.unsigned_abs() };
        match known {
            Blob => (Blob, Wire::Base64),
            Text => (Text, Wire::BitString { width }),
            _ if length > 64 || (known == Unknown && vendor == Vendor::Postgres) => (Text, Wire::BitString { width }),
            _ => (UBIGINT, Wire::Bits),
        }
    }
}
