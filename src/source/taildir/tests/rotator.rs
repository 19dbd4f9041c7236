//! What logrotate does to `app.log`, as steps that the source may look between.

use super::rig::Rig;
use crate::format::archive::Archive;

pub type Step = Box<dyn FnOnce(&Rig) + Send>;

#[derive(Clone, Copy, Debug)]
pub struct Rotator {
    /// `copytruncate`
    pub copies: bool,
    /// `compress`
    pub packs: Option<Archive>,
    /// `delaycompress`
    pub delays: bool,
    /// `olddir`, with its slash.
    pub folder: &'static str,
    /// `rotate`
    pub keeps: usize,
}

pub fn extension_of(archive: Archive) -> &'static str {
    match archive {
        Archive::Gzip => "gz",
        Archive::Zstd => "zst",
        Archive::Bzip2 => "bz2",
        Archive::Xz => "xz",
    }
}

impl Rotator {
    pub const PLAIN: Rotator =
        Rotator { copies: false, packs: None, delays: false, folder: "", keeps: 200 };

    pub fn rotate(self, rig: &Rig) {
        self.steps(rig).into_iter().for_each(|step| step(rig));
    }

    pub fn steps(self, rig: &Rig) -> Vec<Step> {
        let suffix = self.packs.map_or(String::new(), |it| format!(".{}", extension_of(it)));
        let (first, mut steps) = (format!("{}app.log.1", self.folder), Vec::<Step>::new());
        let name = |number| format!("{}app.log.{number}{suffix}", self.folder);
        rig.open("app.log");
        if self.delays && rig.exists(&first) {
            steps.extend(self.pack(first.clone(), name(1)));
        }
        let count = (2..).take_while(|it| rig.exists(&name(*it))).count() + 1;
        for number in (1..=count).rev() {
            let (from, to) = (name(number), name(number + 1));
            steps.push(Box::new(move |rig| match rig.exists(&from) {
                true if number >= self.keeps => rig.remove(&from),
                true => rig.rename(&from, &to),
                false => {}
            }));
        }
        let to = first.clone();
        if self.copies {
            steps.push(Box::new(move |rig| rig.append(&to, rig.content("app.log"))));
            steps.push(Box::new(|rig| rig.truncate("app.log", 0)));
        } else {
            steps.push(Box::new(move |rig| rig.rename("app.log", &to)));
            steps.push(Box::new(|rig| rig.append("app.log", "")));
        }
        if !self.delays {
            steps.extend(self.pack(first, name(1)));
        }
        steps
    }

    fn pack(self, from: String, to: String) -> Vec<Step> {
        let Some(archive) = self.packs else { return Vec::new() };
        let write = |thirds: usize| -> Step {
            let (from, to) = (from.clone(), to.clone());
            Box::new(move |rig| {
                let bytes = archive.pack(&rig.content(&from));
                rig.append(&to, "");
                rig.append(&to, &bytes[rig.content(&to).len()..bytes.len() * thirds / 3]);
            })
        };
        vec![write(0), write(2), write(3), Box::new(move |rig| rig.remove(&from))]
    }
}
