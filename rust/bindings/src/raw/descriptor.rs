//! Lends Rust a file descriptor that Python holds.

use std::fs::File;
use std::io;

/// Runs `work` on the file behind `descriptor`, and leaves that open.
#[cfg(unix)]
pub fn with_file<T>(descriptor: i32, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    if descriptor < 0 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: it is not -1, and the `File` is never dropped, so it is only borrowed for the calls
    // that `work` makes. Those fail if it is closed, as they would in Python's `os` module.
    let file = unsafe { <File as std::os::fd::FromRawFd>::from_raw_fd(descriptor) };
    work(&std::mem::ManuallyDrop::new(file))
}

#[cfg(not(unix))]
pub fn with_file<T>(_: i32, _: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A copy of `descriptor` that Rust owns.
pub fn duplicate(descriptor: i32) -> io::Result<File> {
    with_file(descriptor, File::try_clone)
}
