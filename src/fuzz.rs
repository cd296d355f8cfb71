//! Feeds any bytes to each parser of our own. Whatever it makes of them, it must not panic.

use annals_connectors::events;
use annals_connectors::listed::Listed;
use annals_connectors::statements::{Effect, Logged, command_of};
use annals_core::change::cells;
use annals_core::change::event::{Event, Known};
use annals_core::change::journal::Journal;
use annals_core::config::{Format, Plan, Settings};
use annals_core::error::{OrFail, Result};
use annals_core::file::{self, Plain};
use annals_core::input::{Input, SourceColumn};
use annals_core::value::{ColumnType, Conversion, DateOrder, DecimalMark, ValueFormat, to_text};
use itertools::Itertools;
use sqlparser::dialect::{Dialect, MsSqlDialect, MySqlDialect, OracleDialect, PostgreSqlDialect};

const TYPES: &str = "text boolean smallint integer bigint decimal(38,10) decimal(5,0) float double date time timestamp \
                     timestamp_ns timestamptz uuid json blob";

/// `parser` is the name of a folder in fixtures/fuzz. Where that stands for several, the first byte chooses.
pub fn parse(parser: &str, bytes: &[u8]) -> Result<()> {
    let Some((choice, rest)) = bytes.split_first().map(|(choice, rest)| (usize::from(*choice), rest)) else {
        return Ok(());
    };
    let plan = Plan::new("t", Settings { key: vec!["id".into()], ..Settings::default() })?;
    let types: Vec<ColumnType> = TYPES.split_whitespace().map(str::parse).try_collect()?;
    let spooled = |bytes: &[u8]| Plain::spooled("input", |spool| spool.write_all(bytes).or_fail("spooling"));
    let rows =
        |format, bytes| read(&mut *annals_core::format::open("input", &[spooled(bytes)?.into()], Some(format), &plan)?);
    let changes = |format, bytes| {
        let stored = types.iter().zip('a'..).map(|(column_type, name)| (name.into(), *column_type)).collect();
        let found = events::read_file(&spooled(bytes)?, format, &Known { plan: &plan, stored }, None)?;
        let mut journal = Journal::default();
        for event in found.events.into_items() {
            let Event { at, log_position, changes, premise, .. } = event?;
            changes.into_iter().for_each(|change| journal.push(at.unwrap_or_default(), log_position, change, premise));
        }
        read(&mut journal.read("input", &plan, &[])?)
    };
    match parser {
        "csv" => {
            let text =
                Plan::new("t", Settings { format: Some(Format::Text), skip_footer: Some(1), ..plan.settings.clone() })?;
            let as_text = annals_core::format::open("input", &[spooled(bytes)?.into()], Some(Format::Text), &text);
            _ = as_text.and_then(|mut input| read(&mut *input));
            rows(Format::Csv, bytes)
        }
        "json" => rows([Format::Json, Format::Jsonl][choice % 2], rest),
        "events" => changes([Format::Debezium, Format::Canal, Format::Maxwell, Format::Connect][choice % 4], rest),
        "avro" => {
            let is_datum = annals_connectors::avro::fuzz(bytes);
            if is_datum { Ok(()) } else { rows(Format::Avro, bytes) }
        }
        "binlog" => changes(Format::Binlog, bytes),
        "exports" => changes([Format::Logminer, Format::SqlserverCdc][choice % 2], rest),
        "values" => value(&String::from_utf8_lossy(rest), types[choice % types.len()], choice / types.len()),
        "postgres" => {
            annals_connectors::postgres::fuzz(rest, types[choice % types.len()]);
            Ok(())
        }
        "mysql" => {
            annals_connectors::mysql::rows::fuzz(rest, types[choice % types.len()]);
            Ok(())
        }
        "statements" => {
            statement(&String::from_utf8_lossy(rest), choice);
            Ok(())
        }
        _ => unreachable!("there is no parser {parser}"),
    }
}

fn read(input: &mut dyn Input) -> Result<()> {
    let wanted = (0..input.description().columns.len()).collect_vec();
    input.read(&wanted)?.flatten_ok().try_for_each(|batch| batch?.map(drop))
}

fn value(text: &str, to: ColumnType, choice: usize) -> Result<()> {
    let decimal = [DecimalMark::Unknown, DecimalMark::LikelyPoint, DecimalMark::Point, DecimalMark::Comma][choice % 4];
    let dates = [DateOrder::Unknown, DateOrder::DayFirst, DateOrder::Format("%d/%m/%y".into())][choice / 4 % 3].clone();
    let (value_format, zone) =
        (&ValueFormat { decimal, dates, usual_nulls: true, ..ValueFormat::default() }, chrono_tz::Europe::Oslo);
    let _ = (
        file::name::time_in_name(text),
        annals_core::value::time::of_timestamp(text, value_format, zone, true),
        text.parse::<ColumnType>(),
    );
    let column = |untyped| {
        cells::array(&SourceColumn { name: String::new(), column_type: to, untyped }, &[Some(text.as_bytes())])
    };
    to_text(&column(false)?)?;
    let converted = Conversion { from: None, to, value_format, zone, typed: None }.apply(&column(true)?, &[1])?;
    converted.profile.column_type();
    to_text(&converted.array).map(drop)
}

fn statement(text: &str, choice: usize) {
    let grammars: [&dyn Dialect; 4] = [&PostgreSqlDialect {}, &MySqlDialect {}, &MsSqlDialect {}, &OracleDialect {}];
    let (effect, command) = (Effect::of(text, grammars[choice % 4]), Some(command_of(text)));
    let table = Listed {
        schema: "s".into(),
        name: "t".into(),
        in_reach: true,
        is_view: false,
        is_restricted: false,
        is_partition: false,
    };
    Logged { id: None, log_position: None, at: None, command, text: text.into(), effect }.reach(
        &table,
        &["id", "v"],
        &[0],
    );
}

#[test]
fn no_seed_or_finding_panics() -> Result<(), Box<dyn std::error::Error>> {
    let mut accepted = std::collections::BTreeSet::new();
    for path in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/fuzz/*/*"))? {
        let path = path?;
        let parser = path.iter().nth_back(1).unwrap_or_default().to_string_lossy().into_owned();
        println!("{}", path.display());
        accepted.extend(parse(&parser, &std::fs::read(&path)?).ok().map(|()| parser));
    }
    assert_eq!(accepted.iter().join(" "), "avro binlog csv events exports json mysql postgres statements values");
    Ok(())
}
