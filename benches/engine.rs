//! The file channel alone, with every sync on: `cargo bench --bench engine`.
//!
//! `FLUMERS_BENCH_DIR` chooses the disk (default: that of `target/`).

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, thread};

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use flumers::{Batch, Channel, Edits, Event, FileConfig};
use tempfile::TempDir;

const BATCH: u64 = 100;
const BODY: [u8; 200] = [b'x'; 200];

fn new_channel() -> (TempDir, FileConfig, Channel) {
    let parent = env::var_os("FLUMERS_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    let folder = TempDir::with_prefix_in("engine-", parent).unwrap();
    let mut config = FileConfig::new(folder.path());
    config.capacity = u64::MAX;
    let channel = Channel::open(&config).unwrap();
    (folder, config, channel)
}

/// Commits batches the way a source does, with several in flight.
fn fill(channel: &Channel, batches: u64) {
    let source = channel.producer("source").unwrap();
    let batch = Arc::new(Batch::from_iter(&vec![Event::new(BODY); BATCH as usize]));
    for number in 0..batches {
        source.submit(batch.clone(), Edits::new().set("at", number.to_le_bytes())).unwrap();
    }
    source.cursor().unwrap();
}

/// Acknowledges batches the way a sink does, many at a time.
fn drain(channel: &Channel, batches: u64) {
    let (mut sink, mut left) = (channel.consumer("sink").unwrap(), batches * BATCH);
    while left > 0 {
        channel.wait_for_events(Duration::MAX).unwrap();
        let mut taken = 0;
        while taken < 100 * BATCH
            && let Some(events) = sink.next_events(BATCH as usize).unwrap()
        {
            taken += events.len() as u64;
        }
        sink.submit(&Edits::new()).unwrap();
        left -= taken;
    }
    sink.state().unwrap();
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// Each thread waits for its own event to be durable, so this shows group commit.
fn durable_puts(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("one event a put");
    for threads in [1, 8, 64] {
        group.throughput(Throughput::Elements(threads));
        group.bench_function(BenchmarkId::new("threads", threads), |bencher| {
            let ((_folder, _, channel), event) = (new_channel(), Event::new(BODY));
            bencher.iter_custom(|puts| {
                let put_all = || {
                    for _ in 0..puts {
                        let mut put = channel.put();
                        put.push(&event).unwrap();
                        put.commit().unwrap();
                    }
                };
                timed(|| thread::scope(|it| (0..threads).for_each(|_| drop(it.spawn(put_all)))))
            });
        });
    }
}

fn batches(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batches of 100");
    group.throughput(Throughput::Elements(BATCH));
    group.bench_function("into a growing backlog", |bencher| {
        bencher.iter_custom(|batches| {
            let (_folder, _, channel) = new_channel();
            timed(|| fill(&channel, batches))
        });
    });
    group.bench_function("through to a sink", |bencher| {
        let (_folder, _, channel) = new_channel();
        bencher.iter_custom(|batches| {
            timed(|| {
                thread::scope(|scope| {
                    scope.spawn(|| fill(&channel, batches));
                    drain(&channel, batches);
                });
            })
        });
    });
}

fn reopening(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("open and close");
    for batches in [100, 10_000] {
        group.bench_function(BenchmarkId::new("events waiting", batches * BATCH), |bencher| {
            let (_folder, config, channel) = new_channel();
            fill(&channel, batches);
            channel.close().unwrap();
            bencher.iter(|| Channel::open(&config).unwrap().close().unwrap());
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2));
    targets = durable_puts, batches, reopening
}
criterion_main!(benches);
