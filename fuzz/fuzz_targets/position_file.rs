//! TAILDIR's position file.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::position_file(bytes));
