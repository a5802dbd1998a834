//! A file that several processes map: its header, its allocator and who is attached to it.
//!
//! All zeroes is a valid empty segment. The Python package makes the file and owns its preamble.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use file_guard::Lock;
use memmap2::{MmapOptions, MmapRaw};
use rapidhash::v3::RapidSecrets;

use super::atomics::{Plain, Word64, Word128};
use super::clock::system_now;
use super::log::Log;
use super::memory::Contents;
use super::process;
use super::record::halves;

/// The file grows and is mapped in multiples of this.
const EXTENT: u64 = 256 * 1024;
const LINE: u64 = 64;
/// The most of a filesystem that is left for others, however large it is.
const MOST_SPARE_BYTES: u64 = 1 << 30;
/// Member `n` holds a lock on this byte plus `n`, which the kernel drops when the member dies.
const MEMBER_LOCKS: usize = 1 << 40;
const MOST_MEMBERS: usize = 1 << 40;
/// How long "it is alive" is believed.
const ALIVE_NANOS: u64 = 20_000_000;

#[repr(C)]
struct Header {
    /// Bytes handed out after the header.
    allocated: Word64,
    /// The file is at least this long, unless something cut it.
    length: Word64,
    members: Word64,
    contents: Contents,
}

// SAFETY: `repr(C)` and only atomics.
unsafe impl Plain for Header {}

struct Mapping {
    start: u64,
    memory: MmapRaw,
}

pub struct Segment {
    /// Reached through `file()`.
    file: ManuallyDrop<File>,
    identity: (u64, u64),
    mappings: Log<Mapping>,
    pub(super) secrets: RapidSecrets,
    /// This process's (generation, member number).
    member: Word128,
    /// Members seen alive, each with the time.
    alive: [Word128; 64],
    /// When the filesystem last had no room.
    full_at: AtomicU64,
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the segment is damaged")
}

/// The descriptor stays the caller's: closing any copy of it would drop this process's locks.
fn borrow(descriptor: isize) -> io::Result<ManuallyDrop<File>> {
    #[cfg(unix)]
    let file = {
        let descriptor = i32::try_from(descriptor).ok().filter(|fd| *fd >= 0);
        let descriptor = descriptor.ok_or(ErrorKind::InvalidInput)?;
        // SAFETY: the caller keeps the descriptor open, and it is never closed here.
        unsafe { <File as std::os::fd::FromRawFd>::from_raw_fd(descriptor) }
    };
    #[cfg(windows)]
    // SAFETY: the caller keeps the handle open, and it is never closed here.
    let file =
        unsafe { <File as std::os::windows::io::FromRawHandle>::from_raw_handle(descriptor as _) };
    Ok(ManuallyDrop::new(file))
}

#[cfg(unix)]
fn identity_of(file: &File) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    file.metadata().map(|file| (file.dev(), file.ino()))
}

/// Windows programs do not close handles wholesale.
#[cfg(windows)]
fn identity_of(_: &File) -> io::Result<(u64, u64)> {
    Ok((0, 0))
}

