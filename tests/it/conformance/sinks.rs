//! The contract of `Sink`: after any outage, kill or repeat, the next command leaves it with the table's current rows.

use std::cell::RefCell;
use std::fs;

use crate::database::Kind;
use crate::lake::{FORMATS, Readers, local_sink};
use crate::project::{Outcome, Project};
use crate::server::Server;
use crate::sinks::postgres;

const TABLE: &str = "[tables.t]\nkey = ['id']\n";

trait Destination {
    /// A failpoint within its delivery.
    const MIDWAY: &str;

    /// A config in which `TABLE` goes to it.
    fn config(&self) -> String;

    /// The current rows that a reader of it finds, as "1A 2X".
    fn rows(&self, project: &Project) -> String;

    fn set_down(&self, project: &Project, is_down: bool);

    /// Whether a reader finds nothing of the table.
    fn is_empty(&self, project: &Project) -> bool;
}

fn load(project: &Project, prefix: &str, day: u8, rows: &str) -> Outcome {
    project
        .write("t.csv", rows.replace(' ', "\n") + "\n")
        .run(&format!("{prefix} load t t.csv --as-of 2024-01-{day:02}"))
}

fn conforms<D: Destination>(destination: &D) {
    let project = &Project::new();
    let has = |rows: &str| assert_eq!(destination.rows(project), rows);
    load(project.write("annals.toml", TABLE), "", 2, "id,v 1,A 2,X").expect(0, "");
    // It is added to a table that has a history.
    load(project.write("annals.toml", destination.config()), "", 3, "id,v 1,B 2,X").expect(0, "");
    has("1B 2X");

    destination.set_down(project, true);
    load(project, "", 4, "id,v 1,C 2,X 3,Y").expect(1, "");
    load(project, "", 5, "id,v,added 1,D,1 3,Y,").expect(1, "");
    destination.set_down(project, false);
    // The file is skipped, and the sink still catches up.
    load(project, "", 5, "id,v,added 1,D,1 3,Y,").expect(0, "");
    has("1D 3Y");

    for (day, failpoint, value) in [(6, "after-commit", "E"), (7, D::MIDWAY, "F")] {
        let rows = format!("id,v,added 1,{value},1.5 3,Y,");
        assert_eq!(load(project, &format!("ANNALS_FAILPOINT={failpoint}"), day, &rows).code, None);
        load(project, "", day, &rows).expect(0, "");
        has(&format!("1{value} 3Y"));
    }

    load(project, "", 1, "id,v 1,late 4,Z").expect(0, "");
    has("1F 3Y");
    project.ok(&format!("undo {} --yes", project.query("SELECT run FROM _annals.runs WHERE day(as_of) = 7")));
    has("1E 3Y");

    project.ok("alter t --rename-column added=later --yes");
    has("1E 3Y");
    destination.set_down(project, true);
    // A lake whose folder is not there cannot tell that it is down.
    assert!(matches!(project.run("drop t --yes").code, Some(0 | 1)));
    destination.set_down(project, false);
    project.ok("publish");
    assert!(destination.is_empty(project));
}

struct Folder;

impl Destination for Folder {
    const MIDWAY: &str = "file-published";

    fn config(&self) -> String {
        format!("publish = 'out'\n{TABLE}")
    }

    fn rows(&self, project: &Project) -> String {
        let sql = "SELECT string_agg(id || v, ' ' ORDER BY id) FROM read_parquet(?) WHERE is_current";
        let files = project.path("out/t/*/*.parquet");
        duckdb::Connection::open_in_memory().unwrap().query_row(sql, [files.to_str()], |row| row.get(0)).unwrap()
    }

    fn set_down(&self, project: &Project, is_down: bool) {
        block_folder(project, "out", is_down);
    }

    fn is_empty(&self, project: &Project) -> bool {
        !project.path("out/t").exists()
    }
}

