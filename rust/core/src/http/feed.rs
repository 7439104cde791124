//! Feeds one stream from the bytes of a response, or of bare events, as far as the stream's credit goes.

use std::time::Duration;

use super::decoder::{BodyDecoder, BodyEnd, BodyOutcome, Decoded};
use super::dialect::Dialect;
use super::response::{BadResponse, Head, ResponseParser, ResponsePart};
use crate::router::Router;
use crate::stream::failure::Failure;
use crate::stream::outcome::Outcome;
use crate::{Key, LoopTime, Time};

/// What flow control charges for a chunk besides its text, as a sidecar's frame would have.
const CHUNK_COST: usize = 64;

/// What a [`Feed`] has to know of its request and its endpoint.
#[derive(Clone, Copy, Debug)]
pub struct FeedSettings {
    pub dialect: Dialect,
    pub is_streamed: bool,
    pub is_background: bool,
    pub choices: u64,
    /// The limit on an event, or on an answer that is not streamed.
    pub max_bytes: usize,
    pub read_ahead_bytes: usize,
}

impl FeedSettings {
    /// For a plain stream of events, of which no request says more.
    pub fn of_events(dialect: Dialect, max_bytes: usize, read_ahead_bytes: usize) -> Self {
        let (is_streamed, is_background, choices) = (true, false, 0);
        Self { dialect, is_streamed, is_background, choices, max_bytes, read_ahead_bytes }
    }
}

/// Why a feed has stopped giving chunks to its stream.
#[derive(Debug, PartialEq, Eq)]
pub enum FeedState {
    NeedsBytes,
    /// The reader is behind, so the socket should not be read until the stream has credit again.
    NeedsCredit,
    /// Bare events have made a whole reply, and the caller is to call [`Feed::complete`].
    Whole,
    /// The stream has its outcome.
    Finished,
    /// The reply has failed, and the caller is to word that and pass it to [`Feed::fail`].
    Failed(BodyOutcome),
}

/// The sender of one stream, whose chunks come in one HTTP response.
#[derive(Debug)]
pub struct Feed {
    key: Key,
    id: Box<[u8]>,
    read_ahead_bytes: usize,
    parser: ResponseParser,
    decoder: BodyDecoder,
    chunks: u64,
    damage: Option<BadResponse>,
    is_silent: bool,
    /// Bytes have come after the response's end, so the connection is out of step.
    has_surplus: bool,
    /// Its bytes are events with no HTTP around them.
    is_bare: bool,
}

impl Feed {
    /// Becomes the sender of the stream `key`, which has just been opened.
    pub fn new(router: &mut Router, key: Key, settings: FeedSettings) -> Self {
        let FeedSettings { dialect, is_streamed, max_bytes, read_ahead_bytes, .. } = settings;
        let mut decoder = BodyDecoder::new(dialect, is_streamed, max_bytes);
        if dialect == Dialect::Chat {
            decoder.expect_choices(settings.choices);
        }
        if settings.is_background {
            decoder.treat_start_as_content();
        }
        router.set_dialect(key, Some(dialect));
        if !is_streamed {
            router.expect_long_silence(key);
        }
        Self {
            key,
            id: router.stream(key).map(|stream| stream.id().as_bytes().into()).unwrap_or_default(),
            read_ahead_bytes,
            parser: ResponseParser::default(),
            decoder,
            chunks: 0,
            damage: None,
            is_silent: true,
            has_surplus: false,
            is_bare: false,
        }
    }

    /// Like [`Self::new`], for events with no HTTP around them. Their writer may have work left
    /// after the last one, so the caller says when the stream is complete.
    pub fn of_events(router: &mut Router, key: Key, settings: FeedSettings) -> Self {
        router.control_flow(key, Some(settings.read_ahead_bytes));
        Self { is_bare: true, ..Self::new(router, key, settings) }
    }

    /// Takes bytes of the response in, and gives its head if that is among them. Call
    /// [`Self::pump`] next.
    pub fn receive(&mut self, mut bytes: &[u8], router: &mut Router, now: Time) -> Option<Head> {
        if self.is_bare {
            self.decoder.push(bytes);
            return None;
        }
        let mut found = None;
        self.is_silent &= bytes.is_empty();
        while self.damage.is_none() {
            match self.parser.next(&mut bytes) {
                Ok(Some(ResponsePart::Body(body))) => self.decoder.push(body),
                Ok(Some(ResponsePart::Head(head))) => self.begin(found.insert(head), router, now),
                Ok(None) => break,
                Err(damage) => {
                    self.damage = Some(damage);
                    self.decoder.end_body(BodyEnd::Broken);
                }
            }
        }
        self.has_surplus |= !bytes.is_empty();
        if self.parser.is_complete() {
            self.decoder.end_body(BodyEnd::Orderly);
        }
        found
    }

