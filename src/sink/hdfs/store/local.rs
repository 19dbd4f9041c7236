//! A folder of this machine.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::{Result, Store, Writer, folder_of};
use crate::disk::{Access, Disk, Doing, Mode, OrAbsent};
use crate::host::Host;
use crate::sink::growing::{self, GrowingFile};

pub(super) struct Local(Arc<dyn Disk>);

impl Local {
    pub fn new(host: &Host) -> Local {
        Local(host.disk.clone())
    }

    fn create_folder_of(&self, path: &str) -> Result<()> {
        Ok(self.0.create_dirs(folder_of(path).as_ref(), Access::Shared)?)
    }
}

impl Store for Local {
    fn create(&self, path: &str) -> Result<Box<dyn Writer>> {
        self.create_folder_of(path)?;
        Ok(Box::new(GrowingFile::create(&*self.0, path.as_ref())?))
    }

    fn len_of(&self, path: &str) -> Result<Option<u64>> {
        let path = Path::new(path);
        Ok(self.0.stat(path).doing("inspect", path).or_absent()?.map(|stat| stat.len))
    }

    fn read(&self, path: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let (path, mut bytes) = (Path::new(path), vec![0; (range.end - range.start) as usize]);
        let file = self.0.open(path, Mode::Read).doing("open", path)?;
        if file.read_full_at(&mut bytes, range.start).doing("read", path)? < bytes.len() {
            Err(ErrorKind::UnexpectedEof.into()).doing("read", path)?;
        }
        Ok(bytes)
    }

    fn cut(&self, path: &str, len: u64, trailer: &[u8], _: &str) -> Result<()> {
        let path = Path::new(path);
        let file = self.0.open(path, Mode::Write).doing("open", path)?;
        Ok(growing::cut_open(&*file, path, len, trailer)?)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        if folder_of(from) != folder_of(to) {
            self.create_folder_of(to)?;
        }
        Ok(self.0.rename_to_new(from.as_ref(), to.as_ref()).doing("rename", from.as_ref())?)
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.0.remove(path.as_ref()).doing("remove", path.as_ref()).or_absent()?;
        Ok(())
    }

    fn sync_folder(&self, folder: &str) -> Result<()> {
        self.0.sync_dir(folder.as_ref()).doing("sync", folder.as_ref()).or_absent()?;
        Ok(())
    }
}

impl Writer for GrowingFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(GrowingFile::append(self, bytes)?)
    }

    fn sync(&mut self) -> Result<bool> {
        GrowingFile::sync(self)?;
        Ok(true)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(GrowingFile::sync(&self)?)
    }
}