/// Puts a file in a folder's place, or the folder back.
fn block_folder(project: &Project, name: &str, is_blocked: bool) {
    let (folder, away) = (project.path(name), project.path("away"));
    match is_blocked {
        true => fs::rename(&folder, away).and_then(|()| fs::write(folder, "")).unwrap(),
        false => fs::remove_file(&folder).and_then(|()| fs::rename(away, folder)).unwrap(),
    }
}

/// A local one, of this format.
struct Lake<'a>(&'static str, &'a Readers);

impl Destination for Lake<'_> {
    const MIDWAY: &'static str = "lake-written";

    fn config(&self) -> String {
        format!("{TABLE}{}", local_sink(self.0))
    }

    fn rows(&self, project: &Project) -> String {
        self.1.call(serde_json::json!(["current", self.0, project.path(self.0).join("t")])).as_str().unwrap().into()
    }

    fn set_down(&self, project: &Project, is_down: bool) {
        block_folder(project, self.0, is_down);
    }

    fn is_empty(&self, project: &Project) -> bool {
        !project.path(self.0).join("t").exists()
    }
}

#[test]
fn delta_and_iceberg() {
    let Some(readers) = Readers::start() else { return };
    FORMATS.into_iter().for_each(|format| conforms(&Lake(format, &readers)));
}

#[test]
fn the_published_folder() {
    conforms(&Folder);
}

/// A server of its own, which is stopped for an outage.
struct Postgres(RefCell<Server>);

impl Destination for Postgres {
    const MIDWAY: &str = "postgres-written";

    fn config(&self) -> String {
        format!("{TABLE}{}", postgres::section(&self.0.borrow().url()))
    }

    fn rows(&self, _: &Project) -> String {
        self.0.borrow().session().select("SELECT string_agg(id || v, ' ' ORDER BY id) FROM history.t_current")
    }

    fn set_down(&self, _: &Project, is_down: bool) {
        if is_down { self.0.borrow_mut().stop() } else { self.0.borrow_mut().start() }
    }

    fn is_empty(&self, _: &Project) -> bool {
        let left = "SELECT relname FROM pg_class WHERE relnamespace = 'history'::regnamespace AND relkind <> 'i'
                    UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'history'::regnamespace";
        self.0.borrow().session().select(left) == "_annals_sink"
    }
}

#[test]
fn a_postgres_database() {
    let Some(server) = Server::started(Kind::Postgres, "") else { return };
    conforms(&Postgres(server.into()));
}

mod search {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use super::{Destination, TABLE, conforms};
    use crate::lake::relay::{self, Treatment};
    use crate::project::Project;
    use crate::sinks::search::Search;

    /// Behind a relay, which answers as a proxy does during an outage.
    struct Index {
        search: Search,
        relay: String,
        is_down: Arc<AtomicBool>,
    }

    impl Destination for Index {
        const MIDWAY: &str = "search-written";

        fn config(&self) -> String {
            format!("{TABLE}{}", self.search.section(&self.relay))
        }

        fn rows(&self, _: &Project) -> String {
            self.search.rows()
        }

        fn set_down(&self, _: &Project, is_down: bool) {
            self.is_down.store(is_down, Relaxed);
        }

        fn is_empty(&self, _: &Project) -> bool {
            self.search.indexes() == 0
        }
    }

    #[test]
    #[ignore = "it needs OpenSearch"]
    fn an_index() {
        let (search, is_down) = (Search::new(), Arc::new(AtomicBool::new(false)));
        let down = is_down.clone();
        let relay =
            relay::start(
                &search.url,
                move |_| if down.load(Relaxed) { Treatment::Answer(503, "") } else { Treatment::Forward },
            );
        conforms(&Index { search, relay, is_down });
    }
}

#[cfg(feature = "kafka")]
mod kafka {
    use std::collections::BTreeMap;

    use itertools::Itertools;

