//! A Unix socket that a sidecar may write to in place of its stdout.
//!
//! Linux fills a pipe page by page under the lock that its reader needs too, so a large reply costs
//! half as much again through a pipe. But stdout stays one: a script may open /dev/stdout, and a Go
//! sidecar needs a pipe's room for small writes. So the host offers a socket as well, in a variable
//! that names its descriptor, and the inodes of it and of the pipe that it stands in for.

use std::io::{self, Write};

use pyo3::prelude::*;
use pyo3::types::PyString;

use super::system;
use crate::raw::with_file;

const STDOUT: i32 = 1;
/// The kernel may allow less.
const BUFFER_BYTES: usize = 1 << 20;

/// The host's and the sidecar's steps in agreeing on the socket.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Shortcut;

#[pymethods]
impl Shortcut {
    #[classattr]
    const VARIABLE: &str = "SEQLANE_OUTPUT";

    /// The child's first write, which tells the host at once that the closing of stdout means
    /// nothing.
    #[classattr]
    const GREETING: &[u8] = b"\n";

    /// The host's end, the child's end and the variable's value, for a child with this `stdout`.
    /// The caller owns both ends. Only Linux makes an offer.
    #[staticmethod]
    fn offer(stdout: i32) -> io::Result<Option<(i32, i32, String)>> {
        if !cfg!(target_os = "linux") {
            return Ok(None);
        }
        let (ours, theirs) = system::socket_pair(BUFFER_BYTES)?;
        Ok(Some((ours, theirs, describe(theirs, stdout)?)))
    }

    /// The descriptor to write to, if `offer` was made for this process's very stdout.
    ///
    /// It was not if a wrapper stands in between, which may want to see the output.
    #[staticmethod]
    fn accept(offer: &Bound<'_, PyString>) -> Option<i32> {
        let offer = offer.to_str().ok()?;
        let descriptor = offer.split_once(':')?.0.parse().ok()?;
        if describe(descriptor, STDOUT).ok()? != offer {
            return None;
        }
        with_file(descriptor, system::close_on_exec).ok()?;
        with_file(descriptor, |mut socket| socket.write_all(Self::GREETING)).ok()?;
        Some(descriptor)
    }
}

fn describe(socket: i32, stdout: i32) -> io::Result<String> {
    let inode = |descriptor| with_file(descriptor, system::inode);
    Ok(format!("{socket}:{}:{}", inode(socket)?, inode(stdout)?))
}
