//! Keystores, profiles, logins, and what a NameNode offers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| flumers::fuzzing::security(bytes));
