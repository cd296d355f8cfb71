//! What the text values of one column have shown about their type and format.

use super::number::{digit_count, fits_double};
use super::types::{ColumnType, MAX_DIGITS};
use super::value_format::Evidence;
use super::{Ambiguity, Parsed, Scalar};

#[derive(Clone, Debug, Default)]
pub struct Profile {
    numbers: Option<Numbers>,
    datetimes: ColumnType,
    others: ColumnType,
    /// Some value was not written as annals would write it, so the column can never turn into text by itself.
    pub reformatted: bool,
    pub(super) evidence: Evidence,
    /// Some value has a zone, and some value has nanoseconds. No type holds both.
    has_instants: bool,
    has_nanos: bool,
    /// The first of the usual markers that stood for NULL: its line and its text.
    pub null_marker: Option<(i64, String)>,
    /// The first value such as `1.200` that was taken to have a decimal point.
    pub(super) assumed_point: Option<(i64, String)>,
    /// The first value with two readings: its line, its text and its kind.
    pub ambiguous: Option<(i64, String, Ambiguity)>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Numbers {
    whole_digits: u8,
    scale: u8,
    beyond_bigint: bool,
    beyond_decimal: bool,
    beyond_double: bool,
}

impl Numbers {
    fn merge(self, other: Self) -> Self {
        Self {
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
            beyond_bigint: self.beyond_bigint | other.beyond_bigint,
            beyond_decimal: self.beyond_decimal | other.beyond_decimal,
            beyond_double: self.beyond_double | other.beyond_double,
        }
    }

    fn column_type(self) -> ColumnType {
        match ColumnType::decimal(self.whole_digits, self.scale).filter(|_| !self.beyond_decimal) {
            Some(_) if self.scale == 0 && !self.beyond_bigint => ColumnType::BIGINT,
            Some(decimal) => decimal,
            None if self.beyond_double => ColumnType::Text,
            None => ColumnType::Double,
        }
    }
}

impl Profile {
    #[inline(always)]
    pub(super) fn add(&mut self, parsed: Parsed) {
        self.reformatted |= !parsed.canonical;
        self.evidence = self.evidence.or(parsed.evidence);
        match parsed.value {
            Scalar::Number { digits, scale } => self.add_numbers(Numbers {
                whole_digits: digit_count(digits).saturating_sub(scale),
                scale,
                beyond_bigint: i64::try_from(digits).is_err(),
                beyond_decimal: false,
                beyond_double: !fits_double(digits, scale),
            }),
            Scalar::Double(_) => self.add_numbers(Numbers { beyond_decimal: true, ..Numbers::default() }),
            Scalar::Ambiguous(Ambiguity::Number) => self.add_numbers(Numbers::default()),
            Scalar::Date(_) | Scalar::Ambiguous(Ambiguity::Date) => self.add_datetimes(ColumnType::Date),
            Scalar::Timestamp { nanos: 0, .. } => self.add_datetimes(ColumnType::Timestamp),
            Scalar::Timestamp { .. } => {
                self.has_nanos = true;
                self.add_datetimes(ColumnType::TimestampNs);
            }
            Scalar::Instant { nanos, .. } => {
                (self.has_instants, self.has_nanos) = (true, self.has_nanos || nanos > 0);
                self.add_datetimes(ColumnType::TimestampTz);
            }
            Scalar::Boolean(_) => self.add_other(ColumnType::Boolean),
            Scalar::Time(_) => self.add_other(ColumnType::Time),
            Scalar::Text => self.add_other(ColumnType::Text),
            Scalar::Null => {}
        }
    }

    #[inline]
    pub(super) fn add_other(&mut self, column_type: ColumnType) {
        if self.others != column_type {
            self.others = self.others.join(column_type);
        }
    }

    #[inline]
    fn add_numbers(&mut self, numbers: Numbers) {
        self.numbers = Some(self.numbers.unwrap_or_default().merge(numbers));
    }

    #[inline]
    fn add_datetimes(&mut self, column_type: ColumnType) {
        if self.datetimes != column_type && column_type != ColumnType::Unknown {
            // A date among timestamps would be written back with a time.
            self.reformatted |= self.datetimes != ColumnType::Unknown;
            self.datetimes = self.datetimes.join(column_type);
        }
    }

    pub fn merge(&mut self, other: Self) {
        if let Some(numbers) = other.numbers {
            self.add_numbers(numbers);
        }
        self.add_datetimes(other.datetimes);
        self.add_other(other.others);
        self.reformatted |= other.reformatted;
        self.evidence = self.evidence.or(other.evidence);
        self.has_instants |= other.has_instants;
        self.has_nanos |= other.has_nanos;
        self.null_marker = self.null_marker.take().into_iter().chain(other.null_marker).min();
        self.assumed_point = self.assumed_point.take().into_iter().chain(other.assumed_point).min();
        self.ambiguous = [self.ambiguous.take(), other.ambiguous].into_iter().flatten().min_by_key(|found| found.0);
    }

    /// Nothing more can change the type.
    pub(super) fn is_text(&self) -> bool {
        self.others == ColumnType::Text
    }

    /// The narrowest type that holds every value.
    pub fn column_type(&self) -> ColumnType {
        match self.number_type().join(self.datetimes).join(self.others) {
            ColumnType::TimestampTz if self.has_nanos => ColumnType::Text,
            // Alone in its column, NA may be Namibia.
            ColumnType::Unknown if self.null_marker.is_some() => ColumnType::Text,
            found => found,
        }
    }

    /// Whether the values are all times, and whether those have zones and nanoseconds.
    pub fn precision_of_times(&self) -> Option<(bool, bool)> {
        (self.numbers.is_none() && self.others == ColumnType::Unknown).then_some((self.has_instants, self.has_nanos))
    }

    /// Whether the values are numbers only if their commas do not separate the items of lists.
    pub fn may_be_lists(&self) -> bool {
        self.evidence.list && !self.evidence.no_list && self.column_type().is_number()
    }

    /// Whether a value such as `1.200` was taken to have a decimal point, and no other value bears that out.
    pub fn rests_on_assumed_point(&self) -> bool {
        self.evidence.assumed_point && !self.evidence.point
    }

    /// The widest decimal with at least `least_scale` digits after the point, if it holds every value.
    pub fn widest_decimal(&self, least_scale: u8) -> Option<ColumnType> {
        let numbers = self.numbers.filter(|numbers| !numbers.beyond_decimal && self.others == ColumnType::Unknown)?;
        let scale = numbers.scale.max(least_scale);
        (numbers.whole_digits + scale <= MAX_DIGITS).then_some(ColumnType::Decimal { precision: MAX_DIGITS, scale })
    }

    /// The narrowest type that holds the values of `stored`'s family.
    pub fn within_family_of(&self, stored: ColumnType) -> ColumnType {
        let same_family = |found: &ColumnType| found.same_family(stored);
        [self.number_type(), self.datetimes].into_iter().find(same_family).unwrap_or_default()
    }

    fn number_type(&self) -> ColumnType {
        self.numbers.map_or(ColumnType::Unknown, Numbers::column_type)
    }

    /// `1,5` in a column of prose says nothing about the file's numbers.
    pub fn trusted_evidence(&self) -> Evidence {
        if self.column_type() == ColumnType::Text { Evidence::default() } else { self.evidence }
    }
}
