//! A Thrift call.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::thrift(bytes));
