//! The crash harness: real agents killed on a real disk, and a simulation of much worse.

pub(crate) mod live;
pub(crate) mod simulation;
