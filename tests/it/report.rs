//! The HTML report, as a browser sees it.

use crate::altering::load_days;
use crate::database::Source;
use std::fs;
use std::process::Command;

use crate::project::{Outcome, Project, left_out};

const HOSTILE: &str = "<script>document.title='ran'</script><img src=x>";

fn reported() -> Project {
    let project = Project::new();
    project.write("annals.toml", "[tables.waiting]");
    project.write("2024-01-01.csv", "id,<b>city,due,old\n1,Oslo,1,\n2,Lima,2,\n3,Accra,3,\n");
    project.write(
        "2024-01-02.csv",
        format!("id,<b>city,due,tier\n1,{HOSTILE},1.5,\n3,Tema,3,\n4,Riga,4,gold\n,{HOSTILE},5,\n"),
    );
    project.run("load '<u>t' 2024-01-01.csv 2024-01-02.csv --key id").expect(3, "is empty");
    project.ok("load '<u>t' 2024-01-02.csv --on-bad-row quarantine");
    project.ok("report");
    project
}

/// The report's texts, with bars between them.
fn text_of(project: &Project) -> String {
    let page = fs::read_to_string(project.path("report.html")).unwrap();
    let pieces = page.split('<').filter_map(|piece| piece.split_once('>')).map(|(_, text)| text.trim());
    pieces.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("|")
}

#[test]
fn the_report_has_each_fact_and_needs_no_other_file() {
    let project = reported();
    let page = fs::read_to_string(project.path("report.html")).unwrap();
    let text = text_of(&project);
    for fact in [
        "&lt;u&gt;t|new-row|3|6|2024-01-02|",
        "waiting|never|never run",
        "Run 3, 2024-01-02: 1 inserted, 2 updated, 1 deleted",
        "&lt;b&gt;city|2|due|1|",
        "tier was added",
        "old was dropped",
        "due widened from BIGINT to DECIMAL(20,1)",
        "changed|id=3|&lt;b&gt;city|Accra|Tema",
        "deleted|id=2|&lt;b&gt;city|Lima",
        "2024-01-02.csv|5|the key (id) is empty",
        "Run 2, refused",
    ] {
        assert!(text.contains(fact), "{fact} is not in {text}");
    }
    assert!(!page.contains("://") && !page.contains("<link"));
    project.run("report warehouse.duckdb").expect(2, "end it with .html");
}

#[test]
fn it_shows_restatements_and_repairs() {
    let source = Source::sqlite();
    source.execute("CREATE TABLE p (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO p VALUES (1, 'A')");
    source.configure("[tables.p]\ncapture = 'sequence'\nsequence = 'id'").ok("run");
    source.execute("UPDATE p SET v = 'B'").ok("run");
    for (day, rows) in [(1, "id,v 1,A 2,X"), (3, "id,v 1,C 2,X"), (2, "id,v 1,B 2,X 3,N")] {
        load_days(&source, "--key id", day, &[rows]);
    }
    source.ok("undo 4 --yes");
    source.ok("report");
    let text = text_of(&source);
    let rows = [
        r"\|2\|[^|]+\|1 compared\|1\|",
        r"\|5\|[^|]+\|Load of t.csv\|2024-01-02\|2\|",
        r"\|6\|[^|]+\|Undo of run 4 \(t.csv\)\|2024-01-03\|2\|",
    ];
    for row in rows {
        assert!(regex::Regex::new(row).unwrap().is_match(&text), "{row} is not in {text}");
    }
    assert_eq!(text.matches("Load of").count(), 1, "{text}");
}

#[test]
fn in_a_browser_users_text_stays_text() {
    if Command::new("chromium").arg("--version").output().is_err() {
        return left_out("the report in a browser, since chromium is not installed");
    }
    let project = reported();
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]);
    browser.arg(format!("--user-data-dir={}", project.path("profile").display())).arg(project.path("report.html"));
    let dom = Outcome::of(&mut browser).expect(0, "").stdout;
    assert!(dom.contains("&lt;script&gt;") && dom.contains("<rect class=\"deleted\""), "{dom}");
    assert!(["<script", "<img", "<b>", "<u>"].iter().all(|tag| !dom.contains(tag)), "{dom}");
}
