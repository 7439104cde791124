//! Sends text as chunks that are out of order, and some of them twice, as a poor network would
//! deliver them. `seqlane demo` uses it to show a host putting them right.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::{Next, Outbox, OutgoingChunk, Sender, TooLarge};
use crate::json::wtf8::starts_char;
use crate::{Kind, Time};

/// The most chunks that are shuffled together. It is well within a host's default window.
const GROUP_CHUNKS: usize = 64;
/// Large chunks make smaller groups, as the host has to hold a whole group.
const GROUP_BYTES: usize = 4 << 20;
/// One chunk in so many is repeated.
const REPEAT_ODDS: u64 = 50;

/// A text that is sent as one group of shuffled chunks.
#[derive(Clone, Copy, Debug)]
pub struct ShuffledText<'a> {
    /// The text as UTF-8.
    text: &'a [u8],
    chunk_bytes: usize,
}

impl<'a> ShuffledText<'a> {
    /// The first group of the UTF-8 `text`. A chunk has `chunk_bytes`, and the rest of any character
    /// that this would cut.
    pub fn first_of(text: &'a [u8], chunk_bytes: usize) -> Self {
        let whole = Self { text, chunk_bytes: chunk_bytes.max(1) };
        let chunks = (GROUP_BYTES / whole.chunk_bytes).clamp(2, GROUP_CHUNKS);
        Self { text: &text[..whole.pieces().take(chunks).map(<[u8]>::len).sum()], ..whole }
    }

    pub fn bytes(self) -> usize {
        self.text.len()
    }

    fn pieces(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            let end = (self.chunk_bytes..rest.len()).find(|&at| starts_char(rest[at]));
            rest.split_off(..end.unwrap_or(rest.len())).filter(|piece| !piece.is_empty())
        })
    }

    /// Each piece with its place in the group, from 1, in an order that depends only on `seed`.
    fn shuffled(self, seed: u64) -> Vec<(u64, &'a [u8])> {
        let random = FixedState::with_seed(seed);
        let mut ranked = Vec::with_capacity(2 * GROUP_CHUNKS);
        for (place, piece) in (1..).zip(self.pieces()) {
            let rank = random.hash_one(place);
            ranked.push((rank, (place, piece)));
            if rank.is_multiple_of(REPEAT_ODDS) {
                ranked.push((random.hash_one(rank), (place, piece)));
            }
        }
        ranked.sort_unstable_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, numbered)| numbered).collect()
    }
}

impl Sender {
    /// Sends a group shuffled if all of it can go at once, and otherwise in order. To wait in the
    /// middle of a shuffled group would leave the host with a gap, which times out.
    pub(super) fn send_shuffled(
        &mut self,
        outbox: &mut Outbox,
        group: ShuffledText<'_>,
        now: Time,
    ) -> Result<Next, TooLarge> {
        self.in_slice(outbox, now, |sender, outbox| {
            if !outbox.is_paced()
                && sender.write_at_once(outbox, &group.shuffled(sender.last_seq()))
            {
                return Ok(());
            }
            group.pieces().try_for_each(|text| {
                let chunk = OutgoingChunk { kind: Kind::Text, text, is_utf8: false, extras: None };
                sender.push(outbox, chunk, now).map(drop)
            })
        })
    }
}
