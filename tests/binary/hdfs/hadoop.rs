//! The cluster as a destination that tests take turns on.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use super::run::{Destination, Run};
use crate::support::Hadoop;

/// The one cluster with two NameNodes, for one test at a time.
pub struct Turn(MutexGuard<'static, Option<Hadoop>>);

impl Hadoop {
    pub fn shared() -> Turn {
        static SHARED: Mutex<Option<Hadoop>> = Mutex::new(None);
        let mut turn = SHARED.lock().unwrap_or_else(|poisoned| {
            // A failed test may have left it broken.
            SHARED.clear_poison();
            let mut turn = poisoned.into_inner();
            *turn = None;
            turn
        });
        turn.get_or_insert_with(|| Hadoop::start(&[]));
        Turn(turn)
    }

    /// A run into `folder` on the default file system.
    pub fn run(&self, folder: &str) -> Run<'_> {
        let mut run = Run::new(self, "", folder);
        run.site = self.path("site");
        run
    }
}

impl Destination for Hadoop {
    fn list(&self, folder: &str) -> BTreeMap<String, u64> {
        Hadoop::list(self, folder)
    }

    fn read(&self, path: &str) -> Vec<u8> {
        Hadoop::read(self, path)
    }
}

impl std::ops::Deref for Turn {
    type Target = Hadoop;

    fn deref(&self) -> &Hadoop {
        self.0.as_ref().unwrap()
    }
}
