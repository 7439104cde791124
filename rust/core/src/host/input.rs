//! Reads the peer's bytes, and handles every line that is not a chunk or an end: answers, requests,
//! notifications and stray output.

use std::mem;

use memchr::{memchr_iter, memmem};

use super::calls::CallKey;
use super::opens::set_sent;
use super::{Connection, ConnectionEvent, ConnectionStage};
use crate::wire::general::{self, Frame};
use crate::wire::rpc::{self, Answer};
use crate::wire::{Buffers, Envelope, OtherLine};
use crate::{Router, Time, json};

/// The most bytes of refusals that may wait. Only a peer that sends requests and reads no answers
/// reaches this.
const MAX_UNREAD_ANSWER_BYTES: usize = 16 << 20;
/// The most places in a line of stray output at which a message is looked for.
const MAX_STARTS_TRIED: usize = 8;

impl Connection {
    /// Takes the peer's next bytes, which may begin and end anywhere. `None` is their end.
    pub fn receive(&mut self, data: Option<&[u8]>, router: &mut Router, now: Time) {
        let (mut frames, noise_before) = (mem::take(&mut self.frames), router.stats().noise_lines);
        let other = |router: &mut Router, other: OtherLine<'_>| self.take_line(other, router, now);
        match data {
            Some(data) => frames.feed(data, router, now, other),
            None => frames.finish(router, now, other),
        }
        if data.is_some() {
            self.frames = frames;
        }
        // Any bytes show that the peer is alive, even part of a frame, unless they are stray
        // output.
        router.has_heard |= router.stats().noise_lines == noise_before;
        if let Some(hint) = router.stats().first_hint
            && !mem::replace(&mut self.has_warned, true)
        {
            self.events.push_back(ConnectionEvent::Suspect(hint));
        }
    }

    fn take_line(&mut self, other: OtherLine<'_>, router: &mut Router, now: Time) {
        if let Some(envelope) = other.envelope {
            return self.take_message(&envelope, router, now);
        }
        if self.stage != ConnectionStage::Starting {
            return;
        }
        self.events.push_back(ConnectionEvent::Noise(other.line.into()));
        // A sidecar may have printed something with no line break ahead of its first answer.
        for start in message_starts(other.line) {
            let text = json::lossy(&other.line[start..]);
            if let (Frame::Rpc(envelope), _) = general::decode(&text, &mut Buffers::default()) {
                return self.take_message(&envelope, router, now);
            }
        }
    }

    fn take_message(&mut self, message: &Envelope<'_>, router: &mut Router, now: Time) {
        router.has_heard = true;
        // Earlier lines may have finished the stream that this one is about.
        self.absorb(router);
        match (message.id, message.method.as_deref()) {
            (Some(id), None) => self.take_answer(id, message, router, now),
            (Some(id), Some(method)) => self.refuse_request(id, method),
            (None, Some(rpc::LEAVING)) => self.let_peer_leave(router, now),
            (None, _) => {}
        }
    }

    fn take_answer(&mut self, id: &[u8], message: &Envelope<'_>, router: &mut Router, now: Time) {
        let Some((key, call)) = self.calls.find(id) else { return };
        let answer = match Answer::read(message, &call.method) {
            Answer::Busy => return self.turned_away(key, router, now),
            Answer::Failed(failure) => Err(failure),
            Answer::Result(result) => {
                self.calls.lanes.note_answer(key);
                Ok(result)
            }
        };
        let Some(call) = self.calls.remove(key) else { return };
        match key {
            CallKey::Open(key) => self.open_answered(key, call, answer, router, now),
            CallKey::Cancel(key) => self.cancel_settled(key, call, answer.ok()),
            CallKey::Request(request) => {
                let fault = answer.as_ref().ok().and_then(|it| self.check_greeting(request, it));
                self.settle(request, fault.map_or(answer.map(Into::into), Err));
            }
        }
    }

    /// Handles a "busy" answer: the call is retried later, unless its stream has finished.
    fn turned_away(&mut self, call: CallKey, router: &mut Router, now: Time) {
        self.calls.busy_answers += 1;
        let CallKey::Open(key) = call else { return self.calls.back_off(call) };
        if router.stream(key).is_some_and(|stream| stream.outcome().is_none()) {
            set_sent(router, key, false);
            self.calls.back_off(call);
            if self.peer_is_leaving {
                self.give_up_unsent_opens(router, now);
            }
        } else {
            self.calls.remove(call);
            if let Some(cancel) = self.calls.get(CallKey::Cancel(key)) {
                cancel.cancel_was_early = false;
            }
        }
    }

    /// Answers a request from the peer with an error. The host offers no methods, but the Go SDK
    /// would wait for ever for an answer.
    fn refuse_request(&mut self, id: &[u8], method: &str) {
        if self.unread_answer_bytes > MAX_UNREAD_ANSWER_BYTES {
            return self.fail(format!("left {MAX_UNREAD_ANSWER_BYTES} bytes of answers unread"));
        }
        let reason =
            if method == "host/content/read" { "content_ref_expired" } else { "unknown_method" };
        let before = self.urgent.len();
        rpc::write_refusal(&mut self.urgent, id, reason, b"this host does not offer that");
        self.unread_answer_bytes += self.urgent.len() - before;
    }
}

/// The offsets at which a message may begin in a line that starts with other text, which may itself
/// be JSON.
fn message_starts(line: &[u8]) -> impl Iterator<Item = usize> {
    let line = if line.ends_with(b"}") { line } else { &[] };
    let has_envelope_key = |start: &usize| {
        let rest = line[start + 1..].trim_ascii_start();
        [&br#""jsonrpc""#[..], br#""id""#, br#""result""#, br#""error""#]
            .iter()
            .any(|key| rest.starts_with(key))
    };
    let first = memchr_iter(b'{', line).filter(|start| *start > 0).filter(has_envelope_key);
    first.take(MAX_STARTS_TRIED).chain(memmem::rfind(line, br#"{"jsonrpc""#))
}
