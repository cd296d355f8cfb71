//! How a file writes numbers and dates, where a value alone can be read in two ways.

use serde::{Deserialize, Serialize};

use super::profile::Profile;
use super::{Ambiguity, DateOrder, DecimalMark, ValueFormat};

/// What unambiguous values give away about their neighbours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub(super) point: bool,
    pub(super) comma: bool,
    /// A value with a comma could be a list, as `1,5` and `101,102` could.
    #[serde(skip)]
    pub(super) list: bool,
    /// A value with a comma can only be a number, as `1.234,5` and `1,000` can.
    pub(super) no_list: bool,
    /// A value such as `1.200` was taken to have a decimal point.
    #[serde(skip)]
    pub(super) assumed_point: bool,
    pub(super) day_first: bool,
    pub(super) month_first: bool,
}

impl Evidence {
    /// What the settings `decimal` and `date_format` say.
    pub fn of_settings(decimal: Option<DecimalMark>, dates: &DateOrder) -> Self {
        let comma = decimal == Some(DecimalMark::Comma);
        let pattern = if let DateOrder::Format(pattern) = dates { pattern.as_str() } else { "" };
        let (day_first, month_first) = (pattern.starts_with("%d"), pattern.starts_with("%m"));
        Self { point: decimal.is_some() && !comma, comma, no_list: comma, day_first, month_first, ..Self::default() }
    }

    #[inline(always)]
    pub fn or(self, other: Self) -> Self {
        Self {
            point: self.point | other.point,
            comma: self.comma | other.comma,
            list: self.list | other.list,
            no_list: self.no_list | other.no_list,
            assumed_point: self.assumed_point | other.assumed_point,
            day_first: self.day_first | other.day_first,
            month_first: self.month_first | other.month_first,
        }
    }

    fn shows_mark(&self) -> bool {
        self.point || self.comma
    }

    pub fn shows_order(&self) -> bool {
        self.day_first || self.month_first
    }
}

/// Settles what each column left open by its own unambiguous values, else by the other columns', else by what
/// `earlier` files showed. Returns whether any value must be read again.
pub fn settle_value_formats(value_formats: &mut [ValueFormat], profiles: &mut [Profile], earlier: Evidence) -> bool {
    let of_file = profiles.iter().map(Profile::trusted_evidence).fold(Evidence::default(), Evidence::or);
    let mut changed = false;
    for (value_format, profile) in value_formats.iter_mut().zip(profiles) {
        let (own, before) = (profile.evidence, value_format.clone());
        let ambiguity = profile.ambiguous.as_ref().map(|found| found.2);
        let marks = [own, of_file].into_iter().find(Evidence::shows_mark).unwrap_or(earlier);
        let doubts_point =
            value_format.decimal == DecimalMark::LikelyPoint && !profile.is_text() && marks.comma && !marks.point;
        if doubts_point && own.assumed_point && !marks.no_list {
            // `1,5` may be a list, which is too little to make 2.125 a thousand times as much.
            profile.ambiguous = profile.assumed_point.clone().map(|(line, text)| (line, text, Ambiguity::Number));
        } else if doubts_point && (own.comma || own.assumed_point) {
            value_format.decimal = DecimalMark::Comma;
        } else if marks.point != marks.comma && ambiguity == Some(Ambiguity::Number) {
            value_format.decimal = if marks.point { DecimalMark::Point } else { DecimalMark::Comma };
        }
        let orders = [own, of_file].into_iter().find(Evidence::shows_order).unwrap_or(earlier);
        if orders.day_first != orders.month_first
            && ambiguity == Some(Ambiguity::Date)
            && value_format.dates == DateOrder::Unknown
        {
            value_format.dates = if orders.day_first { DateOrder::DayFirst } else { DateOrder::MonthFirst };
        }
        changed |= *value_format != before;
    }
    changed
}
