//! The stages of a connection's life.

/// How far a connection is in its life. It only moves down this list, and may skip any step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConnectionStage {
    /// The handshake is under way.
    Starting,
    Ready,
    /// The host lets its streams finish, and opens no more.
    Draining,
    /// The peer has said that it finishes its streams, and begins no more.
    Leaving,
    /// The host has asked the peer to stop, or is ending the transport itself.
    Closing,
    /// The host has given up on the peer, and waits for the transport to report the loss.
    Failed,
    /// The transport has been lost or closed.
    Gone,
}

impl ConnectionStage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Ready => "ready",
            Self::Draining => "draining",
            Self::Leaving => "leaving",
            Self::Closing => "closing",
            Self::Failed => "failed",
            Self::Gone => "gone",
        }
    }

    /// Whether streams can run in this stage.
    pub fn is_up(self) -> bool {
        (Self::Ready..=Self::Leaving).contains(&self)
    }
}
