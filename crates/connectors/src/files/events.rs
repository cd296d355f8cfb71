//! A file of change events, as one run.

use annals_core::change::event::{Event, EventFile};
use annals_core::config::Format;
use annals_core::error::{Error, Result};
use annals_core::file::Plain;
use annals_core::report::Status;
use annals_core::source::loader::Extracted;
use annals_core::source::run::Run;
use annals_core::time;
use annals_core::value::time::Time;

use crate::events;
use crate::sequencing::{Channel, Stream, known};

/// `at` dates the events that have no time.
pub(crate) fn load_file(run: &mut dyn Run, file: &Plain, format: Format, at: Time) -> Result<Extracted> {
    let target = run.table()?;
    let mut stream = Stream::of(run.checkpoint()?, &target)?;
    let table = target.plan.settings.events_of.as_deref().or(stream.events_of.as_deref());
    let EventFile { events: found, mut warnings, decimal } = events::read_file(file, format, &known(&target), table)?;
    if format == Format::Binlog {
        stream.events_of = table.map(Into::into);
    }
    run.plan()?.decimal = target.plan.decimal.or(decimal);
    let is_undated = |event: &Event| {
        event.at.is_none()
            && (format == Format::Connect || (format == Format::SqlserverCdc && event.source_order.is_some()))
    };
    let mut has_undated = false;
    let date = |_, mut event: Event| {
        if is_undated(&event) {
            (event.at, has_undated) = (Some(at), true);
        }
        Some(event)
    };
    let found = if matches!(format, Format::Connect | Format::SqlserverCdc) { found.rewrite(date)? } else { found };
    if has_undated && format == Format::SqlserverCdc {
        if stream.reaches_back(run.catalog(), &target, &found)? {
            return Err(Error::refused(format!(
                "{} reaches back before changes that are loaded, and has no times to place them by",
                file.label
            ))
            .with_hint("export tran_end_time from cdc.lsn_time_mapping with it, or only the later LSNs"));
        }
        warnings.push(format!(
            "{} has no tran_end_time, so its commits are dated from {} on",
            file.label,
            time::display(at)
        ));
    }
    stream.store(run, found, Channel::File, None)?;
    run.report().warnings.extend(warnings);
    if run.report().status == Status::Skipped {
        Ok(Extracted::default())
    } else {
        Extracted::up_to(&stream.checkpoint())
    }
}
