//! `flumers fsck`, and Flume's name for it, `flumers tool FCINTEGRITYTOOL`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::channel_args::ChannelArgs;
use super::flume_backlog::{self, FlumeBacklog};
use super::output::{self, DAMAGED, REFUSED};
use crate::channel::{self, CheckpointUse, Error, Fault, FileConfig, Report};
use crate::host::Host;
use crate::migrate;
use crate::source::positions::positions;

/// The most segments, and positions of one source, that the text lists. The JSON has them all.
const MOST_LISTED: usize = 10;

/// Check file channels, running or not, and change nothing unless asked to repair
///
/// Exit status: 0 if sound (a write torn by a crash is sound), 1 if damaged, 2 if it could not check.
#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    channels: ChannelArgs,

    /// Give up what is damaged, keeping copies, so that the rest is delivered. Stop the agent first
    #[arg(long)]
    repair: bool,

    /// Say what a repair would give up, and change nothing
    #[arg(long, requires = "repair")]
    dry_run: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Run Flume's FCINTEGRITYTOOL, which is `fsck --repair`
#[derive(clap::Args)]
pub(super) struct ToolArgs {
    #[arg(value_parser = ["FCINTEGRITYTOOL"], ignore_case = true)]
    tool: String,

    /// The channel's data folders, separated by commas
    #[arg(
        short = 'l',
        long = "dataDirs",
        value_name = "DIRS",
        value_delimiter = ',',
        required = true
    )]
    data_dirs: Vec<PathBuf>,

    /// Ignored: flume-ng's folder of settings
    #[arg(short, long, value_name = "DIR")]
    conf: Option<PathBuf>,

    /// Ignored: a Java property
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    properties: Vec<String>,
}

pub(super) fn run_tool(args: ToolArgs) -> ExitCode {
    run(Args {
        channels: ChannelArgs::of_dirs(args.data_dirs),
        repair: true,
        dry_run: false,
        json: false,
    })
}

pub(super) fn run(args: Args) -> ExitCode {
    let host = Host::real();
    let channels = match args.channels.all(&host) {
        Ok(channels) => channels,
        Err(status) => return status,
    };
    let outcomes: Vec<_> =
        channels.iter().map(|config| (config, examine(&host, config, &args))).collect();
    let printed = output::print(|out| {
        if args.json {
            let channels: Vec<_> =
                outcomes.iter().map(|(config, it)| to_json(config, it)).collect();
            return writeln!(out, "{:#}", json!({ "channels": channels }));
        }
        for (config, outcome) in &outcomes {
            match outcome {
                Ok(Findings { own, flumes }) => {
                    own.iter().try_for_each(|it| write_text(out, config, it, args.dry_run))?;
                    flumes
                        .iter()
                        .try_for_each(|it| flume_backlog::write_text(out, &config.name, it))?;
                }
                Err(error) => output::tell(format_args!("error: channel {}: {error}", config.name)),
            }
        }
        Ok(())
    });
    let status = |outcome: &Result<Findings, Error>| match outcome {
        Ok(findings) if findings.is_sound() => 0,
        Ok(_) => DAMAGED,
        Err(_) => REFUSED,
    };
    match outcomes.iter().map(|(_, outcome)| status(outcome)).max() {
        Some(worst) if worst > 0 => ExitCode::from(worst),
        _ => printed,
    }
}

/// Folders may hold a channel of ours, the files of Flume's, or both.
struct Findings {
    own: Option<Outcome>,
    flumes: Option<migrate::Report>,
}

impl Findings {
    fn is_sound(&self) -> bool {
        self.own.iter().all(|it| it.report.faults.is_empty())
            && self.flumes.iter().all(|it| it.faults.is_empty())
    }
}

#[derive(Default)]
struct Outcome {
    /// The channel as it is now.
    report: Report,
    repaired: Vec<Fault>,
    originals: Vec<PathBuf>,
}

fn examine(host: &Host, config: &FileConfig, args: &Args) -> Result<Findings, Error> {
    let flumes = FlumeBacklog::of(host, config)?;
    let has_own = flumes.as_ref().is_none_or(|it| !it.is_alone);
    let own = has_own.then(|| examine_own(host, config, args)).transpose()?;
    let check = |it: FlumeBacklog| it.check(&progress_bar("{human_pos}/{human_len} events"));
    Ok(Findings { own, flumes: flumes.map(check).transpose()? })
}

