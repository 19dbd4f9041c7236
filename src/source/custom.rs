//! Sources that a program brings, and what runs them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::channel::{Edits, ErrorKind, Marks, Ticket};
use crate::component::{self, Failure, Guarantee, Progress, Resume, SourceContext};
use crate::event::Batch;

const RETRY_WHEN_FULL: Duration = Duration::from_millis(10);

/// A source of your own.
///
/// Each batch commits in one record with the source's *cursor*, so after any crash the cursor says
/// exactly which events the channel has. A source that can go back to its cursor is exactly once.
///
/// After an error or a panic it is dropped, and started again after a pause.
pub trait Source: Sized + Send + 'static {
    /// What its keys say.
    type Config: Send + Sync + 'static;

    /// What it promises into a file channel, for the agent to report.
    const GUARANTEE: Guarantee = Guarantee::AtLeastOnce;

    /// Opens the input at the cursor that `resume` has.
    fn start(config: &Self::Config, resume: &Resume) -> Result<Self, Failure>;

    /// Adds the next events to `batch`, and the position after them to `cursor`. The agent sees
    /// that they are stored, and waits if the channel is full.
    ///
    /// With nothing to read, add nothing: the next call then comes after a pause. It may wait for
    /// input, but for a second at most, since the agent can't stop meanwhile.
    fn read(&mut self, batch: &mut Batch, cursor: &mut Edits) -> Result<(), Failure>;

    /// Tells of a cursor that no crash can take back, so the input before it may be acknowledged
    /// or deleted. It may skip cursors, and repeats the latest after each start.
    fn settled(&mut self, cursor: &Marks) -> Result<(), Failure> {
        let _ = cursor;
        Ok(())
    }
}

struct Running<S> {
    source: S,
    context: SourceContext,
    /// What the channels had no room for.
    refused: Option<(Arc<Batch>, Edits)>,
    /// Each transaction that is not yet known to be committed, and its number of events.
    in_flight: VecDeque<(Ticket, u64)>,
    /// The cursor that the source was last told of.
    settled: Marks,
}

pub(crate) fn start<S: Source>(
    config: &S::Config,
    context: SourceContext,
) -> Result<Box<dyn component::Source>, Failure> {
    let resume =
        Resume { name: context.name.clone(), marks: context.outlet.cursor()?, is_doubted: false };
    let source = S::start(config, &resume)?;
    let (in_flight, settled) = Default::default();
    Ok(Box::new(Running { source, context, refused: None, in_flight, settled }))
}

impl<S: Source> component::Source for Running<S> {
    fn step(&mut self) -> Result<Progress, Failure> {
        let progress = self.offer()?;
        self.collect(progress != Progress::Busy)?;
        Ok(progress)
    }

    fn stop(&mut self) -> Result<(), Failure> {
        // A source that can't read them again would lose these events.
        if self.refused.is_some() {
            self.offer()?;
        }
        if let Some((batch, _)) =
            self.refused.take().filter(|_| S::GUARANTEE == Guarantee::BestEffort)
        {
            self.context.metrics.extras.counter("EventDropCount").add(batch.len() as u64);
            tracing::warn!("dropping {} events that the full channel has no room for", batch.len());
        }
        self.collect(true)
    }
}

impl<S: Source> Running<S> {
    fn offer(&mut self) -> Result<Progress, Failure> {
        let (batch, cursor) = self.refused.take().map_or_else(|| self.read(), Ok)?;
        if batch.is_empty() && cursor.is_empty() {
            return Ok(Progress::Idle);
        }
        match self.context.outlet.offer(&batch, &cursor) {
            Ok(ticket) => {
                self.in_flight.push_back((ticket, batch.len() as u64));
                Ok(Progress::Busy)
            }
            Err(error) if error.kind() == ErrorKind::Full => {
                self.context.metrics.channel_failures.increment();
                self.refused = Some((batch, cursor));
                Ok(Progress::IdleFor(RETRY_WHEN_FULL))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn read(&mut self) -> Result<(Arc<Batch>, Edits), Failure> {
        let (metrics, mut batch, mut cursor) = (&self.context.metrics, Batch::new(), Edits::new());
        let read = self.source.read(&mut batch, &mut cursor);
        read.inspect_err(|_| metrics.read_failures.increment())?;
        metrics.events_received.add(batch.len() as u64);
        Ok((batch.into(), cursor))
    }

    /// Takes note of the transactions that have committed, or that commit if it `waits`.
    fn collect(&mut self, waits: bool) -> Result<(), Failure> {
        while let Some((ticket, events)) = self.in_flight.front()
            && (waits || ticket.is_committed()?)
        {
            ticket.wait()?;
            self.context.metrics.events_accepted.add(*events);
            self.in_flight.pop_front();
        }
        let settled = self.context.outlet.settled();
        if settled != self.settled {
            self.source.settled(&settled)?;
            self.settled = settled;
        }
        Ok(())
    }
}
