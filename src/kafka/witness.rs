//! What librdkafka says in the background: its errors, and its log.

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::engine::host::{Clock, SystemClock, Throttle};

pub(super) struct Witness {
    /// Whether nobody else will report that the cluster can't be reached.
    speaks_up: bool,
    clock: SystemClock,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    /// The latest cause, which says more than a timeout does.
    trouble: Option<String>,
    is_cut_off: bool,
    has_lost_connection: bool,
    warnings: Throttle,
}

impl Witness {
    pub fn new(speaks_up: bool) -> Witness {
        Witness { speaks_up, clock: SystemClock::new(), heard: Mutex::default() }
    }

    /// Why no broker can be used, if that has been heard since `forget`.
    pub fn cut_off(&self) -> Option<String> {
        let heard = self.heard.lock();
        heard.trouble.clone().filter(|_| heard.is_cut_off)
    }

    /// Whether a working connection has ended since `forget`. It needs librdkafka's `debug=broker`.
    pub fn has_lost_connection(&self) -> bool {
        self.heard.lock().has_lost_connection
    }

    pub fn trouble(&self) -> Option<String> {
        self.heard.lock().trouble.clone()
    }

    pub fn forget(&self) {
        let mut heard = self.heard.lock();
        (heard.trouble, heard.is_cut_off, heard.has_lost_connection) = (None, false, false);
    }

    pub fn warn(&self, message: &str) {
        if self.heard.lock().warnings.allows(self.clock.uptime()) {
            tracing::warn!("Kafka: {}", printable(message));
        }
    }
}

impl ClientContext for Witness {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {}", printable(message));
        // The client itself closes its first connection, once it knows the brokers.
        if facility == "FAIL" && !message.contains("_DESTROY") {
            let mut heard = self.heard.lock();
            heard.has_lost_connection |= message.contains(" in state UP");
            if !matches!(level, RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info) {
                heard.trouble = Some(printable(message));
            }
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let (code, mut heard) = (error.rdkafka_error_code(), self.heard.lock());
        heard.is_cut_off |= matches!(code, Some(Code::AllBrokersDown | Code::Authentication));
        if code != Some(Code::AllBrokersDown) || heard.trouble.is_none() {
            heard.trouble = Some(printable(reason));
        }
        drop(heard);
        if let Some(why) = self.cut_off().filter(|_| self.speaks_up) {
            self.warn(&format!("{why}; trying again"));
            self.forget();
        }
    }
}

/// librdkafka starts some lines with its thread's name, and may quote a broker.
fn printable(message: &str) -> String {
    let rest = message.strip_prefix("[thrd:").and_then(|it| it.split_once("]: "));
    rest.map_or(message, |(_, rest)| rest).replace(char::is_control, " ")
}
