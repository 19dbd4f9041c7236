//! Whether another process has a file open.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

/// Linux's number, which `libc` lacks.
const F_SETSIG: i32 = 10;
/// NFS, CIFS and SMB 2.
const REMOTE_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];

/// A lease sees every process of the machine, in containers too. Where there can be none, `/proc`
/// shows those that this user may inspect.
pub(super) fn is_open_elsewhere(file: &fs::File) -> io::Result<bool> {
    // NFS refuses a lease as if the file were open.
    if rustix::fs::fstatfs(file)?.f_type == rustix::fs::NFS_SUPER_MAGIC {
        return is_listed_in_proc(file);
    }
    // An open during the lease raises a signal, and the default one would end this process.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    match fcntl(file, libc::F_SETLEASE, libc::F_WRLCK) {
        Ok(()) => fcntl(file, libc::F_SETLEASE, libc::F_UNLCK).map(|()| false),
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
        Err(_) => is_listed_in_proc(file),
    }
}

/// Only a file's owner, or a process with `CAP_LEASE`, can find out.
pub(super) fn has_writer(file: &fs::File) -> Option<bool> {
    let lease = || {
        fcntl(file, F_SETSIG, libc::SIGURG)?;
        fcntl(file, libc::F_SETLEASE, libc::F_RDLCK)?;
        fcntl(file, libc::F_SETLEASE, libc::F_UNLCK)
    };
    // These refuse a lease that their server has not granted, as if there were a writer.
    let is_remote = |it: rustix::fs::StatFs| REMOTE_FILE_SYSTEMS.contains(&(it.f_type as u32));
    let Err(error) = lease() else { return Some(false) };
    let is_local = || rustix::fs::fstatfs(file).is_ok_and(|it| !is_remote(it));
    (error.kind() == io::ErrorKind::WouldBlock && is_local()).then_some(true)
}

#[allow(unsafe_code)]
fn fcntl(file: &fs::File, command: i32, argument: i32) -> io::Result<()> {
    // SAFETY: the descriptor is open, and each command used here takes an integer, not a pointer.
    let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn is_listed_in_proc(file: &fs::File) -> io::Result<bool> {
    let (wanted, own) = (file.metadata()?, std::process::id());
    let is_other = |process: &fs::DirEntry| {
        process.file_name().to_string_lossy().parse::<u32>().is_ok_and(|id| id != own)
    };
    let processes = fs::read_dir("/proc")?.flatten().filter(is_other);
    let descriptors = processes.flat_map(|it| fs::read_dir(it.path().join("fd"))).flatten();
    // The name comes first, since inspecting a stranger's file on a dead mount would hang.
    let name = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let paths = descriptors.flatten().map(|it| it.path());
    let namesakes =
        paths.filter(|it| fs::read_link(it).is_ok_and(|to| to.file_name() == name.file_name()));
    Ok(namesakes
        .flat_map(fs::metadata)
        .any(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino())))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn both_ways_see_another_process_until_it_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut holder =
            Command::new("sleep").arg("60").stdin(file.reopen().unwrap()).spawn().unwrap();
        let look =
            || [is_open_elsewhere, is_listed_in_proc].map(|way| way(file.as_file()).unwrap());
        let while_held = look();
        holder.kill().unwrap();
        holder.wait().unwrap();
        assert_eq!(while_held, [true, true]);
        // The children of other tests hold every descriptor for a moment.
        assert!((0..1000).any(|_| look() == [false, false]));
    }
}
