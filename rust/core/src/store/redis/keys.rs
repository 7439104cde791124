//! The keys of format 2, and the two of format 1 that are still read.
//!
//! Every key of an owner has the same hash tag, so on a cluster one script can reach a conversation
//! and all of its replies.

use std::ops::Range;

use crate::store::cursor::RunId;
use crate::store::{Digest, OwnedName};

/// A log is stored in strings of this size, so that no command has to move all of a large reply.
pub const SEGMENT_BYTES: usize = 512 << 10;

/// These hash to the middle of each sixteenth of a cluster's slots, in order.
pub const HASH_TAGS: [&str; 16] = [
    "ma", "qp", "dj", "wz", "lg", "pv", "uh", "iy", "ly", "ph", "uv", "yc", "rz", "qn", "dt", "ha",
];

/// A set of hash tags, with a bit for each.
pub type TagSet = u16;

/// The index of a name's hash tag: the first hex digit of its owner's digest.
#[inline]
pub(in crate::store) fn tag_of(name: &OwnedName) -> usize {
    (name.owner >> 60) as usize
}

/// The numbers of the segments that hold a range of a log.
pub(super) fn segments(bytes: Range<usize>) -> Range<usize> {
    bytes.start / SEGMENT_BYTES..bytes.end.div_ceil(SEGMENT_BYTES)
}

/// One of the keys that belong to a name.
#[derive(Clone, Copy, Debug)]
pub(super) enum KeyKind<'a> {
    /// A reply's run, lease, size and outcome.
    Head,
    /// The runs of a reply that must never be written again.
    Gone,
    Segment(&'a RunId, usize),
    /// The reply that last claimed a conversation.
    Conversation,
    /// When Redis began to hold this tag's keys. The name plays no part.
    Epoch,
    Format1Head,
    Format1Log,
}

impl KeyKind<'_> {
    /// Adds the key to a command, as a bulk string.
    pub fn write(self, prefix: &[u8], tag: usize, digest: &Digest, out: &mut Vec<u8>) {
        let (tag, mut digits) = (HASH_TAGS[tag].as_bytes(), itoa::Buffer::new());
        let parts: &[&[u8]] = match self {
            Self::Head => &[prefix, b":{", tag, b"}:", digest],
            Self::Gone => &[prefix, b":{", tag, b"}:", digest, b":gone"],
            Self::Segment(run, number) => {
                let number = digits.format(number).as_bytes();
                &[prefix, b":{", tag, b"}:", digest, b":", run, b":", number]
            }
            Self::Conversation => &[prefix, b":{", tag, b"}:", digest, b":conversation"],
            Self::Epoch => &[prefix, b":{", tag, b"}:epoch"],
            Self::Format1Head => &[prefix, b":", digest],
            Self::Format1Log => &[prefix, b":", digest, b":log"],
        };
        put_header(b'$', parts.iter().map(|part| part.len()).sum(), out);
        parts.iter().for_each(|part| out.extend_from_slice(part));
        out.extend_from_slice(b"\r\n");
    }
}

/// Starts one of RESP's arrays or bulk strings.
pub(super) fn put_header(kind: u8, len: usize, out: &mut Vec<u8>) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(len).as_bytes());
    out.extend_from_slice(b"\r\n");
}
