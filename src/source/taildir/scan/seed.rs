//! Positions that come from outside at the start: from a position file, and from `skipToEnd`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::candidate::age_order;
use super::{Scan, Scanner};
use crate::disk::{DiskError, Doing, File, Stat, parent_of};
use crate::source::taildir::env::Env;
use crate::source::taildir::fingerprint::{Fingerprint, read_start};
use crate::source::taildir::names::{is_derived_from, starts_like_archive};
use crate::source::taildir::position_file::Position;
use crate::source::taildir::stream::{FileId, Place, Role, StreamId};
use crate::source::taildir::streams::Streams;

/// How far `skipToEnd` looks back for the start of an unfinished line.
const LOOK_BACK: u64 = 1 << 16;

struct Seed {
    origin: PathBuf,
    path: PathBuf,
    stat: Stat,
    print: Fingerprint,
}

impl Scanner {
    /// Applies `imported`, then moves the files of the groups in `skipping` that still have no
    /// position to their ends. The first scan checks the result like any stored position.
    pub fn seed(
        &mut self,
        env: &Env,
        streams: &mut Streams,
        imported: &[Position],
        skipping: &[usize],
    ) -> Result<(), DiskError> {
        self.note_homes(streams);
        self.refresh(env);
        if imported.is_empty() && skipping.is_empty() {
            return Ok(());
        }
        if let Some(error) = self.folders.passing_failure() {
            return Err(error.clone());
        }
        let mut listed = BTreeMap::<_, Vec<_>>::new();
        for position in imported {
            listed.entry(position.inode).or_default().push(position);
        }
        let known: BTreeMap<_, _> =
            streams.iter().map(|(id, it)| (it.identity.file.inode, id)).collect();
        let mut seeds = BTreeMap::new();
        for (folder, name, about) in self.folders.names() {
            let path = folder.join(name);
            let positions = listed.get(&about.file.inode).map_or(&[][..], Vec::as_slice);
            let is_here = |it: &&&Position| Path::new(&it.file) == path;
            let was_here = |it: &&&Position| is_derived_from(&path, it.file.as_ref());
            let position = positions.iter().find(is_here).or(positions.iter().find(was_here));
            let skips = about.matched
                && !known.contains_key(&about.file.inode)
                && !seeds.contains_key(&about.file)
                && env.group_of(&path).is_some_and(|group| skipping.contains(&group));
            if position.is_some() || skips {
                match seed_of(env, &path, about.file, position.copied()) {
                    Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {}
                    seed => seeds.extend(seed?.map(|seed| (about.file, seed))),
                }
            }
        }
        let mut seeds: Vec<_> = seeds.into_values().collect();
        seeds.sort_by_cached_key(|seed| age_order(&seed.path, &seed.stat));
        let mut scan = Scan::new(env, streams, self);
        for seed in seeds {
            scan.plant(known.get(&seed.stat.inode).copied(), seed);
        }
        Ok(())
    }
}

impl Scan<'_> {
    fn plant(&mut self, known: Option<StreamId>, seed: Seed) {
        let is_same = |id: &StreamId| {
            let identity = &self.streams[*id].identity;
            identity.has_inode_of(&seed.stat) && parent_of(&identity.path) == parent_of(&seed.path)
        };
        let id = match known.filter(is_same) {
            Some(id) if self.streams[id].print == seed.print => return,
            Some(id) => {
                let (path, from, to) = (&seed.path, self.streams[id].offset(), seed.print.tail.end);
                tracing::warn!("the position file moves {path:?} from byte {from} to byte {to}");
                id
            }
            None if seed.print.tail.end == 0 && seed.origin == seed.path => return,
            None => self.add(&seed.origin, &seed.path, &seed.stat),
        };
        let stream = self.streams.amend(id);
        (stream.identity.role, stream.print, stream.place) =
            (Role::Log, seed.print, Place::Doubted);
    }
}

/// The file at an imported position, or else at its end.
fn seed_of(
    env: &Env,
    path: &Path,
    file: FileId,
    position: Option<&Position>,
) -> Result<Option<Seed>, DiskError> {
    let Some((file, stat)) = file.open(&*env.host.disk, path)? else { return Ok(None) };
    env.sync_file(&*file, path)?;
    let origin = position.map_or(path, |position| position.file.as_ref());
    let read = || {
        if starts_like_archive(&read_start(&*file, 16)?) {
            return Ok(None);
        }
        let offset = match position {
            None => line_start(&*file, stat.len)?,
            // Under another name the inode may be another file's, which a cut line would betray.
            Some(it) if origin != path && line_start(&*file, it.pos)? != it.pos => return Ok(None),
            Some(position) if position.pos > stat.len => {
                tracing::warn!("{path:?} is shorter than the position file says: reading it anew");
                0
            }
            Some(position) => position.pos,
        };
        Fingerprint::read(&*file, offset)
    };
    let print = read().doing("read", path)?;
    Ok(print.map(|print| Seed { origin: origin.into(), path: path.into(), stat, print }))
}

/// The start of the line that `offset` is in, or `offset` if that is too far back.
fn line_start(file: &dyn File, offset: u64) -> std::io::Result<u64> {
    let from = offset.saturating_sub(LOOK_BACK);
    let mut bytes = vec![0; (offset - from) as usize];
    let count = file.read_full_at(&mut bytes, from)?;
    Ok(match memchr::memrchr(b'\n', &bytes[..count]) {
        Some(newline) => from + newline as u64 + 1,
        None if from == 0 => 0,
        None => offset,
    })
}
