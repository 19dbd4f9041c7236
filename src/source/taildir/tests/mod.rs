//! The source on a simulated disk, one step at a time.

mod flume;
mod interrupted;
mod lines;
mod positions;
mod random;
mod rig;
mod rotation;
mod scale;
