//! An offset for each of some partitions.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offsets(BTreeMap<String, BTreeMap<i32, i64>>);

impl Offsets {
    pub fn get(&self, topic: &str, partition: i32) -> Option<i64> {
        self.0.get(topic)?.get(&partition).copied()
    }

    pub fn set(&mut self, topic: &str, partition: i32, offset: i64) {
        match self.0.get_mut(topic) {
            Some(partitions) => drop(partitions.insert(partition, offset)),
            None => drop(self.0.insert(topic.to_owned(), [(partition, offset)].into())),
        }
    }

    pub fn remove(&mut self, topic: &str, partition: i32) {
        self.0.get_mut(topic).map(|partitions| partitions.remove(&partition));
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.0.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(partition, offset)| (&**topic, *partition, *offset))
        })
    }

    pub fn absorb(&mut self, later: &Offsets) {
        later.iter().for_each(|(topic, partition, offset)| self.set(topic, partition, offset));
    }
}
