//! A stream's open, and what is sent for it afterwards: credit, and a cancel.

use std::mem;
use std::time::Duration;

use super::calls::{CallKey, CallState, PendingCall};
use super::{Connection, ConnectionEvent, ConnectionStage};
use crate::stream::OpenState;
use crate::stream::failure::Failure;
use crate::stream::outcome::{Interruption, Outcome};
use crate::wire::rpc;
use crate::{Key, Router, SenderState, Time};

/// How long a cancel waits for its answer once it is sent. It never expires in the queue, which
/// would leave a model running.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

impl Connection {
    /// Queues the open of a stream that `router` has. The answer accepts it or finishes it.
    pub fn open(&mut self, key: Key, router: &mut Router) {
        let Some(stream) = router.stream_mut(key) else { return };
        stream.open = OpenState::Pending;
        self.calls.start(CallKey::Open(key), PendingCall::new(rpc::OPEN.into(), Vec::new(), None));
        if self.extensions.is_none() && !mem::replace(&mut self.needs_large_buffer, true) {
            self.events.push_back(ConnectionEvent::KeepBufferLarge(true));
        }
    }

    /// Takes the size of the frame for a [`Transmit::Open`](super::Transmit::Open), or why there is
    /// none. Returns whether to send it; if not, the stream has been refused.
    pub fn open_encoded(
        &mut self,
        key: Key,
        frame_bytes: Result<usize, String>,
        router: &mut Router,
        now: Time,
    ) -> bool {
        let own = router.limits().max_frame_bytes;
        let (limit, whose) = match self.extensions {
            Some(peer) if peer.max_frame_bytes < own => (peer.max_frame_bytes, "the sidecar's "),
            _ => (own, ""),
        };
        let (fault, reason) = match frame_bytes {
            Ok(bytes) if bytes <= limit => {
                self.transmitted += bytes as u64;
                return true;
            }
            Ok(bytes) => (
                format!("{bytes} bytes exceed {whose}Limits.max_frame_bytes={limit}"),
                "frame_too_large",
            ),
            Err(fault) => (fault, "invalid_params"),
        };
        self.calls.remove(CallKey::Open(key));
        set_sent(router, key, false);
        let failure = Failure::new(reason, format!("was not sent {}: {fault}", rpc::OPEN));
        router.refuse(key, OpenState::Refused, failure.into(), now);
        false
    }

    pub(super) fn open_answered(
        &mut self,
        key: Key,
        call: PendingCall,
        answer: Result<&[u8], Failure>,
        router: &mut Router,
        now: Time,
    ) {
        let (state, outcome) = match answer {
            Ok(result) if rpc::flag(result, "accepted") == Some(true) => {
                // Older Go SDKs ignore a cancel that comes before the open's answer, so repeat it.
                if call.cancel_was_early {
                    self.cancel(key, call.params, false);
                }
                return router.accept(key, now);
            }
            Ok(_) => (OpenState::Declined, Failure::declined().into()),
            Err(failure) if self.peer_is_leaving && failure.is_interruption() => {
                set_sent(router, key, false);
                (OpenState::Unsent, leaving())
            }
            Err(failure) => (OpenState::Refused, failure.into()),
        };
        if let Some(cancel) = self.calls.get(CallKey::Cancel(key)) {
            cancel.cancel_was_early = false;
        }
        router.refuse(key, state, outcome, now);
    }

    /// Handles the answer to a cancel, which is repeated if it came too early to find its stream.
    /// `result` is `None` if the cancel was refused, or got no answer.
    pub(super) fn cancel_settled(&mut self, key: Key, cancel: PendingCall, result: Option<&[u8]>) {
        let found_nothing = result.is_some_and(|r| rpc::flag(r, "cancelled") == Some(false));
        let has_missed = found_nothing && cancel.cancel_was_early;
        match self.calls.get(CallKey::Open(key)) {
            Some(open) if has_missed => {
                (open.cancel_was_early, open.params) = (true, cancel.params);
                self.calls.give_up_slot(CallKey::Open(key));
            }
            None if has_missed => self.cancel(key, cancel.params, false),
            _ => _ = self.calls.remove(CallKey::Open(key)),
        }
    }

