//! Duplicates a file descriptor that Python holds, so that Rust can write to it.

use std::fs::File;
use std::io;

#[cfg(unix)]
pub fn duplicate(descriptor: i32) -> io::Result<File> {
    if descriptor < 0 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: it is not -1, and is only borrowed for one `fcntl`, which fails if it is closed.
    let borrowed = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    borrowed.try_clone_to_owned().map(File::from)
}

#[cfg(not(unix))]
pub fn duplicate(_descriptor: i32) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