    /// Notes that the connection has closed, or with `is_reset` has broken.
    pub fn close(&mut self, is_reset: bool) {
        let may_be_whole = self.parser.ends_at_close() && !is_reset;
        self.decoder.end_body(match may_be_whole {
            true => BodyEnd::Closed,
            false if self.is_bare && !is_reset => BodyEnd::Orderly,
            false => BodyEnd::Broken,
        });
    }

    /// Gives the stream all the chunks that have come and that it has credit for.
    pub fn pump(&mut self, router: &mut Router, now: Time) -> FeedState {
        let before = self.chunks;
        let state = loop {
            match router.stream(self.key) {
                Some(stream) if stream.is_paused() && !self.decoder.is_spent() => {
                    break FeedState::NeedsCredit;
                }
                Some(stream) if stream.outcome().is_none() => {}
                _ => {
                    // The rest of the body is read only so that the connection can be used again.
                    self.decoder.end_body(BodyEnd::Broken);
                    return FeedState::Finished;
                }
            }
            match self.decoder.step() {
                Decoded::Chunk(chunk) => {
                    let cost = chunk.text.len() + CHUNK_COST;
                    self.chunks += 1;
                    router.route_chunk(&self.id, self.chunks, chunk, cost, now);
                }
                Decoded::Pending => break FeedState::NeedsBytes,
                Decoded::Over(BodyOutcome::Complete) if self.is_bare => break FeedState::Whole,
                Decoded::Over(BodyOutcome::Complete) => break FeedState::Finished,
                Decoded::Over(outcome) => break FeedState::Failed(outcome.clone()),
            }
        };
        if let Some(usage) = self.decoder.take_usage() {
            router.set_usage(self.key, &usage);
        }
        if state == FeedState::Finished {
            self.complete(router, now);
        } else if state == FeedState::Whole {
            // This stops the idle timeout. The caller has a limit of its own on the wait.
            router.await_answer(self.key, Duration::MAX, LoopTime::default());
        } else if self.chunks == before {
            router.note_sign_of_life(self.key);
        }
        state
    }

    pub fn complete(&self, router: &mut Router, now: Time) {
        router.end_with(self.key, Outcome::Complete, now);
    }

    /// Finishes the stream with a failure. The chunks that it has had stay readable.
    pub fn fail(&self, failure: Failure, router: &mut Router, now: Time) {
        match self.chunks {
            // This message is a whole error as JSON, which the caller has bounded and no cut may break.
            _ if self.is_bare => router.end_with(self.key, Outcome::Failed(failure.into()), now),
            // An open that is not accepted yet raises the error itself.
            0 => router.abort(self.key, failure.into(), now),
            _ => router.end_with(self.key, failure.into(), now),
        }
    }

    /// Whether not one byte has come.
    pub fn is_silent(&self) -> bool {
        self.is_silent
    }

    /// Whether nothing more of the response can be read.
    pub fn is_over(&self) -> bool {
        self.parser.is_complete() || self.damage.is_some()
    }

    /// Whether the connection can take another request.
    pub fn is_reusable(&self) -> bool {
        self.parser.is_reusable() && !self.has_surplus
    }

    pub fn damage(&self) -> Option<BadResponse> {
        self.damage
    }

    pub fn decoder(&self) -> &BodyDecoder {
        &self.decoder
    }

    fn begin(&mut self, head: &Head, router: &mut Router, now: Time) {
        let is_plain = head.list("content-encoding").all(|c| c.eq_ignore_ascii_case("identity"));
        if head.status >= 300 || !is_plain {
            return self.decoder.refuse();
        }
        if let Some(length) = self.parser.bytes_left() {
            self.decoder.expect_bytes(usize::try_from(length).unwrap_or(usize::MAX));
        }
        router.accept(self.key, now);
        router.control_flow(self.key, Some(self.read_ahead_bytes));
    }
}