    use super::{Destination, TABLE, conforms, load};
    use crate::events::cluster::Kafka;
    use crate::formats::unpacked;
    use crate::project::{Project, in_repository, skips_long_tests};

    fn section(name: &str, kafka: &Kafka) -> String {
        format!("[sinks.{name}]\nurl = 'kafka://{}'\ntimeout = '3s'\n", kafka.cluster.bootstrap_servers())
    }

    impl Destination for Kafka {
        const MIDWAY: &str = "sink-committed";

        fn config(&self) -> String {
            format!("{TABLE}sink = 'bus'\ntopic = 'out'\n{}", section("bus", self))
        }

        fn rows(&self, _: &Project) -> String {
            let (sent, mut rows) = (self.sent(), BTreeMap::new());
            for (change, row) in sent.split(' ').filter(|it| !it.starts_with('~')).map(|message| message.split_at(2)) {
                rows.insert(&row[..1], (change != "-D").then_some(row));
            }
            rows.into_values().flatten().join(" ")
        }

        fn set_down(&self, _: &Project, is_down: bool) {
            if is_down { self.cluster.broker_down(-1) } else { self.cluster.broker_up(-1) }.unwrap();
        }

        fn is_empty(&self, project: &Project) -> bool {
            self.rows(project).is_empty()
        }
    }

    #[test]
    fn a_topic() {
        conforms(&Kafka::start());
    }

    #[test]
    fn each_of_a_tables_sinks_has_its_own_offset() {
        if skips_long_tests() {
            return;
        }
        let (first, second, project) = (Kafka::start(), Kafka::start(), &Project::new());
        let sections = section("first", &first) + &section("second", &second);
        let with =
            |sinks: &str| project.write("annals.toml", format!("{TABLE}sink = {sinks}\ntopic = 'out'\n{sections}"));
        let unsent = || project.query("SELECT count(*) FROM _annals.t1_changes");
        load(with("'first'"), "", 1, "id,v 1,A 2,X").expect(0, "");
        first.set_down(project, true);
        load(with("['first', 'second']"), "", 2, "id,v 1,B 2,X").expect(1, "not sent to first");
        assert_eq!(second.sent(), "+I2X +I1B");
        first.set_down(project, false);
        second.set_down(project, true);
        load(project, "", 3, "id,v 1,C 2,X").expect(1, "not sent to second");
        assert_eq!((first.sent(), unsent()), ("+I1A +I2X +U1B +U1C".into(), "1".into()));

        // Nothing is kept for a sink that is taken out, and it starts afresh when it is back.
        load(with("['first']"), "", 4, "id,v 1,D 2,X").expect(0, "");
        assert_eq!(unsent(), "0");
        second.set_down(project, false);
        load(with("['second', 'first', 'second']"), "", 5, "id,v 1,D 2,X").expect(0, "");
        assert_eq!([first.sent(), second.sent()], ["+I1A +I2X +U1B +U1C +U1D", "+I2X +I1B +I2X +I1D"]);
        load(with("['first', 'third']"), "", 6, "id,v 1,E").expect(2, "there is no sink \"third\"");
    }

    /// fixtures/upgrade/make-unsent.sh made it.
    #[test]
    fn what_format_1_has_left_unsent_is_sent() {
        let (kafka, project) = (Kafka::start(), &Project::new());
        project.write("warehouse.duckdb", unpacked(&in_repository("fixtures/upgrade/unsent.duckdb.gz")));
        project.write("annals.toml", kafka.config().replace("topic", "mode = 'retract'\ntopic"));
        project.write("t.csv", "id,v\n1,C\n").ok("load t t.csv --as-of 2024-01-03 --dry-run");
        load(project, "", 3, "id,v 1,C 2,Y").expect(0, "");
        assert_eq!(kafka.sent(), "+I1A +I2X -U1A +U1B -U2X +U2Y -U1B +U1C");
        assert_eq!(project.query("SELECT count(*) FROM _annals.t1_notes"), "0");
    }
}
