//! Stands between a program and the C library, by `LD_PRELOAD`, for the files of one `Drive`.
//!
//! A sync is noted, and not passed on, so that the harness can later take away all that was not synced. Writes,
//! links and syncs fail as the drive's `Weather` says. Calls on anything else go through untouched.
//!
//! # Safety
//! Each hook has the signature of the C function of its name, and asks of its caller only what that function does.
//! `write` may be called in a signal handler, but then not on a regular file, and until it knows that it has one
//! it neither allocates nor takes a lock.

#[allow(dead_code)] // The harness uses the rest.
mod drive;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::mem::{ManuallyDrop, transmute};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::Duration;

use drive::{Drive, Weather};

const EIO: c_int = 5;
const ENOSPC: c_int = 28;
const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;

static DRIVE: LazyLock<Option<Drive>> = LazyLock::new(|| std::env::var_os(Drive::VARIABLE).map(|at| Drive(at.into())));

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn __errno_location() -> *mut c_int;
}

/// The C library's own function.
macro_rules! original {
    ($name:literal, $signature:ty) => {{
        static FOUND: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        if FOUND.load(Ordering::Relaxed).is_null() {
            // SAFETY: the name ends in a zero.
            FOUND.store(unsafe { dlsym(RTLD_NEXT, $name.as_ptr()) }, Ordering::Relaxed);
        }
        // SAFETY: every C library has a function of this name and signature.
        unsafe { transmute::<*mut c_void, $signature>(FOUND.load(Ordering::Relaxed)) }
    }};
}

fn fail(error: c_int) -> c_int {
    // SAFETY: it points to this thread's `errno`.
    unsafe { *__errno_location() = error };
    -1
}

fn below(bound: u64) -> u64 {
    RandomState::new().hash_one(()) % bound
}

fn drive_of(path: &Path) -> Option<&'static Drive> {
    DRIVE.as_ref().filter(|drive| path.starts_with(drive.files()))
}

fn on_the_drive(descriptor: c_int) -> Option<(&'static Drive, PathBuf)> {
    // SAFETY: it is only asked about and never closed, so a descriptor that is not open just gives an error.
    let file = (descriptor >= 0).then(|| ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }))?;
    file.metadata().ok().filter(|about| about.is_file() || about.is_dir())?;
    let path = fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?;
    Some((drive_of(&path)?, path))
}

fn refuses(weather: Weather) -> bool {
    weather == Weather::Down || (weather == Weather::Failing && below(4) == 0)
}

/// Makes a change, or not, and tells the truth about it, or not.
fn attempt(drive: &Drive, change: impl FnOnce() -> c_int) -> c_int {
    match drive.weather() {
        weather if refuses(weather) => fail(EIO),
        Weather::Slow => {
            std::thread::sleep(Duration::from_millis(below(150)));
            change()
        }
        Weather::Doubtful if below(3) == 0 => {
            change();
            fail(EIO)
        }
        _ => change(),
    }
}

fn sync(descriptor: c_int, original: extern "C" fn(c_int) -> c_int) -> c_int {
    let Some((drive, path)) = on_the_drive(descriptor) else { return original(descriptor) };
    attempt(drive, || if drive.is_deaf() || drive.note_sync(&path).is_ok() { 0 } else { fail(EIO) })
}

#[unsafe(no_mangle)]
extern "C" fn fsync(descriptor: c_int) -> c_int {
    sync(descriptor, original!(c"fsync", extern "C" fn(c_int) -> c_int))
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(descriptor: c_int) -> c_int {
    sync(descriptor, original!(c"fdatasync", extern "C" fn(c_int) -> c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn write(descriptor: c_int, bytes: *const c_void, length: usize) -> isize {
    let original = original!(c"write", unsafe extern "C" fn(c_int, *const c_void, usize) -> isize);
    match on_the_drive(descriptor).map(|(drive, _)| drive.weather()) {
        Some(Weather::Full) => fail(ENOSPC) as isize,
        Some(weather) if refuses(weather) => fail(EIO) as isize,
        // SAFETY: these are the caller's arguments.
        _ => unsafe { original(descriptor, bytes, length) },
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn linkat(at: c_int, from: *const c_char, to_at: c_int, to: *const c_char, flags: c_int) -> c_int {
    let original =
        original!(c"linkat", unsafe extern "C" fn(c_int, *const c_char, c_int, *const c_char, c_int) -> c_int);
    // SAFETY: these are the caller's arguments.
    let link = || unsafe { original(at, from, to_at, to, flags) };
    // SAFETY: the caller gives a string that ends in a zero.
    let name = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(to) }.to_bytes()));
    drive_of(name).map_or_else(link, |drive| attempt(drive, link))
}
