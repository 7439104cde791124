//! A packet's header, as docs/nats.md lays it out. The rest of the message is data.

pub const HEADER_BYTES: usize = 33;

/// Chosen at random by the host.
pub type LinkId = [u8; 12];

/// The bits of [`Header::flags`]. A peer passes over those that it does not know.
pub mod flag {
    /// Asks for a packet in answer.
    pub const PING: u8 = 1;
    /// The worker takes no more opens.
    pub const LEAVING: u8 = 2;
    /// The sender's data ends with this packet's, and it takes no more.
    pub const CLOSE: u8 = 4;
    /// The sender will send again whatever is missing.
    pub const RESENDS: u8 = 8;
    /// Flips with the last packet of each resend.
    pub const ROUND: u8 = 16;
    /// Asks for the bytes from `received` up to `offset` again.
    pub const MISSING: u8 = 32;
    /// With `MISSING`: the `ROUND` that its sender saw last.
    pub const ROUND_SEEN: u8 = 64;
}

/// Each one tells its sender's whole state, so any later packet makes up for a lost one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub link_id: LinkId,
    pub flags: u8,
    /// How many bytes come before this packet's data.
    pub offset: u64,
    /// How many bytes its sender has received with no gap.
    pub received: u64,
    /// How many more it has room for.
    pub window: u32,
}

impl Header {
    /// The header and the data of a message that is long enough.
    pub fn decode(message: &[u8]) -> Option<(Self, &[u8])> {
        let (&link_id, rest) = message.split_first_chunk()?;
        let (&flags, rest) = rest.split_first()?;
        let (&offset, rest) = rest.split_first_chunk()?;
        let (&received, rest) = rest.split_first_chunk()?;
        let (&window, data) = rest.split_first_chunk()?;
        let (offset, received) = (u64::from_be_bytes(offset), u64::from_be_bytes(received));
        Some((Self { link_id, flags, offset, received, window: u32::from_be_bytes(window) }, data))
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..12].copy_from_slice(&self.link_id);
        bytes[12] = self.flags;
        bytes[13..21].copy_from_slice(&self.offset.to_be_bytes());
        bytes[21..29].copy_from_slice(&self.received.to_be_bytes());
        bytes[29..].copy_from_slice(&self.window.to_be_bytes());
        bytes
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }
}

/// One message to publish.
#[derive(Debug)]
pub struct Packet<'a> {
    pub(super) header: [u8; HEADER_BYTES],
    pub(super) data: [&'a [u8]; 2],
}

impl Packet<'_> {
    /// The message is these, joined.
    pub fn parts(&self) -> [&[u8]; 3] {
        [&self.header, self.data[0], self.data[1]]
    }
}

/// The id of the link that a host asks for with this message, if it does.
pub fn requested_link(message: &[u8]) -> Option<LinkId> {
    match Header::decode(message)? {
        (Header { link_id, flags: flag::PING, offset: 0, received: 0, .. }, []) => Some(link_id),
        _ => None,
    }
}
