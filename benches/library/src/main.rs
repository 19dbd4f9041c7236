//! Durable puts on the file channel, raft-engine and okaywal:
//! `cargo run --release --manifest-path benches/library/Cargo.toml -- FOLDER`.
//!
//! Each thread waits for its own record to be synced. Every library has its default settings and a
//! new folder. The records are random, so that compression gains nothing.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, iter, thread};

use flumers::{Channel, Event, FileConfig};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
/// Stores one record for the thread with this number.
type Put = Box<dyn Fn(u64, &Event) -> Result<()> + Sync>;
type Open = fn(&Path) -> Result<Put>;

const LIBRARIES: [Open; 3] = [file_channel, raft_engine, okaywal];
const RUNS: usize = 5;
const RUN_TIME: Duration = Duration::from_millis(600);
/// Within this share of the best, the disk's own variation decides.
const LEVEL: f64 = 0.9;

fn main() -> Result<()> {
    let (parent, mut is_behind) = (env::args_os().nth(1).ok_or("name a folder on a disk")?, false);
    println!("   bytes threads    flumers raft-engine    okaywal   puts/s");
    for (size, threads) in
        [200, 256 << 10].into_iter().flat_map(|size| [1, 8, 64].map(|it| (size, it)))
    {
        let event = Event::new(Vec::from_iter(iter::repeat_with(|| fastrand::u8(..)).take(size)));
        let mut rates = [[0.0; RUNS]; 3];
        for run in 0..RUNS {
            for (open, rates) in LIBRARIES.iter().zip(&mut rates) {
                let folder = tempfile::tempdir_in(&parent)?;
                rates[run] = rate(&open(folder.path())?, threads, &event)?;
            }
        }
        let [ours, raft, okay] =
            rates.map(|mut runs| *runs.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
        println!("{size:>8} {threads:>7} {ours:>10.0} {raft:>11.0} {okay:>10.0}");
        is_behind |= ours < LEVEL * raft.max(okay);
    }
    if is_behind { Err("flumers is behind".into()) } else { Ok(()) }
}

fn rate(put: &Put, threads: u64, event: &Event) -> Result<f64> {
    let started = Instant::now();
    let work = |thread| {
        let puts = iter::from_fn(|| (started.elapsed() < RUN_TIME).then(|| put(thread, event)));
        puts.map(|put| put.map(|()| 1.0)).sum::<Result<f64>>()
    };
    let puts = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|it| scope.spawn(move || work(it))));
        workers.into_iter().map(|it| it.join().expect("a put does not panic")).sum::<Result<f64>>()
    })?;
    Ok(puts / started.elapsed().as_secs_f64())
}

fn file_channel(folder: &Path) -> Result<Put> {
    let channel = Channel::open(&FileConfig::new(folder))?;
    Ok(Box::new(move |_, event| {
        let mut put = channel.put();
        put.push(event)?;
        Ok(put.commit()?)
    }))
}

fn raft_engine(folder: &Path) -> Result<Put> {
    let config = raft_engine::Config { dir: folder.display().to_string(), ..Default::default() };
    let engine = raft_engine::Engine::open(config)?;
    Ok(Box::new(move |thread, event| {
        let mut batch = raft_engine::LogBatch::default();
        batch.put(thread, b"key".into(), event.body.clone())?;
        Ok(engine.write(&mut batch, true).map(drop)?)
    }))
}

fn okaywal(folder: &Path) -> Result<Put> {
    let log = okaywal::WriteAheadLog::recover(folder, okaywal::LogVoid)?;
    Ok(Box::new(move |_, event| {
        let mut entry = log.begin_entry()?;
        entry.write_chunk(&event.body)?;
        Ok(entry.commit().map(drop)?)
    }))
}
