//! Binary runs against plain JSON frames, against damage, and from a sidecar's outbox to its host.

use seqlane_core::serve::{Outbox, OutgoingChunk, Sender, Wait};
use seqlane_core::wire::encode::{self, ChunkHead};
use seqlane_core::wire::runs::RunWriter;
use seqlane_core::wire::{Extensions, FrameReader, binary};
use seqlane_core::{End, Key, Kind, Limits, Outcome, Router, RouterEvent, StreamStats, Time};

const IDS: [&str; 3] = ["a", "b\"", "c"];
const TEXTS: [&str; 7] = ["", "a", " token", "\"\\\n", "é🙂\0", "ÿ\n{}\n", "漢字"];

fn reader() -> FrameReader {
    let mut reader = FrameReader::default();
    reader.accept_runs();
    reader
}

/// One thing that a sender does.
enum Sent {
    Chunk {
        key: Key,
        seq: u64,
        kind: Kind,
        text: String,
    },
    /// A chunk that ends in the first half of a surrogate pair, which only JSON can carry.
    Half {
        key: Key,
        seq: u64,
    },
    End {
        key: Key,
        last_seq: u64,
    },
}

/// Reads `script` as a sender of three streams. With `is_faulty`, it also repeats, skips and ends
/// them early.
fn plan(script: &[u8], is_faulty: bool) -> Vec<Sent> {
    let (mut sent, mut last_seqs, mut key) = (Vec::new(), [0_u64; 3], 0);
    for &[operation, argument] in script.as_chunks().0 {
        let argument = usize::from(argument);
        key = if operation % 4 == 0 { argument as Key % 3 } else { key };
        let last_seq = &mut last_seqs[key as usize];
        match operation {
            250.. if is_faulty => {
                sent.push(Sent::End { key, last_seq: *last_seq + argument as u64 % 4 })
            }
            244.. if is_faulty => *last_seq = (*last_seq + argument as u64 % 9).saturating_sub(5),
            240.. if is_faulty => {
                *last_seq += 1;
                sent.push(Sent::Half { key, seq: *last_seq });
            }
            _ => {
                *last_seq += 1;
                let kind = if operation % 16 == 1 { Kind::Reasoning } else { Kind::Text };
                let text =
                    TEXTS[argument % 7].repeat(if argument > 245 { 8 * argument } else { 1 });
                sent.push(Sent::Chunk { key, seq: *last_seq, kind, text });
            }
        }
    }
    sent.extend((0..).zip(last_seqs).map(|(key, last_seq)| Sent::End { key, last_seq }));
    sent
}

/// The bytes for `sent`, with its chunks in runs or as JSON.
fn encoded(sent: &[Sent], in_runs: bool) -> Vec<u8> {
    let (mut out, mut runs) = (Vec::new(), RunWriter::default());
    let id = |key: &Key| IDS[*key as usize].as_bytes();
    for each in sent {
        if let (Sent::Chunk { key, seq, kind, text }, true) = (each, in_runs) {
            runs.push(&mut out, (*key, *seq, *kind), text.as_bytes(), usize::MAX);
            continue;
        }
        runs.seal(&mut out);
        match each {
            Sent::Chunk { key, seq, kind, text } => {
                encode::chunk(
                    &mut out,
                    &ChunkHead::new(id(key)),
                    *seq,
                    *kind,
                    text.as_bytes(),
                    None,
                );
            }
            Sent::Half { key, seq } => {
                encode::chunk(
                    &mut out,
                    &ChunkHead::new(id(key)),
                    *seq,
                    Kind::Text,
                    b"\xED\xA0\xBD",
                    None,
                );
            }
            Sent::End { key, last_seq } => {
                encode::end(&mut out, id(key), &End { last_seq: *last_seq, failure: None }, true);
            }
        }
    }
    out
}

/// All that a stream's reader gets.
#[derive(Debug, PartialEq)]
struct Received {
    chunks: Vec<(Kind, String)>,
    outcome: Option<Outcome>,
    stats: StreamStats,
}

fn received(data: &[u8], piece: usize, limits: &Limits) -> [Received; 3] {
    let (mut router, mut frames) = (Router::new(limits.clone()), reader());
    (0..).zip(IDS).for_each(|(key, id)| super::open_accepted(&mut router, key, id));
    for piece in data.chunks(piece) {
        frames.feed(piece, &mut router, Time::ZERO, |_, _| ());
    }
    [0, 1, 2].map(|key| {
        let chunks =
            std::iter::from_fn(|| router.pop(key, |c| (c.kind, c.text.into_owned()))).collect();
        let stream = router.stream(key).unwrap();
        Received { chunks, outcome: stream.outcome().cloned(), stats: stream.stats().clone() }
    })
}

/// The same chunks give the same streams in runs as in JSON, whatever the order, the limits and the
/// size of a read.
pub fn runs_are_as_plain_frames(script: &[u8]) {
    let Some((&[piece, tightness], script)) = script.split_first_chunk() else { return };
    let (roomy, tight) = (super::roomy_limits(), usize::from(tightness / 5) + 2);
    let limits = match tightness % 5 {
        0 => Limits { window: 3, ..roomy },
        1 => Limits { max_queued_chunks: Some(tight), ..roomy },
        2 => Limits { max_stream_bytes: 8 * tight, ..roomy },
        3 => Limits { max_total_bytes: 16 * tight, ..roomy },
        _ => roomy,
    };
    let sent = plan(script, piece % 2 == 0);
    let (plain, runs) = (encoded(&sent, false), encoded(&sent, true));
    let expected = received(&plain, usize::MAX, &limits);
    for piece in [1 + usize::from(piece), usize::MAX] {
        assert_eq!(received(&runs, piece, &limits), expected);
    }
}