    /// Fails the opens that a leaving peer was not sent, so that they can go elsewhere at once.
    pub(super) fn give_up_unsent_opens(&mut self, router: &mut Router, now: Time) {
        for call in self.calls.keys() {
            if let CallKey::Open(key) = call
                && self.calls.get(call).is_some_and(|call| !call.is_sent())
            {
                router.refuse(key, OpenState::Unsent, leaving(), now);
            }
        }
    }

    /// Handles the router's new events, by sending credit and cancels, and queues them for the
    /// owner.
    pub(super) fn absorb(&mut self, router: &mut Router) {
        let mut events = mem::take(&mut self.spare_events);
        while router.has_events() {
            events.extend(router.take_events());
            for event in events.drain(..) {
                match event {
                    crate::RouterEvent::CreditDue(key) => self.grant(key, router),
                    crate::RouterEvent::Finished(key, sender) => {
                        self.stream_finished(key, sender, router);
                        self.events.push_back(ConnectionEvent::Stream(event));
                        if self.stage > ConnectionStage::Ready && router.active() == 0 {
                            self.events.push_back(ConnectionEvent::Drained);
                        }
                    }
                    _ => self.events.push_back(ConnectionEvent::Stream(event)),
                }
            }
        }
        self.spare_events = events;
    }

    fn grant(&mut self, key: Key, router: &mut Router) {
        if let Some(limit) = router.grant(key)
            && let Some(stream) = router.stream(key)
        {
            self.notify(rpc::CREDIT, &rpc::stream_params(stream.id(), Some(limit)));
        }
    }

    /// Cleans up after a finished stream: makes its outcome more exact, and cancels it at the peer.
    fn stream_finished(&mut self, key: Key, sender: SenderState, router: &mut Router) {
        let (open, busy_answers) = (CallKey::Open(key), self.calls.busy_answers);
        let is_connected = router.loss().is_none();
        let Some(stream) = router.stream_mut(key) else { return };
        let is_unanswered = self.calls.get(open).is_some_and(|call| {
            match stream.outcome() {
                Some(&Outcome::Interrupted(Interruption::NoAnswer(timeout))) => {
                    // An open that timed out mostly in the queue was held up by the calls that the
                    // peer refused as busy.
                    let was_queued = match call.state {
                        CallState::Sent { at, .. } => self.ticked_at < at + timeout / 2,
                        _ => true,
                    };
                    if call.busy_answers > 0 || was_queued && busy_answers > call.busy_before {
                        stream.explain(Interruption::PeerBusy(timeout));
                    }
                }
                Some(Outcome::Interrupted(why))
                    if why.reason() == "disconnected" && !stream.was_sent =>
                {
                    stream.open = OpenState::Unsent;
                }
                _ => {}
            }
            call.is_sent()
        });
        let needs_cancel = stream.was_sent && sender == SenderState::Running && is_connected;
        if needs_cancel {
            self.cancel(key, rpc::stream_params(stream.id(), None), is_unanswered);
        }
        // The peer is still at work on an unanswered open, which keeps its slot until the cancel's
        // answer.
        if !(needs_cancel && is_unanswered) {
            self.calls.remove(open);
        }
    }

    fn cancel(&mut self, key: Key, params: Vec<u8>, is_early: bool) {
        let mut call = PendingCall::new(rpc::CANCEL.into(), params, Some(CANCEL_TIMEOUT));
        call.cancel_was_early = is_early;
        self.calls.start(CallKey::Cancel(key), call);
    }
}

pub(super) fn set_sent(router: &mut Router, key: Key, was_sent: bool) {
    if let Some(stream) = router.stream_mut(key) {
        stream.was_sent = was_sent;
    }
}

fn leaving() -> Outcome {
    Interruption::Disconnected("the sidecar is shutting down".into()).into()
}
