//! A compressed output file, as it is read back to be repacked.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::repack(bytes));
