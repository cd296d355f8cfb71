//! `annals capture`: sets up, removes or prints what `trigger`, `flag`, `log` and `statements` capture need in the source.

use annals_connectors::sql::server::Server;
use annals_connectors::sql::setup::{CaptureAction, LogSetup, set_up_statement_log, set_up_table};
use annals_core::config::{Capture, Plan, Settings};
use annals_core::error::{Error, Result};
use annals_core::source::SourceTable;
use itertools::Itertools;

use crate::project::Annals;

impl Annals {
    /// Sets up, removes or prints what capture needs in the source, and hands `say` a text for each table or source. No
    /// names means every table whose mode needs something.
    pub fn capture(
        &self,
        action: CaptureAction,
        names: &[String],
        mut say: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (mut any, mut logged, mut listed) = (false, Vec::new(), Vec::new());
        let shards: Vec<_> =
            self.chosen(names)?.into_iter().map(|name| self.configured(name)).flatten_ok().try_collect()?;
        for (SourceTable { name, settings, .. }, source) in shards {
            let name = &name;
            let Some(server) = self.connector(&source)?.into_server() else { continue };
            if settings.capture == Some(Capture::Statements) && action != CaptureAction::Uninstall {
                listed.push(server);
                continue;
            }
            if settings.capture == Some(Capture::Log) {
                logged.push((server, self.plan_for_capture(name, settings)?));
                continue;
            }
            // A named table's log can be dropped after its capture has been set to something else.
            let is_consuming = matches!(settings.capture, Some(Capture::Trigger | Capture::Flag));
            if is_consuming || (action == CaptureAction::Uninstall && !names.is_empty()) {
                let (plan, server) = (self.plan_for_capture(name, settings)?, Server { row_security: true, ..server });
                say(&set_up_table(action, &server, &plan).map_err(|error| error.about(name))?)?;
                any = true;
            }
        }
        for (server, _) in logged.iter().unique_by(|(server, _)| &server.name) {
            let plans =
                logged.iter().filter(|(other, _)| other.name == server.name).map(|(_, plan)| plan).collect_vec();
            say(&server
                .endpoint
                .set_up_log(server, &LogSetup { action, plans: &plans, is_whole_source: names.is_empty() })?)?;
            any = true;
        }
        for server in listed.iter().unique_by(|server| &server.name) {
            say(&set_up_statement_log(action, server)?)?;
            any = true;
        }
        if any {
            Ok(())
        } else {
            Err(Error::usage("no such table has capture = \"trigger\", \"flag\", \"log\" or \"statements\"")
                .with_hint("set it in the config. The other modes need nothing installed"))
        }
    }

    /// A run reads no erased column, so nothing is to capture one.
    fn plan_for_capture(&self, name: &str, settings: Settings) -> Result<Plan> {
        // Whoever has the rights in the source may have none to the warehouse.
        let (stored, _) = self.erased_from(name).unwrap_or_default();
        let key = if settings.key.is_empty() && !stored.settings.is_keyless() {
            stored.settings.key.clone()
        } else {
            settings.key.clone()
        };
        let mut plan = Plan::new(name, stored.with_former_names(Settings { key, ..settings }))?;
        plan.leave_out(&stored.left_out.erased);
        Ok(plan)
    }
}