/// With a byte of a binary frame changed, lost or added, each stream has a prefix of its chunks,
/// and is complete only if it has them all.
pub fn damage_gives_no_wrong_text(script: &[u8]) {
    let Some((&[how, byte, high, low], script)) = script.split_first_chunk() else { return };
    let (sent, limits) = (plan(script, false), super::roomy_limits());
    let mut data = encoded(&sent, true);
    let expected = received(&data, usize::MAX, &limits);
    let binary_bytes = data.len() - encoded(&sent[sent.len() - 3..], false).len();
    let Some(at) = usize::from(u16::from_be_bytes([high, low])).checked_rem(binary_bytes) else {
        return;
    };
    match how % 3 {
        0 => data[at] ^= byte.max(1),
        1 => _ = data.remove(at),
        _ => data.insert(at, byte),
    }
    for (got, whole) in received(&data, 1 + usize::from(how), &limits).iter().zip(&expected) {
        assert!(whole.chunks.starts_with(&got.chunks));
        assert!(got.outcome != Some(Outcome::Complete) || got.chunks == whole.chunks);
    }
}

/// Any bytes at all, and any index behind a right checksum, cause no panic. No stream gets text
/// that is not in the frame.
pub fn any_frame_is_survived(data: &[u8]) {
    let limits = super::roomy_limits();
    received(data, 7, &limits);
    let Some((&text_bytes, body)) = data.split_first() else { return };
    let (text, index) = body.split_at(body.len().min(text_bytes.into()));
    let frame = [&binary::header([text], index)[..], body].concat();
    let text = String::from_utf8_lossy(text);
    for stream in received(&frame, usize::MAX, &limits) {
        assert!(stream.chunks.iter().all(|(_, chunk)| text.contains(chunk)));
        assert_ne!(stream.outcome, Some(Outcome::Complete));
    }
}

/// Plays `script` as three generators, and a pipe that takes part of each write. The host reads
/// exactly what was yielded, and both sides agree on every chunk's cost, or a stream would stall.
pub fn yielded_chunks_arrive(script: &[u8]) {
    let mut outbox = Outbox::new(0);
    outbox.agree(Extensions {
        max_frame_bytes: 64 << 10,
        runs: true,
        credit: true,
        ..Extensions::default()
    });
    let mut router = Router::new(super::roomy_limits());
    let mut senders = [0, 1, 2].map(|key: Key| {
        super::open_accepted(&mut router, key, IDS[key as usize]);
        let credit = router.control_flow(key, Some(300 << (3 * key)));
        (Sender::new(IDS[key as usize].as_bytes(), 1, credit, Some(key)), false)
    });
    let (mut frames, mut yielded) = (reader(), IDS.map(|_| Vec::new()));
    let mut read = yielded.clone();
    let mut deliver = |outbox: &mut Outbox, senders: &mut [(Sender, bool); 3], most: usize| {
        outbox.take(Time::ZERO, |data| {
            let data = &data[..most.min(data.len())];
            frames.feed(data, &mut router, Time::ZERO, |_, line| panic!("{line:?}"));
            data.len()
        });
        for (key, read) in (0..).zip(&mut read) {
            read.extend(std::iter::from_fn(|| router.pop(key, |c| (c.kind, c.text.into_owned()))));
            router.poll(key);
        }
        for event in router.take_events().collect::<Vec<_>>() {
            if let RouterEvent::CreditDue(key) = event
                && let Some(limit) = router.grant(key)
            {
                let (sender, waits) = &mut senders[key as usize];
                *waits = !sender.grant(outbox, limit);
            }
        }
    };
    for &[operation, argument] in script.as_chunks().0 {
        let (stream, argument) = (usize::from(operation % 3), usize::from(argument));
        let (sender, waits) = &mut senders[stream];
        if operation >= 220 || *waits {
            deliver(&mut outbox, &mut senders, argument * argument);
            continue;
        }
        let kind = if operation % 8 == 0 { Kind::Reasoning } else { Kind::Text };
        let text = TEXTS[argument % 7].repeat(if argument > 240 { 8 * argument } else { 1 });
        let next = sender.send(
            &mut outbox,
            OutgoingChunk { kind, text: text.as_bytes(), is_utf8: true, extras: None },
            Time::ZERO,
        );
        *waits = next.unwrap().wait == Some(Wait::Credit);
        yielded[stream].push((kind, text));
    }
    (0..3).for_each(|_| deliver(&mut outbox, &mut senders, usize::MAX));
    for (sender, waits) in &mut senders {
        assert!(!*waits, "a stream whose reader reads was never granted more");
        sender.end(&mut outbox, None, Time::ZERO);
    }
    deliver(&mut outbox, &mut senders, usize::MAX);
    assert_eq!(read, yielded);
    assert!((0..3).all(|key| router.stream(key).unwrap().outcome() == Some(&Outcome::Complete)));
}
