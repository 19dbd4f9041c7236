//! Recovery, `fsck` and repair, from any folder contents.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::recovery(bytes));
