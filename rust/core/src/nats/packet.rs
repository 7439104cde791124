//! The format of a packet: a header, which docs/nats.md specifies, and then data.

pub const HEADER_BYTES: usize = 33;

/// A link's id, which the host chooses at random.
pub type LinkId = [u8; 12];

/// The bits of [`PacketHeader::flags`]. A peer ignores those that it does not know.
///
/// Bit 2 is reserved, because workers of release 0.3 set it while they shut down.
pub mod flag {
    /// Asks for a packet in answer.
    pub const PING: u8 = 1;
    /// The sender's data ends with this packet's, and it takes no more.
    pub const CLOSE: u8 = 4;
    /// The sender will send again whatever is missing. Every packet has this flag, except a host's
    /// request for a link and the last packet of a link that has ended.
    pub const RESENDS: u8 = 8;
    /// Flips with the last packet of each resend.
    pub const ROUND: u8 = 16;
    /// Asks for the bytes from `received` up to `offset` again.
    pub const MISSING: u8 = 32;
    /// In a `MISSING` request, the value of `ROUND` that the sender saw last.
    pub const ROUND_SEEN: u8 = 64;
}

/// The start of every packet. It holds its sender's whole state, so any later header makes up for
/// a lost one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacketHeader {
    pub link_id: LinkId,
    pub flags: u8,
    /// How many bytes come before this packet's data.
    pub offset: u64,
    /// How many bytes its sender has received with no gap.
    pub received: u64,
    /// How many more it has room for.
    pub window: u32,
}

impl PacketHeader {
    /// Splits a message into its header and its data. Returns `None` if it is too short.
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

    /// Whether any of `flags` is set.
    pub fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

/// One message to publish.
#[derive(Debug)]
pub struct Packet<'a> {
    pub(super) header: [u8; HEADER_BYTES],
    pub(super) data: [&'a [u8]; 2],
}

impl Packet<'_> {
    /// The pieces of the message, for the caller to join.
    pub fn parts(&self) -> [&[u8]; 3] {
        [&self.header, self.data[0], self.data[1]]
    }
}

/// The id of the link that a host asks for with this message, if it does.
pub fn requested_link(message: &[u8]) -> Option<LinkId> {
    match PacketHeader::decode(message)? {
        (PacketHeader { link_id, flags: flag::PING, offset: 0, received: 0, .. }, []) => {
            Some(link_id)
        }
        _ => None,
    }
}
