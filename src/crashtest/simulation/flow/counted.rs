//! The `seq` source.

use super::lines::{Line, Stream};
use super::{Feed, StartSource, source};
use crate::crashtest::simulation::world::{Verdict, World};
use crate::source::seq;

struct Counted([Stream; 1]);

pub(in crate::crashtest::simulation) fn counted(
    world: &mut World,
) -> Verdict<(StartSource, Box<dyn Feed>)> {
    let (total, batch) = (world.rng.u32(1..90), world.pick(&[1, 3, 10]));
    let settings = format!("totalEvents = {total}\nbatchSize = {batch}");
    let lines = (0..total).map(|number| Line::new(number.to_string()));
    let feed = Box::new(Counted([lines.collect()]));
    Ok((source(&settings, seq::KEYS, seq::configure, seq::start)?, feed))
}

impl Feed for Counted {
    fn streams(&self) -> &[Stream] {
        &self.0
    }
}
