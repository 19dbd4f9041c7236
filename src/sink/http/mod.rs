//! The `http` sink: one POST for each event, at least once.

mod config;

use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONTENT_LENGTH, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::doubt::{DeadLetters, retry_in_doubt};
use crate::component::{Failure, Progress, Sink, SinkContext};
use crate::engine::channel::Edits;
use crate::engine::event::EventRef;
use crate::metrics::Counter;
use crate::rpc::{self, Caller};
pub(crate) use config::{Config, KEYS, configure};

/// A longer reply ends its connection.
const MAX_REPLY_SIZE: usize = 1 << 20;
const BACKOFF: Duration = Duration::from_secs(1);
/// After this long without a request, the server may have closed the connection.
const QUIET: Duration = Duration::from_millis(100);
/// With everything beyond ASCII, these are percent-encoded in a copied header.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
/// How servers refuse an empty body. Flume's http source answers 500.
const NO_BODY: [u16; 5] = [400, 411, 415, 422, 500];

type Sender = SendRequest<Full<Bytes>>;

pub(crate) struct Http {
    config: Config,
    context: SinkContext,
    tls: Option<Arc<rustls::ClientConfig>>,
    /// The connection, and when it was last used.
    sender: Option<(Sender, Duration)>,
    caller: Caller,
    dead: DeadLetters,
    /// Dead letters that the channel can't keep.
    dropped: Arc<Counter>,
    resume_at: Duration,
}

pub(crate) fn start(config: &Config, context: SinkContext) -> Result<Http, Failure> {
    Ok(Http {
        config: config.clone(),
        tls: config.tls.as_ref().map(|tls| tls.load(&*context.host.disk)).transpose()?,
        sender: None,
        caller: Caller::new(&context.wake)?,
        dead: DeadLetters::of(&context),
        dropped: context.metrics.extras.counter("EventDropCount"),
        resume_at: Duration::ZERO,
        context,
    })
}

impl Sink for Http {
    fn step(&mut self) -> Result<Progress, Failure> {
        if let Some(pause) = self.resume_at.checked_sub(self.now()).filter(|it| !it.is_zero()) {
            return Ok(Progress::IdleFor(pause));
        }
        let events = self.context.consumer.next_events(1)?;
        self.context.metrics.count_take(events.is_some().into(), 1);
        let Some(events) = events else { return Ok(Progress::Idle) };
        for event in events.iter() {
            let failed = |address, why| format!("cannot deliver to {address}: {why}");
            let status =
                self.post(event).map_err(|why| failed(self.config.address.clone(), why))?;
            let (config, consumer) = (&self.config, &mut self.context.consumer);
            let mut answer = format!("{} answered {status}", config.address);
            if status.is_redirection() {
                // The event, and any password, would go where the server pleases.
                answer += ", and no redirect is followed, so correct `endpoint`";
            }
            // Such an event would be refused for ever, and hold up all others.
            let is_hopeless = !config.rollback.names(status)
                && (status == StatusCode::PAYLOAD_TOO_LARGE
                    || event.body().is_empty() && NO_BODY.contains(&status.as_u16()));
            if config.rollback.of(status) && !is_hopeless {
                self.context.metrics.write_failures.increment();
                return Err(format!("{answer}; the event will be sent again").into());
            } else if !status.is_success() {
                self.dead.mark(consumer, &events, 0, answer);
                let channel = consumer.channel();
                self.dropped.add((channel.is_remote() || !channel.keeps_dead_letters()).into());
                if config.rollback.of(status) {
                    continue;
                }
            }
            self.context.metrics.events_drained.add(config.count.of(status).into());
            if config.backoff.of(status) {
                self.resume_at = self.now() + BACKOFF;
            }
        }
        self.context.consumer.submit(&Edits::new())?;
        Ok(Progress::Busy)
    }
}

impl Http {
    fn post(&mut self, event: EventRef<'_>) -> Result<StatusCode, Failure> {
        let (metrics, request) = (Arc::clone(&self.context.metrics), self.request(event)?);
        let mut sender =
            self.connection().inspect_err(|_| metrics.connections_failed.increment())?;
        let limit = ("requestTimeout", self.config.request_timeout);
        let why: Failure = match self.caller.call(limit, sender.send_request(request)) {
            Ok(Ok(reply)) => {
                let status = reply.status();
                let rest = async {
                    Limited::new(reply.into_body(), MAX_REPLY_SIZE).collect().await.is_ok()
                        && sender.ready().await.is_ok()
                };
                match self.caller.call(limit, rest) {
                    Ok(true) => self.sender = Some((sender, self.now())),
                    _ => metrics.connections_closed.increment(),
                }
                return Ok(status);
            }
            Ok(Err(error)) => error.into(),
            Err(unanswered) => unanswered.into(),
        };
        metrics.write_failures.increment();
        let consumer = &mut self.context.consumer;
        consumer.rollback();
        retry_in_doubt(consumer, &metrics, 1, &why);
        consumer.submit(&Edits::new())?;
        Err(why)
    }

    fn request(&self, event: EventRef<'_>) -> Result<Request<Full<Bytes>>, Failure> {
        let mut request = Request::new(Full::new(Bytes::copy_from_slice(event.body())));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.config.target.clone();
        *request.headers_mut() = self.config.fixed_headers.clone();
        if event.body().is_empty() {
            // Hyper would leave it out, and servers demand it of a POST.
            request.headers_mut().insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        for (name, field) in &self.config.copied_headers {
            let Some(text) = event.header(name) else { continue };
            let value = HeaderValue::try_from(utf8_percent_encode(text, ENCODED).to_string())?;
            request.headers_mut().insert(field, value);
        }
        Ok(request)
    }

    fn connection(&mut self) -> Result<Sender, Failure> {
        if let Some((sender, used)) = self.sender.take() {
            if self.now() > used + QUIET {
                self.caller.catch_up();
            }
            if sender.is_ready() {
                return Ok(sender);
            }
            self.context.metrics.connections_closed.increment();
        }
        let connect = async {
            let stream = rpc::dial(&self.config.address, self.tls.as_ref()).await?;
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            sender.ready().await?;
            Ok::<_, Failure>(sender)
        };
        let sender =
            self.caller.call(("connectTimeout", self.config.connect_timeout), connect)??;
        self.context.metrics.connections_created.increment();
        Ok(sender)
    }

    fn now(&self) -> Duration {
        self.context.host.clock.uptime()
    }
}
