//! One file's bytes, in the cache and on the medium.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;

use super::survival::Luck;

/// The unit of tearing.
pub(super) const SECTOR: usize = 512;
/// The unit of space.
pub(super) const PAGE: usize = 4096;
/// Past this many unsynced changes the oldest are written back, as a kernel would, to bound memory.
const MAX_UNSYNCED: usize = 8192;

type Page = Arc<[u8; PAGE]>;

/// A sparse file.
#[derive(Clone, Default)]
struct Image {
    len: u64,
    pages: BTreeMap<u64, Page>,
    /// How many leading pages have space claimed, written or not.
    allocated: u64,
}

#[derive(Clone)]
enum Change {
    /// `sectors` has a bit for each sector of the page that was written.
    Write {
        index: u64,
        page: Page,
        sectors: u8,
    },
    Grow(u64),
    Allocate(u64),
    Cut(u64),
}

impl Image {
    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Write { index, ref page, sectors: u8::MAX } => {
                self.pages.insert(index, page.clone());
            }
            Change::Write { index, ref page, sectors } => {
                let target = self.page_mut(index);
                for start in (0..8).filter(|bit| sectors >> bit & 1 == 1).map(|bit| bit * SECTOR) {
                    target[start..][..SECTOR].copy_from_slice(&page[start..][..SECTOR]);
                }
            }
            Change::Grow(len) => self.len = self.len.max(len),
            Change::Allocate(len) => {
                self.len = self.len.max(len);
                self.allocated = self.allocated.max(pages_in(len));
            }
            Change::Cut(len) => self.cut(len),
        }
    }

    fn cut(&mut self, len: u64) {
        self.len = self.len.min(len);
        self.allocated = self.allocated.min(pages_in(len));
        self.pages.split_off(&pages_in(len));
        let (index, within) = locate(len);
        if let Some(page) = self.pages.get_mut(&index) {
            Arc::make_mut(page)[within..].fill(0);
        }
    }

    fn page_mut(&mut self, index: u64) -> &mut [u8; PAGE] {
        Arc::make_mut(self.pages.entry(index).or_insert_with(|| Arc::new([0; PAGE])))
    }
}

#[derive(Default)]
pub(super) struct Content {
    /// What reads see.
    cache: Image,
    /// What a power cut is sure to leave.
    medium: Image,
    /// What the next sync will write, oldest first.
    unsynced: Vec<Change>,
    /// Whether a failed sync left bytes in the cache that nothing will write.
    has_orphans: bool,
    unreadable: BTreeSet<u64>,
    /// The latest run of writes that each began where the one before ended.
    run: std::ops::Range<u64>,
}

impl Content {
    pub fn len(&self) -> u64 {
        self.cache.len
    }

    pub fn pages_claimed(&self) -> u64 {
        self.cache.allocated + self.cache.pages.range(self.cache.allocated..).count() as u64
    }

    /// How many more pages `allocate(len)` would claim.
    pub fn pages_missing(&self, len: u64) -> u64 {
        let wanted = self.cache.allocated..pages_in(len).max(self.cache.allocated);
        wanted.end - wanted.start - self.cache.pages.range(wanted).count() as u64
    }

