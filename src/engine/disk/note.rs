//! A number that is kept with a file, in an extended attribute.
//!
//! No sync is spent on it, so a power cut may leave an older one. It is therefore stored with the
//! identity of the machine's boot, and is void after the next.

use std::sync::LazyLock;
use std::{fs, io};

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

const NAME: &str = "user.flumers";

static BOOT: LazyLock<Option<String>> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|it| it.trim().to_owned())
});

pub(super) fn set(file: &fs::File, number: u64) -> io::Result<()> {
    let Some(boot) = &*BOOT else { return Ok(()) };
    match fsetxattr(file, NAME, format!("{boot} {number:020}").as_bytes(), XattrFlags::empty()) {
        // Having no note is harmless. Having an outdated one is not.
        Err(error) if get(file).is_some() => Err(error.into()),
        Ok(()) | Err(_) => Ok(()),
    }
}

pub(super) fn get(file: &fs::File) -> Option<u64> {
    let mut value = [0; 64];
    let len = fgetxattr(file, NAME, &mut value[..]).ok()?;
    let (boot, number) = str::from_utf8(&value[..len]).ok()?.split_once(' ')?;
    number.parse().ok().filter(|_| BOOT.as_deref() == Some(boot))
}
