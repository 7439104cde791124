//! The system calls that only some systems have. The others report `Unsupported`.

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use not_linux::*;
#[cfg(not(unix))]
pub use not_unix::*;
#[cfg(unix)]
pub use unix::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io;
    use std::os::fd::IntoRawFd;
    use std::os::unix::fs::{FileTypeExt, MetadataExt};
    use std::os::unix::net::UnixStream;

    /// Resizes a pipe. Linux refuses past the user's quota, or below what the pipe holds.
    pub fn resize_pipe(pipe: &File, bytes: usize) -> io::Result<usize> {
        Ok(rustix::pipe::fcntl_setpipe_size(pipe, bytes)?)
    }

    /// How many bytes wait in a pipe, which only Linux tells the writing end.
    pub fn unread_bytes(pipe: &File) -> io::Result<u64> {
        // A socket would tell how many have come from its peer.
        if !pipe.metadata()?.file_type().is_fifo() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(rustix::io::ioctl_fionread(pipe)?)
    }

    /// The reading and the writing end of a new Unix socket, which the caller must close.
    pub fn socket_pair(buffer_bytes: usize) -> io::Result<(i32, i32)> {
        let (reading, writing) = UnixStream::pair()?;
        rustix::net::sockopt::set_socket_send_buffer_size(&writing, buffer_bytes)?;
        Ok((reading.into_raw_fd(), writing.into_raw_fd()))
    }

    pub fn inode(file: &File) -> io::Result<u64> {
        Ok(file.metadata()?.ino())
    }

    pub fn close_on_exec(file: &File) -> io::Result<()> {
        Ok(rustix::io::fcntl_setfd(file, rustix::io::FdFlags::CLOEXEC)?)
    }
}

#[cfg(unix)]
mod unix {
    use std::fs::File;
    use std::io;
    use std::os::unix::fs::FileTypeExt;

    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::fs::{OFlags, fcntl_getfl};
    use rustix::process::{Signal, getpgrp, getpid, kill_process, kill_process_group};

    pub fn is_blocking_pipe_or_socket(file: &File) -> io::Result<bool> {
        let kind = file.metadata()?.file_type();
        Ok((kind.is_fifo() || kind.is_socket()) && !fcntl_getfl(file)?.contains(OFlags::NONBLOCK))
    }

    pub fn set_blocking(file: &File, is_blocking: bool) -> io::Result<()> {
        Ok(rustix::io::ioctl_fionbio(file, !is_blocking)?)
    }

    /// Blocks until every process has closed the other end of a pipe or socket.
    pub fn wait_for_hang_up(file: &File) -> io::Result<()> {
        let mut watched = [PollFd::new(file, PollFlags::empty())];
        rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
        match watched[0].revents().contains(PollFlags::HUP) {
            true => Ok(()),
            false => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    /// Kills this process, and the rest of its group if it is the leader.
    pub fn kill_this_process() -> io::Result<()> {
        let kill = if getpgrp() == getpid() { kill_process_group } else { kill_process };
        Ok(kill(getpid(), Signal::KILL)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod not_linux {
    use std::fs::File;
    use std::io::{self, ErrorKind::Unsupported};

    pub fn resize_pipe(_: &File, _: usize) -> io::Result<usize> {
        Err(Unsupported.into())
    }

    pub fn unread_bytes(_: &File) -> io::Result<u64> {
        Err(Unsupported.into())
    }

    pub fn socket_pair(_: usize) -> io::Result<(i32, i32)> {
        Err(Unsupported.into())
    }

    pub fn inode(_: &File) -> io::Result<u64> {
        Err(Unsupported.into())
    }

    pub fn close_on_exec(_: &File) -> io::Result<()> {
        Err(Unsupported.into())
    }
}

#[cfg(not(unix))]
mod not_unix {
    use std::fs::File;
    use std::io::{self, ErrorKind::Unsupported};

    pub fn is_blocking_pipe_or_socket(_: &File) -> io::Result<bool> {
        Err(Unsupported.into())
    }

    pub fn set_blocking(_: &File, _: bool) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn wait_for_hang_up(_: &File) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn kill_this_process() -> io::Result<()> {
        Err(Unsupported.into())
    }
}
