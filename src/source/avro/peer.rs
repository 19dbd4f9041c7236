//! One connection: calls are stored in the order sent, and each is answered once it is durable.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tracing::debug;

use super::collector::{Collector, PendingReply, Refusal};
use super::sessions::Session;
use crate::engine::channel::{self, Ticket};
use crate::engine::event::Batch;
use crate::rpc::Malformed;
use crate::rpc::avro::{
    Link, Method, Outcome, Pack, PackError, PackReader, Reading, Request, Response, ServerHandshake,
};
use crate::source::memory::Share;

/// About how many bytes one turn reads.
const TURN: usize = 1 << 20;
/// What a read costs of a turn at least, so that a stream that gives nothing uses it up too.
const LEAST_READ: usize = 1 << 10;
const MAX_UNANSWERED: usize = 1024;
/// How often a peer that holds shared memory looks whether others need it.
const SHARE_CHECK: Duration = Duration::from_millis(250);

pub(crate) struct Peer {
    collector: Arc<Collector>,
    name: String,
    link: Box<dyn Link>,
    reader: PackReader,
    share: Share,
    has_shaken_hands: bool,
    /// Whether the peer is a flumers agent, which understands reasons.
    is_flumers: bool,
    session: Option<Arc<Session>>,
    stalled: Option<Stalled>,
    replies: VecDeque<Reply>,
    /// When the connection was made, the request began, or the last one ended.
    since: Duration,
    blocked_since: Option<Duration>,
    /// Set once nothing more will be read. What is owed is still answered.
    is_ending: bool,
    /// Held while the peer may be owed a reply.
    pending_reply: Option<PendingReply>,
}

/// What a peer needs before its next turn is of any use.
#[derive(Debug)]
pub(crate) enum Wait {
    Nothing,
    /// Bytes from the socket, or this long.
    Input(Duration),
    /// Room in the socket, or this long.
    Output(Duration),
    Commit(Ticket),
    /// Memory that other peers hold.
    Memory,
    /// The connection is over.
    Forever,
}

/// A request that has arrived, and can't be stored yet.
enum Stalled {
    ForMemory(Pack),
    ForRoom { batch: Arc<Batch>, reply: Box<Reply>, since: Duration },
}

