//! What unit tests of several modules share.

#[cfg(feature = "agent")]
#[path = "../tests/binary/support/port.rs"]
mod port;

use proptest::test_runner::{Config, RngSeed};

#[cfg(feature = "agent")]
pub(crate) use port::free_port;

/// Property-test settings that give the same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The lines of a file of `tests/golden` that holds one JSON value in each.
pub(crate) fn golden_table(name: &str) -> Vec<serde_json::Value> {
    let path = format!("{}/tests/golden/{name}", env!("CARGO_MANIFEST_DIR"));
    let table = std::fs::read_to_string(path).unwrap();
    assert!(!table.is_empty());
    table.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
