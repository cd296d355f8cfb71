//! `annals report`: one HTML page that needs no other file and runs no script. maud escapes all text.

mod chart;

use std::path::Path;

use annals_core::error::{Error, OrFail, Result};
use annals_core::fs::atomic;
use annals_core::time;
use annals_core::value::time::Time;
use annals_history::query::overview::{Activity, Change, Correction, Notice, Overview, Reject};
use chrono::TimeDelta;
use indicatif::{HumanCount, HumanDuration};
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// A night, and two hours for it to run late.
const STALE: TimeDelta = TimeDelta::hours(26);
const LONGEST_VALUE: usize = 300;

pub(crate) fn write(path: &Path, warehouse: &Path, tables: &[Overview]) -> Result<()> {
    if !path
        .extension()
        .is_some_and(|extension| ["html", "htm"].iter().any(|known| extension.eq_ignore_ascii_case(known)))
    {
        return Err(
            Error::usage(format!("{} is not a name for a web page", path.display())).with_hint("end it with .html")
        );
    }
    let page = page(tables, time::now()).into_string();
    atomic::export(path, warehouse, |fresh| {
        std::fs::write(fresh, page).or_fail(format_args!("cannot write {}", path.display()))
    })
}

fn page(tables: &[Overview], now: Time) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "annals report, " (moment(now)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "annals report" }
                p.quiet { "Written " (moment(now)) ". All times are UTC." }
                (freshness(tables, now))
                @for (number, table) in tables.iter().enumerate() {
                    section id={ "table-" (number) } {
                        h2 { (table.name) }
                        @if table.activity.runs.is_empty() { p.quiet { "No load is in force." } } @else { (activity(&table.activity)) }
                        @if !table.stopped.is_empty() { h3 { "Refused and failed runs" } (events(&table.stopped)) }
                    }
                }
            }
        }
    }
}

fn freshness(tables: &[Overview], now: Time) -> Markup {
    let count = |count: Option<u64>| count.map(|count| HumanCount(count).to_string()).unwrap_or_default();
    html! {
        .scroll { table.summary {
            tr { th { "Table" } th { "Strategy" } th.number { "Rows" } th.number { "Versions" } th { "Data as of" } th { "Last loaded" } th { "Last run" } }
            @for (number, table) in tables.iter().enumerate() {
                @let age = table.loaded_at.map(|at| now - at);
                tr {
                    td { a href={ "#table-" (number) } { (table.name) } }
                    td { (table.strategy.as_deref().unwrap_or_default()) }
                    td.number { (count(table.rows)) }
                    td.number { (count(table.versions)) }
                    td { (table.as_of.map(moment).unwrap_or_default()) }
                    td.alarm[age.is_none_or(|age| age > STALE)] title=[table.loaded_at.map(moment)] {
                        @if let Some(age) = age { (HumanDuration(age.to_std().unwrap_or_default())) " ago" } @else { "never" }
                    }
                    td.alarm[table.last_status != "loaded"] { (table.last_status) }
                }
            }
        } }
    }
}

fn activity(activity: &Activity) -> Markup {
    let Activity { runs, busiest_columns, schema_changes, rejects, reject_count, changes, restatements, repairs } =
        activity;
    let most = busiest_columns.first().map_or(1, |(_, count)| *count);
    html! {
        h3 { "Changes in each of the last " (runs.len()) " runs" }
        (chart::chart(runs))
        .beside {
            div {
                h3 { "Columns that changed most in those runs" }
                @if busiest_columns.is_empty() { p.quiet { "None." } }
                table { @for (name, count) in busiest_columns {
                    tr { td { (name) } td.number { (HumanCount(*count)) } td.meter { div style={ "width: " (100 * count / most) "%" } {} } }
                } }
            }
            div { h3 { "Schema changes" } (events(schema_changes)) }
        }
        h3 { "Restatements of the past" }
        (corrections(restatements, "Keys", true))
        h3 { "Repaired by verification" }
        (corrections(repairs, "Rows repaired", false))
        h3 { "Recent changes" }
        @if changes.is_empty() { p.quiet { "None." } } @else {
            .scroll { table {
                tr { th { "When" } th { "Change" } th { "Key" } th { "Column" } th { "Before" } th { "After" } }
                @for recent in changes { (change(recent)) }
            } }
        }
        h3 { "Rejects" @if *reject_count > rejects.len() as u64 { ": the last " (rejects.len()) " of " (HumanCount(*reject_count)) } }
        @if rejects.is_empty() { p.quiet { "None." } } @else {
            .scroll { table {
                tr { th { "Input" } th.number { "Line" } th { "Reason" } th { "Record" } }
                @for Reject { input, line, reason, record } in rejects {
                    tr { td { (input) } td.number { @if let Some(line) = line { (line) } } td { (reason) } td { code { (value(record)) } } }
                }
            } }
        }
    }
}

/// A changed row has a line for each column that differs. A new or deleted one has all its values on one line.
fn change(Change { at, kind, key, values }: &Change) -> Markup {
    let lines = if kind == "changed" { values.len().max(1) } else { 1 };
    let lead = html! { td.time rowspan=(lines) { (moment(*at)) } td rowspan=(lines) { span class={ "badge " (kind) } { (kind) } } td rowspan=(lines) { (key) } };
    html! {
        @if kind == "changed" {
            @for (line, (column, before, after)) in values.iter().enumerate() {
                tr { @if line == 0 { (lead) } td { (column) } td { del { (value(before)) } } td { ins { (value(after)) } } }
            }
        } @else {
            tr { (lead) td colspan="3" {
                @for (column, before, after) in values { span.field { span.quiet { (column) } " " (value(&before.clone().or(after.clone()))) } " " }
            } }
        }
    }
}

fn corrections(runs: &[Correction], counted: &str, is_of_past: bool) -> Markup {
    html! {
        @if runs.is_empty() { p.quiet { "None." } } @else {
            .scroll { table {
                tr { th.number { "Run" } th { "Loaded" } th { "What" } @if is_of_past { th { "Back to" } } th.number { (counted) } }
                @for Correction { run, loaded_at, what, reaches_back_to, count } in runs {
                    tr {
                        td.number { (run) }
                        td.time { (moment(*loaded_at)) }
                        td { (what) }
                        @if is_of_past { td.time { (reaches_back_to.map(moment).unwrap_or_default()) } }
                        td.number { (HumanCount(*count)) }
                    }
                }
            } }
        }
    }
}

fn events(events: &[Notice]) -> Markup {
    html! {
        @if events.is_empty() { p.quiet { "None." } }
        table { @for Notice { at, what } in events { tr { td.time { (moment(*at)) } td { (what) } } } }
    }
}

fn value(text: &Option<String>) -> Markup {
    let Some(text) = text else { return html! { i.quiet { "NULL" } } };
    let end = text.char_indices().nth(LONGEST_VALUE).map_or(text.len(), |(end, _)| end);
    html! { bdi { (&text[..end]) @if end < text.len() { "…" } } }
}

fn moment(time: Time) -> String {
    time.format("%Y-%m-%d %H:%M").to_string().trim_end_matches(" 00:00").into()
}
