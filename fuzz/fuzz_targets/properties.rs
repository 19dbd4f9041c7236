//! The `.properties` parser, substitution, validation and the rendering of problems.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::properties(bytes));
