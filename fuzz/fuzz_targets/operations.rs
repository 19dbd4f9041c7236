//! Sequences of operations and faults, against the model.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::operations(bytes));
