//! Stamps without a zone hide no change, whichever zone they are in.

use serde_json::json;

use super::transactions::BARE;
use super::{LONG_AGO, colors, repaint, versions};
use crate::database::{Kind, Source};
use crate::project::counts;
use crate::server::Server;

/// Runs `init`, and then an update in the server's own zone. Returns the config.
fn config_that_sees_an_update(source: &Source, own_zone: &str) -> String {
    colors(source, "timestamp", "");
    std::fs::remove_file(source.path("annals.toml")).unwrap();
    source.execute(LONG_AGO).ok(&format!("init {}", source.url));
    let config = std::fs::read_to_string(source.path("annals.toml")).unwrap();
    source.write("annals.toml", format!("{config}{BARE}")).ok("run");
    source.execute(&format!("{own_zone}; {}", repaint(1, "Grey"))).ok("run");
    assert_eq!(versions(source, 1), "Black Grey");
    config
}

#[test]
fn init_does_not_take_the_zone_of_postgress_log_for_the_servers() {
    let Some(server) = Server::started(Kind::Postgres, "-c timezone=America/New_York -c log_timezone=UTC") else {
        return;
    };
    let config = config_that_sees_an_update(&server.source(), "SET TimeZone = 'America/New_York'");
    assert!(!config.contains("\ntimezone = \"UTC\"") && !config.contains("\ntimezone = \"Etc/UTC\""), "{config}");
}

#[test]
fn init_guesses_no_zone_for_a_mariadb_that_goes_by_its_system() {
    let Some(mut server) = Server::new(Kind::MariaDb) else { return };
    for zone in ["Europe/Berlin", "Asia/Kolkata", "America/St_Johns"] {
        server.zone = zone;
        server.start();
        let config = config_that_sees_an_update(&server.source(), "SET time_zone = 'SYSTEM'");
        assert!(!config.contains("\ntimezone"), "{config}");
        server.stop();
    }
}

#[test]
fn stamps_that_contradict_the_zone_are_seen_and_warned_of() {
    for source in Source::by_every_client() {
        colors(&source, "timestamp", BARE);
        source.execute(LONG_AGO);
        for (zone, color) in [("Europe/Berlin", "Grey"), ("Pacific/Kiritimati", "Teal"), ("America/Adak", "Plum")] {
            source.reconfigure("'UTC'", &format!("'{zone}'")).ok("run");
            source.execute(&repaint(1, color)).run("run").expect(0, &format!("contradict timezone = \"{zone}\""));
            source.reconfigure(zone, "UTC");
        }
        source.ok("run");
        assert_eq!(source.execute(&repaint(1, "Rust")).ok("run").stderr, "");
        assert_eq!(versions(&source, 1), "Black Grey Teal Plum Rust");
    }
}

/// The shared servers are at UTC-8, so their stamps lie hours before the window.
#[test]
fn stamps_in_the_servers_zone_are_not_missed() {
    for source in Source::servers_by_every_client() {
        colors(&source, "timestamp", BARE);
        source.execute(LONG_AGO).reconfigure("timezone = 'UTC'", "").run("run").expect(0, "set the source's timezone");
        let zone = if source.is_mysql() { "SET time_zone = '-08:00'" } else { "SET TimeZone = 'America/Los_Angeles'" };
        source.execute(&format!("{zone}; {}", repaint(1, "Grey")));
        assert_eq!(counts(&source.json("run")), json!([0, 1, 0]));
    }
}
