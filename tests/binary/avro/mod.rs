//! Agents that talk Avro to each other, to Flume, and to peers that misbehave.

mod kills;
mod layout;
