//! A result as a table for a person. On a terminal it is cut to fit, and what changed is coloured.

use std::io::{self, IsTerminal};

use annals::{Heading, Row, ValueKind};
use comfy_table::{Cell, CellAlignment, Color, ColumnConstraint, ContentArrangement, Table, Width, presets};
use itertools::Itertools;

use crate::output::printable;

const MOST_ROWS_ON_A_TERMINAL: usize = 500;
/// Text is not wrapped narrower than this. A date fits.
const NARROWEST: u16 = 10;
/// A column's padding and border.
const FRAME: u16 = 3;

/// How much a reader would miss a column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Empty,
    Filled,
    Changed,
    /// Keys come first, and times and results last.
    Edge,
}

pub(crate) struct Screen {
    table: Table,
    worth: Vec<Worth>,
    most_rows: usize,
    coloured: bool,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let most_rows = if io::stdout().is_terminal() { MOST_ROWS_ON_A_TERMINAL } else { usize::MAX };
        Self {
            table: Table::new(),
            worth: Vec::new(),
            most_rows,
            coloured: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        }
    }

    pub(crate) fn add(&mut self, Row { headings, cells, marks }: Row) {
        let cell = |(at, (heading, text)): (usize, (&Heading, &Option<&str>))| {
            let alignment = if heading.kind == ValueKind::Number { CellAlignment::Right } else { CellAlignment::Left };
            let cell = Cell::new(printable(text.unwrap_or_default())).set_alignment(alignment);
            match marks.as_bytes().get(at).filter(|_| self.coloured) {
                Some(b'+') => cell.fg(Color::DarkGreen),
                Some(b'~') => cell.fg(Color::DarkYellow),
                Some(b'-') => cell.fg(Color::DarkRed),
                _ => cell,
            }
        };
        if self.table.row_count() < self.most_rows {
            self.table.add_row(headings.iter().zip(cells).enumerate().map(cell).collect_vec());
            self.worth.resize(cells.len(), Worth::Empty);
            for (at, (worth, text)) in self.worth.iter_mut().zip(cells).enumerate() {
                let changed = marks.as_bytes().get(at).is_some_and(|mark| *mark != b' ');
                let filled = if text.is_some() { Worth::Filled } else { Worth::Empty };
                *worth = (*worth).max(if changed { Worth::Changed } else { filled });
            }
        }
    }

    /// `count` includes the rows past the limit.
    pub(crate) fn render(&mut self, headings: &[Heading], count: u64) -> String {
        self.table.load_style(presets::UTF8_FULL_CONDENSED).set_content_arrangement(ContentArrangement::Dynamic);
        self.table.set_header(headings.iter().map(|heading| printable(&heading.name)));
        let hidden = self.table.width().map_or(0, |width| self.fit(headings, width));
        let (rows, columns) = (self.table.row_count(), headings.len());
        let cuts = [
            (count > rows as u64).then(|| format!("the first {rows} of {count} rows")),
            (hidden > 0).then(|| format!("{} of {columns} columns", columns - hidden)),
        ];
        match cuts.into_iter().flatten().join(" and ") {
            cuts if cuts.is_empty() => format!("{}\n", self.table),
            cuts => format!("{}\nThese are {cuts}.\n--output csv gives them all.\n", self.table),
        }
    }

    /// Hides the columns that would leave the others too narrow to read, and returns how many. Those of least worth
    /// go first, from the middle outwards.
    fn fit(&mut self, headings: &[Heading], width: u16) -> usize {
        let least = |(at, content): (usize, u16)| {
            let longest_number =
                || self.table.column_cells_iter(at).flatten().map(|cell| cell.content().len() as u16).max();
            let number = (headings[at].kind == ValueKind::Number).then(longest_number).flatten();
            content.min(NARROWEST).max(number.unwrap_or(0))
        };
        let least = self.table.column_max_content_widths().into_iter().enumerate().map(least).collect_vec();
        // When a version was loaded matters less than when it was valid.
        let ends_with_load = headings.iter().rev().take(2).map(|heading| &heading.name).eq(["loaded_at", "run"]);
        let last = least.len().saturating_sub(if ends_with_load { 3 } else { 1 });
        let worth = |at: usize| match at {
            _ if at > last => Worth::Empty,
            _ if at < 2 || at == last => Worth::Edge,
            _ => self.worth.get(at).copied().unwrap_or(Worth::Empty),
        };
        let mut shown = (0..least.len()).collect_vec();
        while shown.len() > 1 && shown.iter().map(|at| usize::from(least[*at] + FRAME)).sum::<usize>() >= width.into() {
            let least_missed = (0..shown.len()).min_by_key(|at| (worth(shown[*at]), at.abs_diff(shown.len() / 2)));
            shown.remove(least_missed.unwrap_or_default());
        }
        self.table.set_constraints(least.iter().enumerate().map(|(at, least)| match shown.contains(&at) {
            true => ColumnConstraint::LowerBoundary(Width::Fixed(least + FRAME - 1)),
            false => ColumnConstraint::Hidden,
        }));
        least.len() - shown.len()
    }
}
