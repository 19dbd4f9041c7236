//! Tests of the `file_roll` sink.
