//! Takes chunks from a stream without waiting, and builds Python's objects of them.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, mem};

use pyo3::prelude::*;
use pyo3::types::PyList;
use seqlane_core::http::{ContentReader, Dialect, sse};
use seqlane_core::{Accounting, Chunk, Cursor, Outcome, ReadCounts, Router, Stream};

use super::handle::NativeStream;
use crate::SlimResult;
use crate::asyncio::time::now;
use crate::http::Slices;
use crate::raw::exact_str;
use crate::values::{self, Popped};

/// A batch or a piece of text closes at either bound, so that one read never holds up the loop.
const PIECE_BYTES: usize = 16 << 10;
const PIECE_CHUNKS: usize = 512;
/// The bound for server-sent events. It is larger, as each piece costs a write to a socket and its
/// chunks need no objects.
pub const EVENT_PIECE_BYTES: usize = 64 << 10;

/// The result of one attempt to read.
pub struct Taken {
    /// `None` if there was nothing to give.
    pub item: Option<Py<PyAny>>,
    /// Whether the router has events, such as a grant that is due.
    pub has_events: bool,
}

#[inline(always)]
pub fn chunk(py: Python<'_>, stream: &NativeStream) -> SlimResult<Taken> {
    // It is built in place, as returning it through the router would copy it several times.
    let mut popped = None;
    let (was_last, has_events) = {
        let router = &mut stream.table().lock().router;
        let was_last = router.pop_noting_last(
            stream.key,
            #[inline(always)]
            |chunk| popped = Some(Popped::new(py, chunk)),
        );
        (was_last.is_some_and(|((), was_last)| was_last), router.has_events())
    };
    stream.was_emptied.store(was_last, Relaxed);
    let item =
        popped.map(|popped| or_report_lost(stream, ReadCounts::ONE, || popped.into_chunk(py)));
    Ok(Taken { item: item.transpose()?, has_events })
}

#[inline(never)]
pub fn batch(py: Python<'_>, stream: &NativeStream) -> SlimResult<Taken> {
    let (mut popped, mut bytes) = (Vec::new(), 0);
    let (counts, has_events) = counted(stream, |router| {
        while popped.len() < PIECE_CHUNKS
            && bytes < PIECE_BYTES
            && let Some((size, chunk)) =
                router.pop(stream.key, |chunk| (chunk.payload_bytes(), Popped::new(py, chunk)))
        {
            bytes += size;
            popped.push(chunk);
        }
    });
    let build = || {
        // PyO3's own constructors of a list panic when memory runs out.
        let list = py.get_type::<PyList>().call0()?.cast_into::<PyList>().map_err(PyErr::from)?;
        for popped in popped {
            list.append(popped.into_chunk(py)?.into_bound(py))?;
        }
        SlimResult::Ok(list.into_any().unbind())
    };
    let item = (counts.taken > 0).then(|| or_report_lost(stream, counts, build));
    Ok(Taken { item: item.transpose()?, has_events })
}

#[inline(never)]
pub fn text(py: Python<'_>, stream: &NativeStream) -> SlimResult<Taken> {
    let (mut merged, mut whole_piece) = (String::new(), None);
    let (counts, has_events) = counted(stream, |router| {
        if let Some(dialect) = router.stream(stream.key).and_then(Stream::dialect) {
            let mut reader = stream.text_reader.lock().unwrap_or_else(PoisonError::into_inner);
            let reader = reader.get_or_insert_with(|| ContentReader::of_text(dialect).into());
            return reader.pop_text(router, stream.key, &mut merged, PIECE_BYTES);
        }
        router.pop_text(stream.key, |text| {
            if merged.is_empty() && text.len() >= PIECE_BYTES {
                whole_piece = Some(exact_str(py, text));
                return true;
            }
            merged.push_str(text);
            merged.len() >= PIECE_BYTES
        });
    });
    let item = whole_piece.or_else(|| (!merged.is_empty()).then(|| exact_str(py, &merged)));
    let item =
        item.map(|text| or_report_lost(stream, counts, || text.ok_or_else(|| PyErr::fetch(py))));
    Ok(Taken { item: item.transpose()?.map(|text| text.into_any().unbind()), has_events })
}