/// The lock lasts until the descriptor is closed. False if another process is in the way.
fn lock_for_good(file: &File, start: usize, length: usize) -> io::Result<bool> {
    match file_guard::try_lock(file, Lock::Exclusive, start, length) {
        Ok(guard) => Ok({
            std::mem::forget(guard);
            true
        }),
        Err(error) if is_contended(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

fn is_contended(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::WouldBlock | ErrorKind::PermissionDenied
    )
}

impl Segment {
    /// Changes whenever the layout of anything in the file does.
    pub const FORMAT: u32 = 2;
    pub const PREAMBLE_BYTES: u64 = 128;
    /// A new file has this many bytes written: the preamble, then zeroes.
    pub const HEADER_BYTES: u64 = 4096;

    /// Attaches for the life of the process. `WouldBlock` means that `lock_if_idle` has it.
    pub fn attach(descriptor: isize, seed: u64) -> io::Result<&'static Self> {
        let segment = Self::open(descriptor, seed)?;
        segment.join()?;
        Ok(Box::leak(Box::new(segment)))
    }

    /// It becomes a member when it first needs to be one.
    pub(super) fn open(descriptor: isize, seed: u64) -> io::Result<Self> {
        if !portable_atomic::AtomicU128::is_lock_free() {
            let reason = "this processor has no 16-byte compare-and-swap";
            return Err(io::Error::new(ErrorKind::Unsupported, reason));
        }
        let file = borrow(descriptor)?;
        let segment = Self {
            identity: identity_of(&file)?,
            file,
            mappings: Log::default(),
            secrets: RapidSecrets::seed(seed),
            member: Word128::default(),
            alive: std::array::from_fn(|_| Word128::default()),
            full_at: AtomicU64::new(0),
        };
        let length = || segment.file.metadata().map(|file| file.len());
        if length()? < Self::HEADER_BYTES {
            return Err(damaged());
        }
        // Mapped alone, because making the file any longer would hide a cut.
        let bytes = usize::try_from(Self::HEADER_BYTES).map_err(|_| damaged())?;
        let memory = MmapOptions::new().len(bytes).map_raw(&*segment.file)?;
        segment.mappings.push(Mapping { start: 0, memory });
        if segment.header()?.length.get() > length()? {
            return Err(damaged());
        }
        Ok(segment)
    }

    /// If no other process is attached, keeps all out until the descriptor is closed.
    pub fn lock_if_idle(descriptor: isize) -> io::Result<bool> {
        lock_for_good(&*borrow(descriptor)?, MEMBER_LOCKS, MOST_MEMBERS)
    }

    /// Code that daemonizes closes every descriptor, and the number may now be a user's file.
    fn file(&self) -> io::Result<&File> {
        match identity_of(&self.file)? == self.identity {
            true => Ok(&self.file),
            false => Err(io::Error::other("the segment's descriptor was closed")),
        }
    }

    fn header(&self) -> io::Result<&Header> {
        self.view(Self::PREAMBLE_BYTES)
    }

    pub(super) fn contents(&self) -> io::Result<&Contents> {
        Ok(&self.header()?.contents)
    }

    #[cold]
    fn join(&self) -> io::Result<u64> {
        let before = self.member.get();
        let member = self.header()?.members.add(1);
        let byte = usize::try_from(member)
            .ok()
            .filter(|n| (1..MOST_MEMBERS).contains(n));
        if !lock_for_good(self.file()?, MEMBER_LOCKS + byte.ok_or_else(damaged)?, 1)? {
            return Err(ErrorKind::WouldBlock.into());
        }
        let generation = process::generation();
        if halves(before).0 != generation {
            let joined = u128::from(generation) << 64 | u128::from(member);
            self.member.swap_if(before, joined);
        }
        Ok(halves(self.member.get()).1)
    }

    /// This process's number, which no other has had. A forked child takes its own.
    #[inline(always)]
    pub(super) fn member(&self) -> io::Result<u64> {
        // The member is read after the generation, and changes only with it.
        match self.member.glance() {
            (generation, member) if generation == process::generation() => Ok(member),
            _ => self.join(),
        }
    }

    pub(super) fn is_dead(&self, member: u64) -> bool {
        // Probing its own byte would make this process give up its lock.
        if self.member().ok().is_none_or(|me| me == member) {
            return false;
        }
        let Some(byte) = usize::try_from(member).ok().filter(|n| *n < MOST_MEMBERS) else {
            return true;
        };
        let (seen, now) = (&self.alive[byte % self.alive.len()], system_now());
        let (who, when) = halves(seen.get());
        if who == member && now.saturating_sub(when) < ALIVE_NANOS {
            return false;
        }
        let dead = self
            .file()
            .and_then(|file| file_guard::try_lock(file, Lock::Shared, MEMBER_LOCKS + byte, 1))
            .is_ok();
        if !dead {
            seen.set(u128::from(member) << 64 | u128::from(now));
        }
        dead
    }

    /// Whether the kernel says that a thread of another member is ready to run.
    pub(super) fn is_runnable(&self, member: u64) -> bool {
        #[cfg(target_os = "linux")]
        let threads = || {
            use rustix::process::{Flock, FlockType, fcntl_getlk};
            let (start, length) = ((MEMBER_LOCKS as u64).checked_add(member)?, 1);
            let byte = Flock {
                start,
                length,
                ..FlockType::WriteLock.into()
            };
            let pid = fcntl_getlk(self.file().ok()?, &byte).ok()??.pid?;
            std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).ok()
        };
        #[cfg(not(target_os = "linux"))]
        let threads = || None::<std::fs::ReadDir>.filter(|_| member > 0);
        threads().into_iter().flatten().flatten().any(|thread| {
            let status = std::fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|text| text.contains("\nState:\tR"))
        })
    }

    /// So that the next `is_dead` asks the kernel.
    pub(super) fn doubt(&self, member: u64) {
        let place = usize::try_from(member).unwrap_or(0) % self.alive.len();
        self.alive[place].set(0);
    }

    /// Sets aside `bytes` of the file. They must be reserved before they are touched.
    pub(super) fn allocate(&self, bytes: u64) -> io::Result<u64> {
        let (header, bytes) = (self.header()?, bytes.next_multiple_of(LINE));
        self.check_room(false)?;
        loop {
            let allocated = header.allocated.get();
            if allocated >= MEMBER_LOCKS as u64 || allocated % LINE != 0 {
                return Err(damaged());
            }
            // An allocation lies inside one extent or starts one. An extent's last line is never
            // handed out: writing there is how the file grows, which unlike setting its length
            // cannot undo another process's growth.
            let mut start = Self::HEADER_BYTES + allocated;
            if start % EXTENT + bytes + LINE > EXTENT {
                start = start.next_multiple_of(EXTENT);
            }
            let length = (start + bytes + LINE).next_multiple_of(EXTENT);
            let end = if bytes + LINE > EXTENT {
                length
            } else {
                start + bytes
            };
            if header
                .allocated
                .swap_if(allocated, end - Self::HEADER_BYTES)
            {
                if length > header.length.get() {
                    self.reserve(length - 1, 1)?;
                    header.length.raise_to(length);
                }
                return Ok(start);
            }
        }
    }

    /// Writes zeroes, so that a full filesystem is an error here and not a SIGBUS later.
    pub(super) fn reserve(&self, start: u64, bytes: u64) -> io::Result<()> {
        let zeroes = vec![0; usize::try_from(bytes).map_err(|_| damaged())?];
        #[cfg(unix)]
        let written = std::os::unix::fs::FileExt::write_all_at(self.file()?, &zeroes, start);
        #[cfg(windows)]
        let written = std::os::windows::fs::FileExt::seek_write(self.file()?, &zeroes, start);
        written
            .map(drop)
            .inspect_err(|_| self.full_at.store(system_now(), Relaxed))
    }

    /// Fails if there was no room a moment ago, or with `to_spare` if the filesystem is down to
    /// the tenth that is left for others.
    pub(super) fn check_room(&self, to_spare: bool) -> io::Result<()> {
        const RETRY_NANOS: u64 = 10_000_000;
        let full_at = self.full_at.load(Relaxed);
        if full_at > 0 && system_now().saturating_sub(full_at) < RETRY_NANOS {
            return Err(ErrorKind::StorageFull.into());
        }
        #[cfg(unix)]
        if to_spare {
            // A filesystem with no size limit reports no blocks at all.
            let disk = rustix::fs::fstatvfs(self.file()?)?;
            let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
            let spare = (bytes(disk.f_blocks) / 10).min(MOST_SPARE_BYTES);
            if disk.f_blocks > 0 && bytes(disk.f_bavail) < spare + EXTENT {
                self.full_at.store(system_now(), Relaxed);
                return Err(ErrorKind::StorageFull.into());
            }
        }
        #[cfg(windows)]
        let _ = (to_spare, MOST_SPARE_BYTES);
        Ok(())
    }

    fn view<T: Plain>(&self, offset: u64) -> io::Result<&T> {
        // SAFETY: the range is mapped for as long as `self` lives and is aligned to a line, and
        // any bytes are a valid `T`.
        Ok(unsafe { self.map(offset, size_of::<T>() as u64)?.cast().as_ref() })
    }

    /// The address of a range, after checking that it is aligned and inside the file.
    pub(super) fn map(&self, offset: u64, bytes: u64) -> io::Result<NonNull<u8>> {
        let end = offset
            .checked_add(bytes)
            .filter(|end| *end < MEMBER_LOCKS as u64);
        let end = end
            .filter(|_| offset.is_multiple_of(LINE))
            .ok_or_else(damaged)?;
        let covers = |mapping: &&Mapping| {
            mapping.start <= offset && end <= mapping.start + mapping.memory.len() as u64
        };
        let mapping = match self.mappings.newest_first().find(covers) {
            Some(mapping) => mapping,
            None => {
                let (start, end) = (offset - offset % EXTENT, end.next_multiple_of(EXTENT));
                if end > self.file()?.metadata()?.len() {
                    return Err(damaged());
                }
                let length = usize::try_from(end - start).map_err(|_| damaged())?;
                let memory = MmapOptions::new()
                    .offset(start)
                    .len(length)
                    .map_raw(self.file()?)?;
                self.mappings.push(Mapping { start, memory })
            }
        };
        let within = usize::try_from(offset - mapping.start).map_err(|_| damaged())?;
        NonNull::new(mapping.memory.as_mut_ptr().wrapping_add(within)).ok_or_else(damaged)
    }
}
