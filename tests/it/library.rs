//! The Rust API, as a program uses it.

use std::sync::{Arc, Mutex};

use annals::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use annals::arrow::error::ArrowError;
use annals::text::parse_time;
use annals::{Annals, EraseOptions, ErrorKind, Keys, LoadOptions, Options, Progress, Result, RunReport, UndoOptions};
use itertools::Itertools;

use crate::project::Project;

fn open(project: &Project) -> Annals {
    let mut options = Options::default();
    options.warehouse = Some(project.path("warehouse.duckdb"));
    Annals::open(&options).unwrap()
}

fn batch(id: i64, value: &str) -> RecordBatch {
    let columns: [ArrayRef; 2] = [Arc::new(Int64Array::from(vec![id])), Arc::new(StringArray::from(vec![value]))];
    RecordBatch::try_from_iter(["id", "v"].into_iter().zip(columns)).unwrap()
}

fn load(annals: &Annals, day: &str, batches: Vec<Result<RecordBatch, ArrowError>>) -> Result<RunReport> {
    let mut options = LoadOptions::default();
    (options.settings.key, options.as_of) = (vec!["id".into()], Some(parse_time(day)?));
    Ok(annals.load_arrow("t", RecordBatchIterator::new(batches, batch(0, "").schema()), &options)?.remove(0))
}

fn values(annals: &Annals, day: Option<&str>) -> String {
    let batches = annals.show("t", day.map(|day| parse_time(day).unwrap()), None).unwrap().to_arrow().unwrap();
    batches.iter().flat_map(|batch| batch["v"].as_string::<i32>()).flatten().join(" ")
}

#[test]
fn arrow_goes_in_and_comes_out() -> Result<()> {
    let project = Project::new();
    let annals = &open(&project);
    load(annals, "2024-01-01", vec![Ok(batch(1, "007")), Ok(batch(2, "NULL"))])?;
    let second = load(annals, "2024-01-02", vec![Ok(batch(1, "B")), Ok(batch(2, "NULL")), Ok(batch(3, "Y"))])?;
    assert_eq!((second.inserted, second.updated, second.unchanged), (1, 1, 1));
    assert_eq!([values(annals, Some("2024-01-01")), values(annals, None)], ["007 NULL", "B NULL Y"]);

    // A reader that fails has not given a smaller snapshot.
    let broken = vec![Ok(batch(1, "B")), Ok(batch(2, "NULL")), Err(ArrowError::ComputeError("cut off".into()))];
    assert!(load(annals, "2024-01-03", broken).unwrap_err().to_string().contains("cut off"));
    assert_eq!(values(annals, None), "B NULL Y");

    annals.undo(second.run, &UndoOptions::default())?;
    annals.forget("t", &Keys::One(&["2".into()]), &EraseOptions::default())?;
    assert_eq!(values(annals, None), "007");
    assert_eq!(annals.show("u", None, None).err().map(|error| error.kind()), Some(ErrorKind::Usage));
    // A later file is not taken for Arrow.
    project.write("t.csv", "id,v\n1,C\n").ok("load t t.csv");
    Ok(())
}

#[derive(Clone, Default)]
struct Listener(Arc<Mutex<Vec<String>>>);

impl Progress for Listener {
    fn advance(&self, _: u64, rows: u64) {
        self.0.lock().unwrap().push(format!("{rows} read"));
    }

    fn finished(&self, report: &RunReport) {
        self.0.lock().unwrap().push(format!("{} {}", report.table, report.status));
    }
}

#[test]
fn progress_is_told_of_the_rows_and_of_the_end() {
    let (project, listener) = (Project::new(), Listener::default());
    load(&open(&project).with_progress(listener.clone()), "2024-01-01", vec![Ok(batch(1, "A")), Ok(batch(2, "X"))])
        .unwrap();
    let heard = listener.0.lock().unwrap();
    assert_eq!(heard[heard.len() - 2..], ["2 read", "t loaded"]);
}
