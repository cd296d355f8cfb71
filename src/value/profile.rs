//! What the text values of one column have shown about their type and spelling.

use super::number::{digit_count, fits_double};
use super::{Ambiguity, ColumnType, DateOrder, DecimalMark, Evidence, MAX_DIGITS, Parsed, Scalar, Spelling};

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    numbers: Option<Numbers>,
    datetimes: ColumnType,
    others: ColumnType,
    /// Some value was not written as annals would write it, so the column can never turn into text by itself.
    pub(crate) respelled: bool,
    evidence: Evidence,
    /// The first value with two readings: its line, its text and its kind.
    pub(crate) ambiguous: Option<(i64, String, Ambiguity)>,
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
        self.respelled |= !parsed.canonical;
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
            Scalar::Timestamp { .. } => self.add_datetimes(ColumnType::TimestampNs),
            Scalar::Instant { nanos: 0, .. } => self.add_datetimes(ColumnType::TimestampTz),
            Scalar::Boolean(_) => self.add_other(ColumnType::Boolean),
            Scalar::Time(_) => self.add_other(ColumnType::Time),
            Scalar::Instant { .. } | Scalar::Text => self.add_other(ColumnType::Text),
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
            self.respelled |= self.datetimes != ColumnType::Unknown;
            self.datetimes = self.datetimes.join(column_type);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        if let Some(numbers) = other.numbers {
            self.add_numbers(numbers);
        }
        self.add_datetimes(other.datetimes);
        self.add_other(other.others);
        self.respelled |= other.respelled;
        self.evidence = self.evidence.or(other.evidence);
        self.ambiguous = [self.ambiguous.take(), other.ambiguous].into_iter().flatten().min_by_key(|found| found.0);
    }

    /// Nothing more can change the type.
    pub(super) fn is_text(&self) -> bool {
        self.others == ColumnType::Text
    }

    /// The narrowest type that holds every value.
    pub(crate) fn column_type(&self) -> ColumnType {
        self.number_type().join(self.datetimes).join(self.others)
    }

    /// The widest decimal with at least `least_scale` digits after the point, if it holds every value.
    pub(crate) fn widest_decimal(&self, least_scale: u8) -> Option<ColumnType> {
        let numbers = self.numbers.filter(|numbers| !numbers.beyond_decimal && self.others == ColumnType::Unknown)?;
        let scale = numbers.scale.max(least_scale);
        (numbers.whole_digits + scale <= MAX_DIGITS).then_some(ColumnType::Decimal { precision: MAX_DIGITS, scale })
    }

    /// The narrowest type that holds the values of `stored`'s family.
    pub(crate) fn within_family_of(&self, stored: ColumnType) -> ColumnType {
        let same_family = |found: &ColumnType| found.same_family(stored);
        [self.number_type(), self.datetimes].into_iter().find(same_family).unwrap_or_default()
    }

    fn number_type(&self) -> ColumnType {
        self.numbers.map_or(ColumnType::Unknown, Numbers::column_type)
    }

    /// `1,5` in a column of prose says nothing about the file's numbers.
    fn trusted_evidence(&self) -> Evidence {
        if self.column_type() == ColumnType::Text { Evidence::default() } else { self.evidence }
    }
}

/// Settles what each column left open by its own unambiguous values or, failing those, by the other columns'.
/// Returns whether any value must be read again.
pub(crate) fn settle_spellings(spellings: &mut [Spelling], profiles: &[Profile]) -> bool {
    let of_file = profiles.iter().map(Profile::trusted_evidence).fold(Evidence::default(), Evidence::or);
    let mut changed = false;
    for (spelling, profile) in spellings.iter_mut().zip(profiles) {
        let own = profile.evidence;
        let ambiguity = profile.ambiguous.as_ref().map(|found| found.2);
        let before = spelling.clone();
        let marks = if own.point || own.comma { own } else { of_file };
        let assumed_point = spelling.decimal == DecimalMark::LikelyPoint && own.comma && !profile.is_text();
        if marks.point != marks.comma && (assumed_point || ambiguity == Some(Ambiguity::Number)) {
            spelling.decimal = if marks.point { DecimalMark::Point } else { DecimalMark::Comma };
        }
        let orders = if own.day_first || own.month_first { own } else { of_file };
        if orders.day_first != orders.month_first
            && ambiguity == Some(Ambiguity::Date)
            && spelling.dates == DateOrder::Unknown
        {
            spelling.dates = if orders.day_first { DateOrder::DayFirst } else { DateOrder::MonthFirst };
        }
        changed |= *spelling != before;
    }
    changed
}