struct Reply {
    serial: u32,
    response: Response,
    ticket: Ticket,
    /// What the counters gain once the ticket has committed.
    accepted: Option<(Method, usize)>,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("a call is above maxRequestSize ({0})")]
    TooLarge(usize),
    #[error(transparent)]
    Pack(PackError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it took longer than requestTimeout to {0}")]
    Slow(&'static str),
    #[error("its unfinished call held memory that other peers were waiting for")]
    Hoarding,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Channel(#[from] channel::Error),
}

impl From<PackError> for Fault {
    fn from(error: PackError) -> Fault {
        match error {
            PackError::TooLarge(limit) => Fault::TooLarge(limit),
            PackError::Io(error) => Fault::Io(error),
            error => Fault::Pack(error),
        }
    }
}

impl Peer {
    pub fn new(collector: &Arc<Collector>, name: String, link: Box<dyn Link>) -> Peer {
        Peer {
            name,
            link,
            reader: PackReader::new(collector.config.max_request_size),
            share: Share::of(&collector.pool),
            has_shaken_hands: false,
            is_flumers: false,
            session: None,
            stalled: None,
            replies: VecDeque::new(),
            since: collector.now(),
            blocked_since: None,
            is_ending: false,
            pending_reply: None,
            collector: Arc::clone(collector),
        }
    }

    /// Does a bounded piece of work. Only a busy or full channel makes it wait, and not for long.
    pub fn turn(&mut self) -> Wait {
        let mut wait = Wait::Nothing;
        match self.collector.admit() {
            None => self.is_ending = true,
            pending_reply => self.pending_reply = pending_reply,
        }
        if !self.is_ending && self.blocked_since.is_none() {
            match self.receive() {
                Ok(needed) => wait = needed,
                Err(fault) => self.end(&fault),
            }
        }
        let wait = self.answer(wait).unwrap_or_else(|fault| {
            self.end(&fault);
            Wait::Forever
        });
        self.pending_reply.take_if(|_| self.replies.is_empty());
        wait
    }

    fn receive(&mut self) -> Result<Wait, Fault> {
        match self.stalled.take() {
            Some(Stalled::ForMemory(pack)) => self.call(pack)?,
            Some(Stalled::ForRoom { batch, reply, since }) => self.put(batch, *reply, since)?,
            None => {}
        }
        let (mut wait, mut read) = (Wait::Nothing, 0);
        loop {
            let now = self.collector.now();
            if matches!(self.stalled, Some(Stalled::ForRoom { .. })) {
                return Ok(Wait::Nothing);
            } else if read >= TURN || self.replies.len() >= MAX_UNANSWERED {
                break;
            } else if self.stalled.is_some() || !self.share.grow_to(self.reader.room(), now) {
                wait = Wait::Memory;
                break;
            }
            let was_idle = self.is_idle();
            match self.reader.read(&mut self.link)? {
                Reading::Partial(bytes) => {
                    read += bytes.max(LEAST_READ);
                    self.share.note_arrival(bytes, now);
                }
                Reading::Complete(pack) => {
                    read += pack.message.len().max(LEAST_READ);
                    self.call(pack)?;
                }
                Reading::Starved => {
                    wait = Wait::Input(Duration::ZERO);
                    break;
                }
                Reading::Closed => {
                    self.is_ending = true;
                    return Ok(Wait::Nothing);
                }
            }
            if was_idle && !self.is_idle() {
                self.since = now;
            }
        }
        let left = self.time_left()?;
        Ok(if matches!(wait, Wait::Input(_)) { Wait::Input(left) } else { wait })
    }

    fn is_idle(&self) -> bool {
        self.has_shaken_hands && !self.reader.is_inside_a_pack() && self.stalled.is_none()
    }

    /// How long the peer may now stay silent. One that has run out of time is ended.
    fn time_left(&mut self) -> Result<Duration, Fault> {
        let (config, now) = (&self.collector.config, self.collector.now());
        if self.is_idle() {
            let left = (self.since + config.idle_timeout).saturating_sub(now);
            self.is_ending = left.is_zero();
            return Ok(left);
        }
        match (self.since + config.request_timeout).saturating_sub(now) {
            // Java connects before it has anything to send, and connects again when it has.
            Duration::ZERO if !self.reader.is_inside_a_pack() && self.stalled.is_none() => {
                Err(io::Error::from(ErrorKind::TimedOut).into())
            }
            Duration::ZERO => Err(Fault::Slow("send a call")),
            _ if self.share.is_overdue(now) => Err(Fault::Hoarding),
            left if self.share.is_empty() => Ok(left),
            left => Ok(left.min(SHARE_CHECK)),
        }
    }

    fn call(&mut self, pack: Pack) -> Result<(), Fault> {
        let (now, limit) = (self.collector.now(), self.collector.config.max_request_size);
        let mut reply = Reply {
            serial: pack.serial,
            response: Response::default(),
            ticket: Ticket::default(),
            accepted: None,
        };
        let Request { welcome, meta, method, events } = match self.decode(&pack) {
            Ok(request) => request,
            Err(malformed) => {
                reply.response.outcome = Some(Outcome::Error(malformed.to_string()));
                self.replies.push_back(reply);
                return Err(malformed.into());
            }
        };
        let excess = events.excess(limit, self.collector.context.outlet.max_event_size());
        if excess.is_none() && !self.share.grow_to(events.footprint(), now) {
            self.stalled = Some(Stalled::ForMemory(pack));
            return Ok(());
        }
        self.has_shaken_hands = welcome != Some(ServerHandshake::None);
        self.is_flumers |= meta.open.is_some();
        reply.response.welcome = welcome;
        reply.response.outcome = match &method {
            Method::Ping => None,
            Method::Unknown(name) => Some(Outcome::Error(format!("No message named {name}"))),
            Method::Append | Method::AppendBatch => Some(Outcome::Ok),
        };
        (reply.response.meta, reply.ticket) = self.collector.negotiate(&meta, &mut self.session)?;
        if reply.response.outcome != Some(Outcome::Ok) || events.len() == 0 && self.is_flumers {
            self.queue(reply);
            return Ok(());
        }

        let metrics = &self.collector.context.metrics;
        metrics.events_received.add(events.len() as u64);
        if method == Method::Append {
            &metrics.appends_received
        } else {
            &metrics.batches_received
        }
        .increment();
        reply.accepted = Some((method, events.len()));
        match excess {
            Some(excess) => self.refuse(reply, &Refusal::TooLarge(excess)),
            None if events.len() == 0 => self.queue(reply),
            None => {
                let batch = Arc::new(events.to_batch());
                drop(pack);
                self.put(batch, reply, now)?;
            }
        }
        Ok(())
    }

    fn decode<'a>(&self, pack: &'a Pack) -> Result<Request<'a>, Malformed> {
        let request = Request::decode(&pack.message, !self.has_shaken_hands)?;
        if request.meta.open.is_some() && self.is_flumers {
            return Err(Malformed("opens a second session on one connection"));
        }
        Ok(request)
    }

    fn put(&mut self, batch: Arc<Batch>, reply: Reply, since: Duration) -> Result<(), Fault> {
        let max_wait = self.collector.context.outlet.keep_alive();
        match self.collector.offer(&batch, self.session.as_deref())? {
            Ok(ticket) => self.queue(Reply { ticket, ..reply }),
            Err(Refusal::Full(_)) if self.collector.now() < since + max_wait => {
                self.stalled = Some(Stalled::ForRoom { batch, reply: Box::new(reply), since });
            }
            Err(refusal) => self.refuse(reply, &refusal),
        }
        Ok(())
    }

    fn refuse(&mut self, mut reply: Reply, refusal: &Refusal) {
        self.session.iter().for_each(|session| session.break_chain());
        if !matches!(refusal, Refusal::Closed) {
            self.collector.context.metrics.channel_failures.increment();
            self.collector.warn(format_args!("refused a call from {}: {refusal}", self.name));
        }
        let reason = self.is_flumers.then(|| refusal.to_string());
        match refusal {
            Refusal::TooLarge(_) => reply.response.meta.too_large = reason,
            _ => reply.response.meta.refused = reason,
        }
        (reply.response.outcome, reply.accepted) = (Some(Outcome::Failed), None);
        self.queue(reply);
    }

    /// Ends a request.
    fn queue(&mut self, reply: Reply) {
        self.replies.push_back(reply);
        self.share.give_back();
        if self.has_shaken_hands {
            self.since = self.collector.now();
        }
    }

    /// Sends the replies that are due, and decides what to wait for.
    fn answer(&mut self, for_input: Wait) -> Result<Wait, Fault> {
        let metrics = &self.collector.context.metrics;
        while let Some(reply) = self.replies.front()
            && reply.ticket.is_committed()?
        {
            reply.response.write(&mut self.link, reply.serial)?;
            if let Some((method, events)) = &reply.accepted {
                metrics.events_accepted.add(*events as u64);
                match method {
                    Method::Append => metrics.appends_accepted.increment(),
                    _ => metrics.batches_accepted.increment(),
                }
            }
            self.replies.pop_front();
        }
        if let Err(error) = self.link.flush() {
            let now = self.collector.now();
            let end =
                *self.blocked_since.get_or_insert(now) + self.collector.config.request_timeout;
            return match error.kind() {
                ErrorKind::WouldBlock if now < end => Ok(Wait::Output(end - now)),
                ErrorKind::WouldBlock => Err(Fault::Slow("accept a reply")),
                _ => Err(error.into()),
            };
        }
        self.blocked_since = None;
        let can_go_on = !self.is_ending && self.replies.len() < MAX_UNANSWERED;
        Ok(match (self.replies.front(), for_input) {
            (_, Wait::Nothing) if can_go_on => Wait::Nothing,
            (Some(oldest), _) => Wait::Commit(oldest.ticket.clone()),
            (None, _) if self.is_ending => Wait::Forever,
            (None, for_input) => for_input,
        })
    }

    /// Stops reading, lets go of the request, and says why.
    fn end(&mut self, fault: &Fault) {
        let (collector, name) = (&self.collector, &self.name);
        match fault {
            Fault::Channel(error) => collector.fail(error),
            _ if self.is_ending => {}
            Fault::Io(error) if error.kind() != ErrorKind::InvalidData => {
                debug!("the connection from {name} ended: {error}");
            }
            _ => {
                let hint = match self.has_shaken_hands {
                    true => "",
                    false => "; is it an Avro sender with the same `ssl` and `compression-type`?",
                };
                collector.context.metrics.read_failures.increment();
                collector.warn(format_args!("closed the connection from {name}: {fault}{hint}"));
            }
        }
        (self.is_ending, self.stalled, self.reader) = (true, None, PackReader::default());
        self.share.give_back();
    }
}