/// Takes chunks as server-sent events: `bytes`, or `Slices` if they are too much for one write.
#[inline(never)]
pub fn events(py: Python<'_>, stream: &NativeStream) -> SlimResult<Taken> {
    let mut out = Vec::new();
    let (counts, has_events) = counted(stream, |router| {
        let Some(core) = router.stream(stream.key) else { return };
        let mut id = core.cursor(false).map(|cursor| Cursor { is_past_failure: false, ..cursor });
        let dialect = core.dialect();
        out.reserve(core.backlog_bytes().min(EVENT_PIECE_BYTES) * 5 / 4 + 16);
        while out.len() < EVENT_PIECE_BYTES {
            id.iter_mut().for_each(|id| id.chunks += 1);
            if router.pop(stream.key, |chunk| sse::write_chunk(&mut out, chunk, id)).is_none() {
                break;
            }
        }
        if let Some(note) = dialect.and_then(Dialect::note_sent) {
            note(&mut stream.sent.lock().unwrap_or_else(PoisonError::into_inner), &out);
        }
    });
    let item = (counts.taken > 0).then(|| or_report_lost(stream, counts, || Slices::of(py, out)));
    Ok(Taken { item: item.transpose()?, has_events })
}

/// Passes the chunks that are ready to `take`, until it gives a result. The caller must be the
/// stream's reader, between two of its reads.
pub fn until<T>(stream: &NativeStream, mut take: impl FnMut(Chunk<'_>) -> Option<T>) -> Option<T> {
    let mut result = None;
    let (_, has_events) = counted(stream, |router| {
        result = iter::from_fn(|| router.pop(stream.key, &mut take)).flatten().next();
    });
    stream.left_events.fetch_or(has_events, Relaxed);
    result
}

/// Moves chunks to the reply that `collect()` is building. It never gives an item.
pub fn collect(stream: &NativeStream) -> Taken {
    Taken { item: None, has_events: counted(stream, |router| router.collect(stream.key)).1 }
}

/// Stops collecting, and says whether any chunk has been collected.
#[inline(never)]
pub fn pause_collecting(stream: &NativeStream) -> bool {
    stream.table().lock().router.pause_collecting(stream.key)
}

/// The `Reply` that has been collected.
pub fn reply(py: Python<'_>, stream: &NativeStream) -> PyResult<Py<PyAny>> {
    let mut reply = stream.table().lock().router.take_collected(stream.key);
    let (accounting, dialect, is_complete) = stream.inspect(|core| {
        (core.accounting().cloned(), core.dialect(), core.outcome() == Some(&Outcome::Complete))
    })?;
    if let Some(dialect) = dialect {
        let finish_reason = accounting.as_ref().map_or("", Accounting::finish_reason);
        reply.read_events(dialect, is_complete, finish_reason);
    }
    or_report_lost(stream, ReadCounts::ALL, || values::reply_to_python(py, reply, accounting))
}

/// Runs a read of many chunks. Returns what it took, and whether it caused events.
fn counted(stream: &NativeStream, read: impl FnOnce(&mut Router)) -> (ReadCounts, bool) {
    stream.stride.look_next_time();
    let router = &mut stream.table().lock().router;
    let counts =
        |router: &Router| router.stream(stream.key).map(Stream::read_counts).unwrap_or_default();
    let before = counts(router);
    read(router);
    (counts(router).without(before), router.has_events())
}

/// Builds the objects of chunks that have left the ring. If `build` fails or panics, the stream is
/// interrupted, as it must not go on as if they had been read.
#[inline(always)]
fn or_report_lost<T, E>(
    stream: &NativeStream,
    counts: ReadCounts,
    build: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    struct Unbuilt<'a>(&'a NativeStream, ReadCounts);

    impl Drop for Unbuilt<'_> {
        #[cold]
        fn drop(&mut self) {
            self.0.table().lock().router.report_lost_chunks(self.0.key, self.1, now());
            self.0.left_events.store(true, Relaxed);
        }
    }

    let unbuilt = Unbuilt(stream, counts);
    build().inspect(|_| mem::forget(unbuilt))
}
