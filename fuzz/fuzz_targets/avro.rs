//! One Avro connection, from either end.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::avro(bytes));
