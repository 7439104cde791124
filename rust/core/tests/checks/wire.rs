use std::iter;

use fearless_simd::Level;
use seqlane_core::json::{self, Scratch};
use seqlane_core::wire::general::{self, Frame};
use seqlane_core::wire::{Buffers, FrameReader, tuned};
use seqlane_core::{Interruption, Limits, Outcome, Router, RouterStats, Time};

/// Returns whether the tuned decoder took the frame.
pub fn tuned_agrees_or_declines(frame: &[u8]) -> bool {
    let mut scratch = Scratch::default();
    let [best, baseline] = [Level::new(), Level::baseline()].map(|level| {
        let Some(text) = tuned::decode_one(level, frame, &mut scratch) else { return false };
        let expected = Frame::Chunk { id: json::lossy(text.id), seq: text.seq, chunk: text.chunk };
        assert_eq!((expected, None), general::decode(&json::lossy(frame), &mut Buffers::default()));
        true
    });
    assert_eq!(best, baseline);
    best
}

/// Any split of `data` gives the same chunks, outcomes, counters and other lines.
pub fn splits_agree(data: &[u8], piece_bytes: usize, max_frame_bytes: usize) {
    let whole = feed(iter::once(data), max_frame_bytes);
    assert_eq!(whole, feed(data.chunks(piece_bytes), max_frame_bytes));
    assert_eq!(whole, feed(data.split_inclusive(|byte| *byte == b'\n'), max_frame_bytes));
}

type Seen = (Vec<(Vec<String>, Option<Outcome>)>, RouterStats, Vec<String>);

fn feed<'a>(pieces: impl Iterator<Item = &'a [u8]>, max_frame_bytes: usize) -> Seen {
    let mut router = Router::new(Limits { window: 8, max_frame_bytes, ..super::roomy_limits() });
    let (mut frames, mut others, now) = (FrameReader::default(), Vec::new(), Time::ZERO);
    let streams = [(0, "a"), (1, "b")];
    for (key, id) in streams {
        router.open(key, id, now).unwrap();
    }
    for piece in pieces {
        frames.feed(piece, &mut router, now, |other| others.push(format!("{other:?}")));
    }
    frames.finish(&mut router, now, |other| others.push(format!("{other:?}")));
    router.disconnect(Interruption::Disconnected("".into()), now);
    let stats = router.stats().clone();
    let read = streams.map(|(key, _)| {
        let chunks = iter::from_fn(|| router.pop(key, false, |chunk| format!("{chunk:?}")));
        (chunks.collect(), router.stream(key).unwrap().outcome().cloned())
    });
    (read.into(), stats, others)
}
