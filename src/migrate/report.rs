//! `fsck` for Flume's files: an import that puts nothing.

use super::Error;
use super::backlog::{Backlog, Next};
use super::cursor::Cursor;
use super::fault::Fault;
use super::files::Files;
use crate::engine::channel::Marks;

/// More faults are only counted.
const MAX_FAULTS: usize = 10_000;

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub logs: usize,
    /// Whether an import has dealt with all of them, so that none was read.
    pub is_carried_over: bool,
    /// Sound events that have yet to be carried over.
    pub waiting: u64,
    pub uncommitted: u64,
    /// Why every log is replayed from its start, if it is.
    pub lacks_checkpoint: Option<&'static str>,
    pub faults: Vec<Fault>,
    pub fault_count: u64,
    pub lost: u64,
    /// What imports have gone past.
    pub earlier_faults: u64,
    pub earlier_lost: u64,
}

/// Reads every event that is left after the cursor `marks`. `progress` is told the events done, and
/// the events in all.
pub(crate) fn check(
    files: Files,
    marks: &Marks,
    progress: &dyn Fn(u64, u64),
) -> Result<Report, Error> {
    let Cursor { faults: earlier_faults, lost: earlier_lost, .. } = Cursor::read(marks, &files);
    let mut report =
        Report { logs: files.logs.len(), earlier_faults, earlier_lost, ..Report::default() };
    let Some(mut backlog) = Backlog::new(files, marks)? else {
        return Ok(Report { is_carried_over: true, ..report });
    };
    let mut total = 0;
    while let Some(next) = backlog.next()? {
        match next {
            Next::Counted(count) => {
                (total, report.uncommitted) = (count.events, count.uncommitted);
                report.lacks_checkpoint = count.lacks_checkpoint;
            }
            Next::Event(..) => {
                report.waiting += 1;
                if report.waiting.is_multiple_of(1024) {
                    progress(report.waiting, total);
                }
            }
            Next::Fault(fault) => {
                report.fault_count += 1;
                report.lost += fault.lost;
                if report.faults.len() < MAX_FAULTS {
                    report.faults.push(fault);
                }
            }
            Next::Nothing => {}
        }
    }
    Ok(report)
}
