//! The figures in Prometheus's text format, under names that follow its conventions.

use std::collections::BTreeMap;

use super::figures::{Component, Value};

pub(super) fn text(components: &[Component]) -> String {
    // The samples of one metric must be together.
    let mut metrics = BTreeMap::<String, String>::new();
    for Component { role, name, figures } in components {
        let label = name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
        for (figure, value) in figures {
            let (suffix, number) = match *value {
                Value::Count(number) => ("_total", number.to_string()),
                Value::Level(number) => ("", number.to_string()),
                Value::TimeSpent(time) => ("_seconds_total", time.as_secs_f64().to_string()),
                Value::Time(time) => ("_seconds", time.as_secs_f64().to_string()),
                Value::Percentage(share) => ("", share.to_string()),
                Value::Text(_) => continue,
            };
            let stem = snake_case(figure.strip_suffix("Count").unwrap_or(figure));
            let stem = stem.strip_prefix(&format!("_{role}")).unwrap_or(&stem);
            let metric = format!("flumers_{role}{stem}{suffix}");
            let kind = if suffix.ends_with("_total") { "counter" } else { "gauge" };
            let head =
                || format!("# HELP {metric} The {role}'s {figure}.\n# TYPE {metric} {kind}\n");
            let lines = metrics.entry(metric.clone()).or_insert_with(head);
            *lines += &format!("{metric}{{{role}=\"{label}\"}} {number}\n");
        }
    }
    metrics.into_values().collect()
}

/// `LogBytes` gives `_log_bytes`.
fn snake_case(name: &str) -> String {
    let spell = |letter: char| {
        letter.is_uppercase().then_some('_').into_iter().chain(letter.to_lowercase())
    };
    name.chars().flat_map(spell).collect()
}