    /// Reads up to the end or an unreadable sector; `None` if it starts in one.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> Option<usize> {
        let mut end = self.cache.len.min(offset.saturating_add(buffer.len() as u64));
        if end <= offset {
            return Some(0);
        }
        if let Some(sector) = self.unreadable.range(offset / SECTOR as u64..).next() {
            end = end.min(sector * SECTOR as u64);
        }
        let buffer = &mut buffer[..end.checked_sub(offset).filter(|&count| count > 0)? as usize];
        let mut done = 0;
        while done < buffer.len() {
            let (index, within) = locate(offset + done as u64);
            let count = (PAGE - within).min(buffer.len() - done);
            let page = self.cache.pages.get(&index).map_or(&[0; PAGE], |page| page);
            buffer[done..][..count].copy_from_slice(&page[within..][..count]);
            done += count;
        }
        Some(done)
    }

    /// Writes as much as fits, taking any new pages from `free_pages`.
    pub fn write(&mut self, bytes: &[u8], offset: u64, free_pages: &mut u64) -> usize {
        let mut done = 0;
        while done < bytes.len() {
            let (index, within) = locate(offset + done as u64);
            if index >= self.cache.allocated && !self.cache.pages.contains_key(&index) {
                let Some(left) = free_pages.checked_sub(1) else { break };
                *free_pages = left;
            }
            let count = (PAGE - within).min(bytes.len() - done);
            self.cache.page_mut(index)[within..][..count].copy_from_slice(&bytes[done..][..count]);
            let (first, last) = (within / SECTOR, (within + count - 1) / SECTOR);
            let sectors = (u8::MAX << first) & (u8::MAX >> (7 - last));
            let page = self.cache.pages[&index].clone();
            self.unsynced.push(Change::Write { index, page, sectors });
            done += count;
            if offset + done as u64 > self.cache.len {
                self.change(Change::Grow(offset + done as u64));
            }
        }
        // A drive replaces a bad sector when the whole of it is written, even by short writes.
        let start = if offset == self.run.end { self.run.start } else { offset };
        self.run = start..offset + done as u64;
        let whole = start.div_ceil(SECTOR as u64)..self.run.end / SECTOR as u64;
        self.unreadable.retain(|sector| !whole.contains(sector));
        if self.unsynced.len() > MAX_UNSYNCED {
            self.unsynced.drain(..MAX_UNSYNCED / 2).for_each(|change| self.medium.apply(&change));
        }
        done
    }

    pub fn set_len(&mut self, len: u64) {
        self.change(if len > self.cache.len { Change::Grow(len) } else { Change::Cut(len) });
        self.unreadable.split_off(&len.div_ceil(SECTOR as u64));
    }

    pub fn allocate(&mut self, len: u64) {
        self.change(Change::Allocate(len));
    }

    fn change(&mut self, change: Change) {
        self.cache.apply(&change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.medium.apply(&change));
    }

    /// Marks written sectors clean without writing them, as Linux does when writeback fails.
    pub fn fail_sync(&mut self, luck: &mut Luck) {
        for change in &mut self.unsynced {
            if let Change::Write { sectors, .. } = change {
                *sectors = luck.spare_sectors(*sectors);
                self.has_orphans = true;
            }
        }
    }

    /// Drops some or all of the pages that a failed sync left clean but unwritten.
    pub fn evict(&mut self, rng: Option<&mut Rng>) {
        if !self.has_orphans {
            return;
        }
        let mut stored = self.medium.clone();
        self.unsynced.iter().for_each(|change| stored.apply(change));
        self.has_orphans = rng.is_some();
        let mut rng = rng;
        for (index, page) in &mut self.cache.pages {
            if rng.as_mut().is_none_or(|rng| rng.bool()) {
                *page = stored.pages.remove(index).unwrap_or_else(|| Arc::new([0; PAGE]));
            }
        }
    }

    pub fn cut_power(&mut self, luck: &mut Luck) {
        for mut change in self.unsynced.drain(..) {
            if let Change::Write { sectors, .. } = &mut change {
                *sectors = luck.spare_sectors(*sectors);
            } else if !luck.spares() {
                continue;
            }
            self.medium.apply(&change);
        }
        // Sectors may have landed past a length that didn't.
        self.medium.cut(self.medium.len);
        self.cache = self.medium.clone();
        self.has_orphans = false;
    }

    /// How many separate things a power cut could lose.
    pub fn exposure(&self) -> usize {
        let parts = |change: &Change| match change {
            Change::Write { sectors, .. } => sectors.count_ones() as usize,
            _ => 1,
        };
        self.unsynced.iter().map(parts).sum()
    }

    /// Alters one stored byte behind the file system's back.
    pub fn corrupt(&mut self, offset: u64, alter: impl Fn(u8) -> u8) {
        let (index, within) = locate(offset);
        for image in [&mut self.cache, &mut self.medium] {
            if offset < image.len {
                let byte = &mut image.page_mut(index)[within];
                *byte = alter(*byte);
            }
        }
    }

    pub fn make_unreadable(&mut self, offset: u64) {
        self.unreadable.insert(offset / SECTOR as u64);
        self.run = 0..0;
    }
}

fn pages_in(len: u64) -> u64 {
    len.div_ceil(PAGE as u64)
}

fn locate(offset: u64) -> (u64, usize) {
    (offset / PAGE as u64, (offset % PAGE as u64) as usize)
}
