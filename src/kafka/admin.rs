//! The few requests that need Kafka's administrative API. Each may be denied to the agent's user.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::monitor::ClientMonitor;
use super::{Error, Owned, Settings};
use crate::engine::disk::Disk;

const TIMEOUT: Duration = Duration::from_secs(3);
pub(super) const TRANSACTION_LOG: &str = "__transaction_state";
pub(super) const LOG_REPLICAS: &str = "transaction.state.log.replication.factor";

/// Keep it only for a moment, since nothing takes in what its client has to say.
pub(super) struct Admin(Owned<AdminClient<ClientMonitor>>);

impl Admin {
    pub fn like(client: &ClientConfig) -> Result<Admin, Error> {
        let mut client = client.clone();
        client.remove("transactional.id").remove("enable.idempotence").remove("debug");
        Ok(Admin(Owned(Some(client.create_with_context(ClientMonitor::new(false))?))))
    }

    /// Whether the cluster says that it has too few brokers for its own log of transactions.
    /// Nothing is created.
    pub fn refuses_transaction_log(&self) -> bool {
        let replicas = || {
            let cluster = self.0.inner().fetch_metadata(Some(TRANSACTION_LOG), TIMEOUT).ok()?;
            let broker = ResourceSpecifier::Broker(cluster.brokers().first()?.id());
            let described = wait(self.0.describe_configs([&broker], &options()))?;
            described.ok()?.pop()?.ok()?.get(LOG_REPLICAS)?.value.as_ref()?.parse().ok()
        };
        replicas().is_some_and(|replicas| {
            let log = NewTopic::new(TRANSACTION_LOG, 1, TopicReplication::Fixed(replicas));
            let trial = wait(self.0.create_topics([&log], &options().validate_only(true)));
            let verdict = trial.and_then(|it| it.ok()?.pop()?.err());
            matches!(verdict, Some((_, Code::InvalidReplicationFactor)))
        })
    }
}

/// Asks for a topic that keeps for ever whatever `producer` can send. It may exist already.
pub(crate) fn create_archive(
    producer: &Settings,
    disk: &dyn Disk,
    name: &str,
) -> Result<(), Error> {
    let topic = NewTopic::new(name, 1, TopicReplication::Fixed(-1))
        .set("cleanup.policy", "delete")
        .set("retention.ms", "-1")
        .set("max.message.bytes", producer.get("message.max.bytes").unwrap_or_default());
    let admin = Admin::like(&producer.load(disk)?)?;
    let answer = wait(admin.0.create_topics([&topic], &options()));
    tracing::debug!("asked Kafka for the topic {name}: {answer:?}");
    Ok(())
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT))
}

/// The client's own thread does the work.
fn wait<T>(answer: impl Future<Output = T>) -> Option<T> {
    let (mut answer, began) = (pin!(answer), Instant::now());
    while began.elapsed() < TIMEOUT {
        if let Poll::Ready(answer) = answer.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return Some(answer);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}
