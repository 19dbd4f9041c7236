//! The `flumers` command.

fn main() {}
