//! The frame of the `packed` extension: runs of plain text or reasoning, of any number of streams.
//!
//! A run is `[streamId, seq, type, text, …]`, and its texts are the chunks from `seq` on. A frame
//! of its own would cost each token over 130 bytes.

use std::borrow::Cow;

use crate::json::{Malformed, Reader, Scratch, write_int, write_string};
use crate::stream::chunk::{Chunk, Extras, Kind, MAX_INT};
use crate::{Router, Time};

pub const METHOD: &str = "seqlane/packed";
/// How every such frame of ours begins, and what follows its runs.
pub(crate) const HEAD: &str = r#"{"jsonrpc":"2.0","method":"seqlane/packed","params":"#;
const TAIL: &[u8] = b"]]}\n";
/// What flow control charges for a chunk besides its JSON string, in place of a frame of its own.
const CHUNK_COST: usize = 128;

/// A stream id as a JSON string. It is held inline: with many streams, a pointer is a cache miss.
#[derive(Debug)]
pub struct ShortId {
    json: [u8; Self::MAX_BYTES],
    len: u8,
}

impl ShortId {
    const MAX_BYTES: usize = 78;

    /// `None` for an id that is too long. `stream_id` is WTF-8.
    pub fn new(stream_id: &[u8]) -> Option<Self> {
        let (mut written, mut json) = (Vec::new(), [0; Self::MAX_BYTES]);
        write_string(&mut written, stream_id);
        json.get_mut(..written.len())?.copy_from_slice(&written);
        Some(Self { json, len: written.len() as u8 })
    }
}

/// Where in a frame the next chunk goes.
pub enum Slot<'a> {
    /// It continues the run that `out` ends with.
    Text,
    /// It begins a run: in the frame that `out` ends with, or else in a new one.
    Run { is_new_frame: bool, stream_id: &'a ShortId, seq: u64, kind: Kind },
}

/// Appends a chunk whose `text` is WTF-8, and leaves the frame whole. Returns the chunk's cost.
#[inline]
pub fn write(out: &mut Vec<u8>, slot: Slot<'_>, text: &[u8]) -> usize {
    if let Slot::Run { is_new_frame: true, .. } = slot {
        out.extend_from_slice(HEAD.as_bytes());
        out.extend_from_slice(b"[[");
    } else {
        out.truncate(out.len() - TAIL.len());
    }
    if let Slot::Run { is_new_frame, stream_id, seq, kind } = slot {
        out.extend_from_slice(if is_new_frame { b"" } else { b"],[" });
        out.extend_from_slice(&stream_id.json[..stream_id.len.into()]);
        out.push(b',');
        write_int(out, seq);
        out.extend_from_slice(if kind == Kind::Text { br#","text""# } else { br#","reasoning""# });
    }
    out.push(b',');
    let start = out.len();
    write_string(out, text);
    let cost = out.len() - start + CHUNK_COST;
    out.extend_from_slice(TAIL);
    cost
}

/// Routes the runs that `params` begins with. A fault ends the stream of its run, and the chunks
/// behind it are missing from theirs.
pub(super) fn route(params: &str, scratch: &mut Scratch, router: &mut Router, now: Time) {
    let mut stream_id = None;
    if route_runs(&mut Reader::new(params), &mut stream_id, scratch, router, now).is_err() {
        match stream_id {
            Some(id) => router.route_bad_frame(id.as_bytes(), "a packed run is invalid", now),
            None => router.count_noise(),
        }
    }
}

#[inline(always)]
fn route_runs<'a>(
    json: &mut Reader<'a>,
    stream_id: &mut Option<Cow<'a, str>>,
    scratch: &mut Scratch,
    router: &mut Router,
    now: Time,
) -> Result<(), Malformed> {
    let comma = |json: &mut Reader<'_>| json.next_item()?.then_some(()).ok_or(Malformed);
    json.begin_array()?;
    while json.next_item()? {
        json.begin_array().and_then(|()| comma(json))?;
        let id = stream_id.insert(json.text(scratch)?).as_bytes();
        let seq = comma(json).and_then(|()| json.unsigned())?;
        let mut seq = seq.filter(|seq| (1..=MAX_INT).contains(seq)).ok_or(Malformed)?;
        let kind = comma(json).and_then(|()| json.name(&["text", "reasoning"]))?;
        let kind = Kind::named(&kind).filter(|kind| kind.has_running_text()).ok_or(Malformed)?;
        while json.next_item()? {
            let start = json.peek().map(|_| json.offset())?;
            let chunk = match json.plain_text() {
                Some(text) => Chunk::plain(kind, text),
                None => unescaped(kind, json, scratch)?,
            };
            router.route_chunk(id, seq, chunk, json.offset() - start + CHUNK_COST, now);
            seq += 1;
        }
        *stream_id = None;
    }
    Ok(())
}

#[inline(always)]
fn unescaped<'s>(
    kind: Kind,
    json: &mut Reader<'_>,
    scratch: &'s mut Scratch,
) -> Result<Chunk<'s>, Malformed> {
    json.copy_string(scratch)?;
    Ok(match scratch.utf8() {
        Some(text) => Chunk::plain(kind, text),
        None => Chunk::from_wtf8(kind, scratch.wtf8(), Extras::default()),
    })
}