/// It draws only on a terminal.
fn progress_bar(amounts: &str) -> impl Fn(u64, u64) {
    let style = ProgressStyle::with_template(&format!("checking {{wide_bar}} {amounts} {{eta}}"));
    let bar = ProgressBar::no_length()
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

fn examine_own(host: &Host, config: &FileConfig, args: &Args) -> Result<Outcome, Error> {
    let progress = progress_bar("{bytes}/{total_bytes}");
    let unchanged = |report| Outcome { report, repaired: Vec::new(), originals: Vec::new() };
    if !args.repair || args.dry_run {
        return channel::check(host, config, &progress).map(unchanged);
    }
    let repair = channel::repair(host, config, &progress)?;
    Ok(match repair.after {
        Some(report) => {
            Outcome { report, repaired: repair.before.faults, originals: repair.originals }
        }
        None => unchanged(repair.before),
    })
}

fn write_text(
    out: &mut impl Write,
    config: &FileConfig,
    outcome: &Outcome,
    dry_run: bool,
) -> io::Result<()> {
    let Outcome { report, repaired, originals } = outcome;
    writeln!(out, "channel {}", config.name)?;
    let mut row = |label: &str, text: String| writeln!(out, "  {label:<14}{text}");
    let size = HumanBytes(report.segments.iter().map(|segment| segment.len).sum());
    row("segments", format!("{}, of {size}", report.segments.len()))?;
    for segment in report.segments.iter().take(MOST_LISTED) {
        let name = segment.file.file_name().unwrap_or_default().display();
        row("", format!("{name}: {} waiting", segment.waiting))?;
    }
    row("waiting", format!("{} events", report.waiting.len()))?;
    for (label, count) in [("pinned", report.pinned), ("dead letters", report.dead_letters)] {
        if count > 0 {
            row(label, format!("{count} events"))?;
        }
    }
    for (source, cursor) in &report.cursors {
        let (source, positions) = (source.escape_debug(), positions(cursor));
        for position in positions.iter().take(MOST_LISTED) {
            row("cursor", format!("{source}: {position}"))?;
        }
        if positions.len() > MOST_LISTED {
            row(
                "cursor",
                format!(
                    "{source}: {} more; see `flumers cursor show`",
                    positions.len() - MOST_LISTED
                ),
            )?;
        }
    }
    let checkpoint = match report.checkpoint {
        CheckpointUse::Absent => "none; the log is enough",
        CheckpointUse::Damaged => "damaged; the log is enough",
        CheckpointUse::Current => "current",
        CheckpointUse::Superseded => "superseded by a snapshot in the log",
    };
    row("checkpoint", checkpoint.into())?;
    if let Some((file, bytes)) = &report.torn_tail {
        row(
            "torn tail",
            format!(
                "an unfinished write at offset {} of {file:?}, which a start trims",
                bytes.start
            ),
        )?;
    }
    if report.earlier_damaged_ranges > 0 {
        let (ranges, lost) = (report.earlier_damaged_ranges, report.earlier_lost_events);
        row(
            "set aside",
            format!("{ranges} damaged ranges so far, with {lost} undelivered events"),
        )?;
    }
    if report.possible_duplicates > 0 {
        row("repeats", format!("up to {} events so far", report.possible_duplicates))?;
    }
    repaired.iter().try_for_each(|fault| row("gave up", fault.to_string()))?;
    originals.iter().try_for_each(|file| row("kept", format!("{file:?}")))?;
    let label = if dry_run { "would give up" } else { "FAULT" };
    report.faults.iter().try_for_each(|fault| row(label, fault.to_string()))?;

    let lost =
        |faults: &[Fault]| faults.iter().fold(0, |sum: u64, it| sum.saturating_add(it.lost.len()));
    match (&report.faults[..], &repaired[..]) {
        ([], []) => writeln!(out, "sound"),
        ([], faults) => writeln!(out, "repaired: {} undelivered events are gone", lost(faults)),
        (faults, _) if dry_run => {
            writeln!(out, "damaged: a repair would give up {} undelivered events", lost(faults))
        }
        (faults, _) => {
            writeln!(
                out,
                "damaged: {} undelivered events affected; `flumers fsck --repair` saves the rest",
                lost(faults)
            )
        }
    }
}

fn to_json(config: &FileConfig, outcome: &Result<Findings, Error>) -> Value {
    let findings = match outcome {
        Ok(findings) => findings,
        Err(error) => {
            return json!({ "name": config.name, "status": "unchecked", "error": error.to_string() });
        }
    };
    let empty = Outcome::default();
    let Outcome { report, repaired, originals } = findings.own.as_ref().unwrap_or(&empty);
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let fault = |fault: &Fault| {
        json!({
            "kind": fault.kind,
            "file": text(&fault.file),
            "offset": fault.bytes.start,
            "length": fault.bytes.end.saturating_sub(fault.bytes.start),
            "events_affected": fault.lost.len(),
            "events": Vec::from_iter(fault.lost.iter().map(|it| json!({ "first": it.start, "last": it.end - 1 }))),
            "message": fault.to_string(),
        })
    };
    let segments = report.segments.iter().map(|it| {
        json!({ "file": text(&it.file), "bytes": it.len, "first_event": it.first_event, "events_waiting": it.waiting })
    });
    let cursors: BTreeMap<_, _> =
        report.cursors.iter().map(|(name, it)| (name, positions(it))).collect();
    json!({
        "name": config.name,
        "status": if findings.is_sound() { "sound" } else { "damaged" },
        "data_dirs": Vec::from_iter(config.data_dirs.iter().map(|dir| text(dir))),
        "segments": Vec::from_iter(segments),
        "events_waiting": report.waiting.len(),
        "events_pinned": report.pinned,
        "dead_letters": report.dead_letters,
        "cursors": cursors,
        "checkpoint": report.checkpoint,
        "torn_tail": report.torn_tail.as_ref().map(|(file, bytes)| {
            json!({ "file": text(file), "offset": bytes.start, "length": bytes.end - bytes.start })
        }),
        "faults": Vec::from_iter(report.faults.iter().map(fault)),
        "repaired": Vec::from_iter(repaired.iter().map(fault)),
        "originals": Vec::from_iter(originals.iter().map(|file| text(file))),
        "flume": findings.flumes.as_ref().map(flume_backlog::to_json),
        "history": {
            "damaged_ranges": report.earlier_damaged_ranges,
            "lost_events": report.earlier_lost_events,
            "possible_duplicates": report.possible_duplicates,
        },
    })
}
