//! The framer, and the decoders against each other.

use std::iter;

use fearless_simd::Level;
use seqlane_core::json::{self, Scratch};
use seqlane_core::wire::general::{self, Frame};
use seqlane_core::wire::{Buffers, FrameReader, Framer, Line, fast_path};
use seqlane_core::{Chunk, Interruption, Kind, Limits, Outcome, Router, RouterStats, Time};
use serde_json::Value;
use serde_json::value::RawValue;

/// Returns whether the tuned decoder took the frame.
pub fn tuned_agrees_or_declines(frame: &[u8]) -> bool {
    let mut scratch = Scratch::default();
    let [best, baseline] = [Level::new(), Level::baseline()].map(|level| {
        let Some(text) = fast_path::decode_one(level, frame, &mut scratch) else { return false };
        let expected = Frame::Chunk { id: json::lossy(text.id), seq: text.seq, chunk: text.chunk };
        assert_eq!((expected, None), general::decode(&json::lossy(frame), &mut Buffers::default()));
        true
    });
    assert_eq!(best, baseline);
    best
}

/// A line means the same once serde_json has sorted its keys, dropped repeated ones, and changed
/// its spacing and escapes. Only what is JSON is ever delivered.
pub fn spelling_does_not_matter(line: &[u8]) {
    let line = json::lossy(line);
    let decoded = meaning(&line);
    if let Ok(value) = line.parse::<Value>() {
        assert_eq!(decoded, meaning(&value.to_string()));
        assert_eq!(decoded, meaning(&format!("{value:#}")));
    } else if serde_json::from_str::<&RawValue>(&line).is_err() {
        assert!(decoded == "Noise" || decoded.starts_with("Bad"), "{decoded}");
    }
}

/// What a line decodes as, with JSON text in a normal form.
fn meaning(line: &str) -> String {
    let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).ok();
    match general::decode(line, &mut Buffers::default()).0 {
        Frame::Chunk { id, seq, chunk: Chunk { kind: Kind::Unknown, extras, .. } } => {
            format!("Unknown {id} {seq} {:?}", parse(extras.unwrap().raw.as_bytes()))
        }
        Frame::Rpc(message) => {
            // serde_json rewrites `-0` and huge integers as floats, which are no ids.
            let id = message.id.map(|id| parse(id).filter(|id| !id.is_f64()).unwrap_or_default());
            let values =
                [message.params, message.result, message.error].map(|json| json.map(parse));
            format!("Rpc {id:?} {:?} {values:?}", message.method)
        }
        frame => format!("{frame:?}"),
    }
}

/// However `data` is split, the framer gives the lines that cutting it at each LF does.
pub fn framer_finds_every_line(data: &[u8], piece_bytes: usize, max_line_bytes: usize) {
    let (mut expected, mut unfinished) = (Vec::new(), &b""[..]);
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        let content = line.strip_suffix(b"\n").unwrap_or(line);
        let trimmed = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).trim_ascii();
        if content.len() >= max_line_bytes {
            expected.push(Err(line[..max_line_bytes].to_vec()));
        } else if content == line {
            unfinished = trimmed;
        } else if !trimmed.is_empty() {
            expected.push(Ok(trimmed.to_vec()));
        }
    }
    let (mut framer, mut found) = (Framer::default(), Vec::new());
    for piece in data.chunks(piece_bytes) {
        framer.feed(piece, max_line_bytes, |line| match line {
            Line::Whole(line) => found.push(Ok(line.to_vec())),
            Line::TooLong(start) => found.push(Err(start.to_vec())),
        });
    }
    assert_eq!((found, framer.unfinished()), (expected, unfinished));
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
        super::open_accepted(&mut router, key, id);
    }
    for piece in pieces {
        frames.feed(piece, &mut router, now, |_, other| others.push(format!("{other:?}")));
    }
    frames.finish(&mut router, now, |_, other| others.push(format!("{other:?}")));
    router.disconnect(Interruption::Disconnected("".into()), now);
    let stats = router.stats().clone();
    let read = streams.map(|(key, _)| {
        let chunks = iter::from_fn(|| router.pop(key, |chunk| format!("{chunk:?}")));
        (chunks.collect(), router.stream(key).unwrap().outcome().cloned())
    });
    (read.into(), stats, others)
}
