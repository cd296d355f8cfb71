//! What the consumer and the producer share: settings, and the reason behind a time-out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use annals_core::error::{Error, Result};
use rdkafka::client::ClientContext;
use rdkafka::config::{ClientConfig, FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::broker::Broker;

/// librdkafka reports why it cannot connect apart from the call that then times out.
#[derive(Default)]
pub(super) struct Context {
    trouble: Mutex<Option<String>>,
    /// A password or a certificate is wrong, which waiting will not mend.
    refused: AtomicBool,
    pub(super) undelivered: Mutex<Option<KafkaError>>,
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, reason: &str) {
        if facility == "FAIL" {
            *self.trouble.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.into());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let refused =
            error.rdkafka_error_code() == Some(Code::Authentication) || reason.contains("certificate verify failed");
        self.refused.fetch_or(refused, Relaxed);
    }
}

impl Context {
    pub(super) fn fault(&self, broker: &str, error: &KafkaError) -> Error {
        let reason = self.trouble.lock().unwrap_or_else(PoisonError::into_inner).take();
        let refused = self.refused.swap(false, Relaxed);
        let cause = format!(
            "Kafka at {broker} failed: {error}{}",
            reason.map(|reason| format!(": {reason}")).unwrap_or_default()
        );
        let fault =
            Error::failed(cause).with_hint("check the url, the topic, and the TLS and SASL settings under options");
        if is_transient(error) && !refused { fault.transient() } else { fault }
    }
}

pub(super) fn is_transient(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::AllBrokersDown
                | Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::RequestTimedOut
                | Code::MessageTimedOut
                | Code::LeaderNotAvailable
                | Code::NotLeaderForPartition
        )
    )
}

/// The user's options come after `usual`, and before `fixed`, on which the guarantees rest.
pub(super) fn create<T: FromClientConfigAndContext<Context>>(
    broker: &Broker,
    usual: &[(&str, &str)],
    fixed: &[(&str, &str)],
) -> Result<T> {
    let mut config = ClientConfig::new();
    config.set_log_level(RDKafkaLogLevel::Info);
    let given = broker.options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let own = [("bootstrap.servers", broker.servers.as_str()), ("client.id", "annals")];
    for (name, value) in own.into_iter().chain(usual.iter().copied()).chain(given).chain(fixed.iter().copied()) {
        config.set(name, value);
    }
    config.create_with_context(Context::default()).map_err(|error| {
        // The error's own text has the value, which may be a password.
        let cause = match error {
            KafkaError::ClientConfig(_, _, name, _) => {
                format!("the option {name:?} of {:?} is unknown, or has a wrong value", broker.name)
            }
            other => format!("the options of {:?} do not work: {other}", broker.name),
        };
        Error::usage(cause)
            .with_hint("options takes librdkafka's settings, such as \"security.protocol\" = \"SASL_SSL\"")
    })
}
