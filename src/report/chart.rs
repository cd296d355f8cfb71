//! A stacked bar for each run.

use annals_history::query::overview::Counts;
use indicatif::HumanCount;
use itertools::Itertools;
use maud::{Markup, html};

use super::moment;

const KINDS: [(&str, &str); 3] = [("new", "inserted"), ("changed", "updated"), ("deleted", "deleted")];
/// The plot's edges, in the picture's units.
const LEFT: f64 = 70.0;
const RIGHT: f64 = 990.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = 170.0;
const WIDEST_BAR: f64 = 92.0;

pub(super) fn chart(runs: &[Counts]) -> Markup {
    let (top, step) = (scale(runs), WIDEST_BAR.min((RIGHT - LEFT) / runs.len() as f64));
    let level = |keys: u64| BOTTOM - (BOTTOM - TOP) * keys.min(top) as f64 / top as f64;
    let labelled_every = (WIDEST_BAR / step).ceil() as usize;
    html! {
        .scroll { svg viewBox="0 0 1000 194" role="img" aria-label="Keys inserted, updated and deleted by each run" {
            @for keys in [0, top / 2, top] {
                line x1=(LEFT) x2=(RIGHT) y1=(level(keys)) y2=(level(keys)) {}
                text x=(LEFT - 8.0) y=(level(keys) + 4.0) text-anchor="end" { (HumanCount(keys)) }
            }
            @for (at, Counts { run, as_of, keys }) in runs.iter().enumerate() {
                @let (middle, total) = (LEFT + step * (at as f64 + 0.5), keys.iter().sum::<u64>());
                g {
                    title { "Run " (run) ", " (moment(*as_of)) ": " (keys.iter().zip(KINDS).map(|(count, (_, verb))| format!("{count} {verb}")).join(", ")) }
                    @for (part, (class, _)) in KINDS.iter().enumerate().filter(|(part, _)| keys[*part] > 0) {
                        @let (from, to) = (level(keys[..part].iter().sum()), level(keys[..=part].iter().sum()));
                        rect class=(class) x=(middle - 0.35 * step) y=(to) width=(0.7 * step) height=((from - to).max(1.0)) {}
                    }
                    @if total > top { text x=(middle) y=(TOP - 6.0) text-anchor="middle" { "▲ " (HumanCount(total)) } }
                    @if at % labelled_every == 0 { text x=(middle) y=(BOTTOM + 18.0) text-anchor="middle" { (as_of.format("%Y-%m-%d")) } }
                }
            }
        } }
        p { @for (class, verb) in KINDS { span class={ "badge " (class) } { (verb) } " " } }
    }
}

/// A round number for the top of the axis. One run that dwarfs the rest, as a first load does, is cut off there.
fn scale(runs: &[Counts]) -> u64 {
    let totals = runs.iter().map(|run| run.keys.iter().sum::<u64>()).sorted().rev().collect_vec();
    let tallest = match totals[..] {
        [first, second, ..] if second > 0 && first > 4 * second => second,
        _ => totals.first().copied().unwrap_or(0),
    };
    let power = 10_u64.pow(tallest.max(1).ilog10());
    [2, 4, 6, 10].map(|digit| digit * power).into_iter().find(|round| *round >= tallest).unwrap_or(tallest)
}
