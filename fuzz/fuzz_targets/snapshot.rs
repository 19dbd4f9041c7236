//! Snapshots and records that hold anything.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::snapshot(bytes));
