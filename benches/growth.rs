//! The main job at a usual size and at ten times that, in each way that it can grow:
//! `cargo bench --bench growth`. Time may grow no faster than the work. Memory may grow only with
//! the number of files and channels.

mod fixture;

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use fixture::{
    FLUMERS, Fixture, LINE_BYTES, MAIN_JOB, RUNS, Result, Targets, median, require, wait_for,
};

const LINES: usize = 200_000;
const RELOADS: usize = 20;

#[derive(Clone, Copy)]
struct Shape {
    lines: usize,
    line_bytes: usize,
    batch: usize,
    headers: usize,
    files: usize,
    channels: usize,
    /// Whether the channel is filled before it is drained.
    has_backlog: bool,
}

const USUAL: Shape = Shape {
    lines: LINES,
    line_bytes: LINE_BYTES,
    batch: 100,
    headers: 0,
    files: 1,
    channels: 1,
    has_backlog: false,
};

type Growth = fn(usize) -> Shape;

/// The most by which memory may grow, in each way. Much of it is fixed, so even memory that is
/// proportional to the work would grow by less than ten.
const WAYS: [(&str, f64, Growth); 6] = [
    ("line size", 1.5, |by| Shape { line_bytes: by * LINE_BYTES, ..USUAL }),
    ("batch size", 1.5, |by| Shape { lines: by * LINES, batch: by * 1000, ..USUAL }),
    ("headers", 1.5, |by| Shape { headers: by * 10, ..USUAL }),
    ("files", 4.0, |by| Shape { lines: by * LINES, files: by * 1000, ..USUAL }),
    ("channels", 3.0, |by| Shape { channels: by * 2, ..USUAL }),
    ("backlog", 1.25, |by| Shape { lines: by * LINES, has_backlog: true, ..USUAL }),
];

fn main() -> Result<()> {
    if !fixture::is_wanted() {
        return Ok(());
    }
    let (mut fixture, mut targets) = (Fixture::new()?, Targets::default());
    for (way, memory_limit, grown) in WAYS {
        let ([time, memory], [longer, more]) =
            (cost(&mut fixture, grown(1))?, cost(&mut fixture, grown(10))?);
        println!("{way}: {time:.2} s in {memory:.0} MiB, then {longer:.2} s in {more:.0} MiB");
        // A quarter is allowed for the disk's varying speed.
        targets.at_most("growth of time", longer / time, 12.5);
        targets.at_most("growth of memory", more / memory, memory_limit);
    }
    let [memory, more] = memory_under_reloads(&mut fixture)?;
    println!("reloads: {memory:.0} MiB, then {more:.0} MiB");
    targets.at_most("growth of memory", more / memory, 1.25);
    targets.verdict()
}

/// The median MiB over the first tenth of the reloads, and over the last. Each restarts all three
/// components, and is followed by a burst of lines.
fn memory_under_reloads(fixture: &mut Fixture) -> Result<[f64; 2]> {
    fixture.load(LINES / 4, LINE_BYTES, 1)?;
    let (agent, mut sizes) = (fixture.start(MAIN_JOB, "a1")?, Vec::new());
    let mut log = File::options().append(true).open(fixture.path("logs/app.log"))?;
    for round in 1..=10 * RELOADS {
        wait_for((round * fixture.input.len()) as u64, || fixture.bytes_out())?;
        sizes.push(agent.resident_mib()?);
        fs::write(
            fixture.path("a1.conf"),
            format!("{MAIN_JOB}a1.channels.disk.keep-alive = {round}"),
        )?;
        require(fixture.command(FLUMERS).arg("reload").output()?.status.success(), "no reload")?;
        log.write_all(&fixture.input)?;
    }
    agent.stop()?;
    Ok([&sizes[..RELOADS], &sizes[9 * RELOADS..]].map(|part| median(part, |it| *it)))
}

/// Seconds and MiB.
fn cost(fixture: &mut Fixture, shape: Shape) -> Result<[f64; 2]> {
    fixture.load(shape.lines, shape.line_bytes, shape.files)?;
    let (conf, mut runs) = (job(shape), Vec::new());
    for _ in 0..RUNS {
        fixture.reset()?;
        let (started, mut peak) = (Instant::now(), 0.0);
        if shape.has_backlog {
            peak = fixture.fill_channel(&conf, shape.lines)?.stop()?;
        }
        let agent = fixture.start(&conf, "a1")?;
        let expected = (fixture.input.len() * shape.channels) as u64;
        wait_for(expected, || fixture.bytes_out()).map_err(|it| agent.failure(it))?;
        runs.push([started.elapsed().as_secs_f64(), agent.stop()?.max(peak)]);
    }
    Ok([0, 1].map(|figure| median(&runs, |run| run[figure])))
}

fn job(Shape { batch, headers, channels, .. }: Shape) -> String {
    let mut conf = format!("{MAIN_JOB}a1.sources.tail.batchSize = {batch}\n");
    conf += &*format!("a1.sinks.files.sink.batchSize = {batch}\n");
    conf.extend((0..headers).map(|at| format!("a1.sources.tail.headers.app.h{at} = value {at}\n")));
    // With a header of its own, each event takes the slow way through the interceptors.
    if headers > 0 {
        conf += "a1.sources.tail.interceptors = id\na1.sources.tail.interceptors.id.type = uuid\n";
    }
    let more = String::from_iter((1..channels).map(|at| format!(" n{at}")));
    for name in more.split_whitespace() {
        conf += &*format!(
            "a1.channels.{name}.type = file
             a1.channels.{name}.dataDirs = state/{name}/data
             a1.channels.{name}.checkpointDir = state/{name}/checkpoint
             a1.sinks.{name}.type = file_roll
             a1.sinks.{name}.sink.directory = out/{name}
             a1.sinks.{name}.channel = {name}\n"
        );
    }
    format!(
        "{conf}a1.channels = disk{more}\na1.sources.tail.channels = disk{more}\na1.sinks = files{more}\n"
    )
}
