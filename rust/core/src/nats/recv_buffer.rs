//! Puts the peer's bytes back in order.

use std::borrow::Cow;
use std::collections::BTreeMap;

/// The most separate runs of early bytes that are held. This bounds what tiny scattered packets can
/// cost. A packet that finds no place is asked for again later.
const MAX_RUNS: usize = 256;

/// Holds the bytes that arrived behind a gap, until the gap is filled.
#[derive(Debug, Default)]
pub(super) struct RecvBuffer {
    /// How many bytes have been handed on.
    pub received: u64,
    /// How many the peer is known to have sent.
    announced: u64,
    /// Runs of bytes behind a gap, by offset. They start above `received`, and do not overlap.
    early: BTreeMap<u64, Vec<u8>>,
}

impl RecvBuffer {
    /// Where the first gap ends, if there is one. It starts at `received`.
    pub fn gap_end(&self) -> Option<u64> {
        let end = self.early.keys().next().map_or(self.announced, |&start| start);
        (end > self.received).then_some(end)
    }

    /// Takes a packet's data, and returns the bytes that are now next in order.
    pub fn take<'a>(&mut self, offset: u64, data: &'a [u8]) -> Cow<'a, [u8]> {
        self.announced = self.announced.max(offset + data.len() as u64);
        if offset > self.received {
            self.hold(offset, data);
            return Cow::Borrowed(&[]);
        }
        let mut next = Cow::Borrowed(part_from(self.received, offset, data));
        self.received += next.len() as u64;
        while let Some(run) = self.early.first_entry().filter(|run| *run.key() <= self.received) {
            let (start, run) = run.remove_entry();
            let rest = part_from(self.received, start, &run);
            next.to_mut().extend_from_slice(rest);
            self.received += rest.len() as u64;
        }
        next
    }

    pub fn drop_early(&mut self) {
        self.early.clear();
        self.announced = self.received;
    }

    /// Keeps early data, without the part that overlaps a run which is already held.
    fn hold(&mut self, offset: u64, mut data: &[u8]) {
        if let Some((&next_run, _)) = self.early.range(offset + 1..).next() {
            data = &data[..data.len().min((next_run - offset) as usize)];
        }
        let has_room = self.early.len() < MAX_RUNS;
        match self.early.range_mut(..=offset).next_back() {
            Some((&start, run)) if start + run.len() as u64 >= offset => {
                run.extend_from_slice(part_from(start + run.len() as u64, offset, data));
            }
            _ if has_room && !data.is_empty() => drop(self.early.insert(offset, data.to_vec())),
            _ => {}
        }
    }
}

/// The part of `data` from stream offset `from` on. `data` itself starts at `offset`.
fn part_from(from: u64, offset: u64, data: &[u8]) -> &[u8] {
    &data[(from - offset).min(data.len() as u64) as usize..]
}
