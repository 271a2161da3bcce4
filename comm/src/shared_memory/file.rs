//! A region that processes share. It is a file without a name, so it is gone with its last user however that ends,
//! and the size of `/dev/shm` does not matter. Others open it through `/proc`, which only its owner's user may do.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::{io, process};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags};

use super::{Layout, Port, Region};
use crate::rendezvous::Card;
use crate::{Error, Result, system};

/// The same for two processes if they can open each other's files through `/proc`.
pub(crate) fn domain() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let [processes, users] =
        ["pid", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default());
    Some(format!("{} {} {} {}", boot.trim(), processes.display(), users.display(), rustix::process::geteuid().as_raw()))
}

/// The nonce keeps any other file from being taken for this one.
fn label(nonce: u64) -> String {
    format!("vulkhlo-{nonce:016x}")
}

/// Makes a region, and writes on `card` where it is. Others can open it while the file stays open.
pub(crate) fn create(ranks: usize, card: &mut Card) -> Result<File> {
    let (layout, nonce) = (Layout::new(ranks)?, system::random()?);
    let create = || -> io::Result<File> {
        let file = File::from(rustix::fs::memfd_create(label(nonce), MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.set_len(layout.bytes() as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        Ok(file)
    };
    let file = create().map_err(|error| unavailable("create", &error))?;
    (card.process, card.memory_descriptor, card.memory_nonce) = (process::id(), file.as_raw_fd(), nonce);
    Ok(file)
}

/// Opens the port of `rank`, which no other process may do too.
pub(crate) fn open(maker: &Card, rank: usize, ranks: usize) -> Result<Port> {
    let layout = Layout::new(ranks)?;
    let open = || -> io::Result<MmapRaw> {
        let path = format!("/proc/{}/fd/{}", maker.process, maker.memory_descriptor);
        let is_ours =
            fs::read_link(&path)?.to_string_lossy().starts_with(&format!("/memfd:{}", label(maker.memory_nonce)));
        if !is_ours || fs::metadata(&path)?.len() != layout.bytes() as u64 {
            return Err(io::Error::other(format!("{path} is another file")));
        }
        MmapRaw::map_raw(&File::options().read(true).write(true).open(&path)?)
    };
    let memory = open().map_err(|error| unavailable("open", &error))?;
    Ok(Port::new(Arc::new(Region { memory, layout }), rank))
}

fn unavailable(action: &str, error: &io::Error) -> Error {
    Error::cannot(format!("{action} the job's shared memory"), error)
        .help("set VULKHLO_SHARED_MEMORY=0 to use gRPC instead")
}
