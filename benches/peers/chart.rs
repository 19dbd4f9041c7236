//! The chart of `docs/guides/performance.md`.

const WIDTH: f64 = 640.0;
const LABELS: f64 = 130.0;
const FIGURES: f64 = 90.0;
const ROW: usize = 30;

pub fn svg(bars: &[(&str, f64)]) -> String {
    let (longest, height) =
        (bars.iter().map(|it| it.1).fold(0.0, f64::max), ROW * (bars.len() + 1) + 10);
    let bar = |(at, (name, rate)): (usize, &(&str, f64))| {
        let (top, length) =
            (ROW * (at + 1) + 5, (rate / longest * (WIDTH - LABELS - FIGURES)).max(1.0));
        let (colour, baseline) = (if *name == "flumers" { "#1f6fb2" } else { "#a0a7ad" }, top + 15);
        format!(
            r#"<text x="{}" y="{baseline}" text-anchor="end">{name}</text>
<rect x="{LABELS}" y="{top}" width="{length:.0}" height="20" fill="{colour}"/>
<text x="{:.0}" y="{baseline}">{:.1}</text>
"#,
            LABELS - 8.0,
            LABELS + length + 6.0,
            rate / 1e3,
        )
    };
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
<text x="{LABELS}" y="20" font-weight="bold">Thousands of 200-byte lines a second, from a log to files</text>
{}</svg>
"#,
        String::from_iter(bars.iter().enumerate().map(bar))
    )
}
