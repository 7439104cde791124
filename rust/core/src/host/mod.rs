//! The host's half of a connection, with no I/O and no clock.
//!
//! Opens, requests and the peer's bytes go in. Frames come out of [`Connection::poll_transmit`] and
//! events out of [`Connection::poll_event`], in the wire's order; poll both after any other call.
//! The streams belong to a [`Router`]. To cancel one, abort it there, and the peer is told.
//!
//! This file has the connection's stages and timers.

mod calls;
mod handshake;
mod input;
mod lanes;
mod liveness;
mod opens;
mod stage;

use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

use calls::{CallKey, CallState, PendingCall, PendingCalls};
use handshake::Greeting;
pub use handshake::Hello;
pub use liveness::TransportProgress;
use liveness::{Intake, ProbeTimer};
pub use stage::ConnectionStage;

use crate::router::clock::tick_interval;
use crate::stream::failure::Failure;
use crate::stream::outcome::Interruption;
use crate::wire::{Extensions, FrameReader, rpc};
use crate::{Key, LoopTime, Router, Time};

/// The caller's handle for a request other than an open or a cancel. It is above 0, and used once.
pub type RequestKey = u64;

/// The key of the request that probes a silent peer.
const PROBE: RequestKey = 0;

/// Something that the connection's owner has to act on.
#[derive(Debug, PartialEq, Eq)]
pub enum ConnectionEvent {
    /// An event of the router. `CreditDue` is not passed on, as the connection grants credit
    /// itself.
    Stream(crate::RouterEvent),
    /// A request is over, with its result as JSON text or with a failure.
    Settled(RequestKey, Result<Box<[u8]>, Failure>),
    /// The connection has reached another [`ConnectionStage`].
    Changed,
    /// A connection that takes no more opens has no unfinished stream left.
    Drained,
    /// The connection is unusable, for the reason given. The owner must end the transport.
    Failed(String),
    /// A line of stray output that came before the handshake was over.
    Noise(Box<[u8]>),
    /// A hint about the first frame that was legal but looked like a mistake.
    Suspect(&'static str),
    /// Whether the transport should keep a large buffer. It should while a peer without seqlane's
    /// extensions has streams, because the Go SDK dies if its writes block.
    KeepBufferLarge(bool),
}

/// Something for the connection's owner to send.
#[derive(Debug, PartialEq, Eq)]
pub enum Transmit {
    Frames(Vec<u8>),
    /// An open. The caller encodes it, and passes its size to [`Connection::open_encoded`].
    Open {
        key: Key,
        call_id: u64,
        credit: Option<u64>,
    },
}

/// The state of the host's side of one connection to a sidecar.
#[derive(Debug)]
pub struct Connection {
    stage: ConnectionStage,
    greeting: Option<Greeting>,
    extensions: Option<Extensions>,
    peer_is_leaving: bool,
    write_timeout: Duration,
    read_ahead_bytes: Option<usize>,
    frames: FrameReader,
    calls: PendingCalls,
    /// Frames that are sent ahead of all calls, even to a full transport: notifications and
    /// refusals.
    urgent: Vec<u8>,
    transmitted: u64,
    /// Whether the transport had taken everything when it was last given frames.
    has_room: bool,
    unread_answer_bytes: usize,
    silence: ProbeTimer,
    intake: Intake,
    tick_interval: Duration,
    ticked_at: LoopTime,
    needs_large_buffer: bool,
    has_warned: bool,
    /// The failure that every request gets once the connection is lost.
    loss: Option<Failure>,
    events: VecDeque<ConnectionEvent>,
    spare_events: Vec<crate::RouterEvent>,
}

impl Connection {
    pub fn new(write_timeout: Duration, read_ahead_bytes: Option<usize>) -> Self {
        Self {
            stage: ConnectionStage::Starting,
            greeting: None,
            extensions: None,
            peer_is_leaving: false,
            write_timeout,
            read_ahead_bytes,
            frames: FrameReader::default(),
            calls: PendingCalls::default(),
            urgent: Vec::new(),
            transmitted: 0,
            has_room: true,
            unread_answer_bytes: 0,
            silence: ProbeTimer::default(),
            intake: Intake::default(),
            tick_interval: tick_interval(write_timeout),
            ticked_at: LoopTime::ZERO,
            needs_large_buffer: false,
            has_warned: false,
            loss: None,
            events: VecDeque::new(),
            spare_events: Vec::new(),
        }
    }

    pub fn stage(&self) -> ConnectionStage {
        self.stage
    }

    pub fn extensions(&self) -> Option<Extensions> {
        self.extensions
    }

    /// The number of unfinished streams and unanswered cancels. Without the cancels, a hung peer
    /// would look idle.
    pub fn load(&self, router: &Router) -> usize {
        router.active() + self.calls.cancels
    }

    /// How many calls hold a slot.
    pub fn slots_taken(&self) -> usize {
        self.calls.lanes.slots_taken()
    }

    /// Begins to take opens, for a peer with these extensions.
    pub fn start(&mut self, extensions: Option<Extensions>) {
        self.extensions = extensions;
        if extensions.is_some() {
            self.calls.lanes.lift_limits();
        }
        if extensions.is_some_and(|peer| peer.runs) {
            self.frames.accept_runs();
        }
        self.enter(ConnectionStage::Ready);
    }

    /// Fails a peer that has work and shows no life for this long, even when asked for its catalog.
    /// A model that is only thinking still answers that.
    pub fn fail_if_silent_for(&mut self, timeout: Duration) {
        self.silence.timeout = Some(timeout);
        self.tick_interval = self.tick_interval.min(tick_interval(timeout));
    }

    /// Moves on to `stage`, unless the connection is there or past it. Says whether it did.
    pub fn enter(&mut self, stage: ConnectionStage) -> bool {
        let is_ahead = stage > self.stage;
        if is_ahead {
            self.stage = stage;
            self.events.push_back(ConnectionEvent::Changed);
        }
        is_ahead
    }

    /// Handles the peer's notice that it will finish its streams and begin no more.
    fn let_peer_leave(&mut self, router: &mut Router, now: Time) {
        self.peer_is_leaving = true;
        self.enter(ConnectionStage::Leaving);
        self.give_up_unsent_opens(router, now);
        router.lift_read_ahead();
    }

    /// Interrupts the streams and drops every call, so that a shutdown request waits behind none.
    pub fn close(&mut self, why: Interruption, router: &mut Router, now: Time) {
        self.enter(ConnectionStage::Closing);
        router.disconnect(why, now);
        self.drop_calls(&Failure::new("", "was closed"), router);
    }

    /// Notes that the transport is gone, after its peer had read `consumed` bytes.
    pub fn lose(
        &mut self,
        fault: &str,
        why: Interruption,
        consumed: u64,
        router: &mut Router,
        now: Time,
    ) {
        self.receive(None, router, now);
        self.absorb(router);
        for key in self.calls.keys() {
            // A leaving peer has answered every open that it began.
            if let (CallKey::Open(stream), Some(call)) = (key, self.calls.get(key))
                && let CallState::Sent { offset, .. } = call.state
                && (offset >= consumed || self.peer_is_leaving)
            {
                opens::set_sent(router, stream, false);
            }
        }
        self.enter(ConnectionStage::Gone);
        router.disconnect(why, now);
        let loss = self.loss.get_or_insert(Failure::new("", fault)).clone();
        self.drop_calls(&loss, router);
        self.urgent = Vec::new();
    }

    /// Queues a request whose `params` are JSON text. A [`ConnectionEvent::Settled`] follows.
    pub fn request(
        &mut self,
        request: RequestKey,
        method: &str,
        params: &[u8],
        timeout: Duration,
        now: LoopTime,
    ) {
        if let Some(loss) = self.loss.clone() {
            return self.settle(request, Err(loss));
        }
        let call = PendingCall::new(method.to_owned().into(), params.into(), Some(timeout));
        self.calls.start(CallKey::Request(request), call);
        self.calls.start_timeout(CallKey::Request(request), now);
        self.tick_interval = self.tick_interval.min(tick_interval(timeout));
    }

    pub fn request_catalog(&mut self, request: RequestKey, timeout: Duration, now: LoopTime) {
        self.request(request, rpc::CATALOG, b"{}", timeout, now);
    }

    /// Asks the peer to stop within `timeout`, which is also how long its answer may take.
    pub fn request_shutdown(&mut self, request: RequestKey, timeout: Duration, now: LoopTime) {
        let params = format!(r#"{{"timeoutMillis":{}}}"#, timeout.as_millis());
        self.request(request, rpc::SHUTDOWN, params.as_bytes(), timeout, now);
    }

    /// Abandons a request. Its slot is freed or, if it is still queued, it is never sent.
    pub fn withdraw(&mut self, request: RequestKey) {
        self.calls.remove(CallKey::Request(request));
    }

    fn notify(&mut self, method: &str, params: &[u8]) {
        if self.stage < ConnectionStage::Failed {
            rpc::write_call(&mut self.urgent, None, method, params);
        }
    }

    pub fn poll_event(&mut self, router: &mut Router) -> Option<ConnectionEvent> {
        if router.has_events() {
            self.absorb(router);
        }
        // The router disconnects by itself on an oversized frame, and its user may tell it to.
        if let Some(loss) = router.loss().filter(|_| self.stage < ConnectionStage::Closing) {
            let loss = self.loss.insert(Failure::new("", loss.to_string())).clone();
            self.fail("was disconnected".into());
            self.drop_calls(&loss, router);
        }
        self.events.pop_front()
    }

    /// Whether [`Self::poll_transmit`] is worth calling before any deadline.
    pub fn wants_to_transmit(&self) -> bool {
        !self.urgent.is_empty() || self.has_room && self.calls.can_send()
    }

    /// Notes whether the transport has written all that it was given. Calls wait until it has, so
    /// that a queue of opens holds no copies of their requests.
    pub fn set_room(&mut self, has_room: bool) {
        self.has_room = has_room;
        if has_room && self.urgent.is_empty() {
            self.unread_answer_bytes = 0;
        }
    }

    pub fn poll_transmit(&mut self, router: &mut Router, now: LoopTime) -> Option<Transmit> {
        self.absorb(router);
        let mut frames = mem::take(&mut self.urgent);
        if frames.is_empty() && self.has_room {
            let (call, call_id) = self.calls.send_next(self.transmitted, now)?;
            if let CallKey::Open(key) = call {
                opens::set_sent(router, key, true);
                let takes_credit = self.extensions.is_some_and(|peer| peer.credit);
                let credit = takes_credit.then(|| router.control_flow(key, self.read_ahead_bytes));
                return Some(Transmit::Open { key, call_id, credit: credit.flatten() });
            }
            let PendingCall { method, params, .. } = self.calls.get(call)?;
            rpc::write_call(&mut frames, Some(call_id), method, params);
        }
        self.transmitted += frames.len() as u64;
        (!frames.is_empty()).then_some(Transmit::Frames(frames))
    }

    /// When the caller should next call [`Self::on_timeout`].
    pub fn next_deadline(&self, router: &Router, now: LoopTime) -> Option<LoopTime> {
        let call = self.calls.next_deadline(self.has_room);
        let is_watchful = self.load(router) > 0 || !self.has_room || self.needs_large_buffer;
        let tick = now + self.tick_interval;
        let deadline = call.map(|time| time.min(tick)).or(is_watchful.then_some(tick));
        deadline.filter(|_| self.stage != ConnectionStage::Gone)
    }

    /// Whether [`Self::on_timeout`] might act on a call, so that the input is worth reading first.
    pub fn may_expire(&self, now: LoopTime) -> bool {
        self.calls.next_deadline(self.has_room).is_some_and(|time| time <= now)
    }

    pub fn on_timeout(&mut self, progress: TransportProgress, router: &mut Router, now: LoopTime) {
        self.ticked_at = now;
        self.absorb(router);
        self.calls.lanes.on_timeout(now);
        while let Some(key) = self.calls.first_expired(now)
            && let Some(call) = self.calls.remove(key)
        {
            self.expire(key, call);
        }
        self.check_life(progress, router, now);
        if router.active() == 0 && mem::take(&mut self.needs_large_buffer) {
            self.events.push_back(ConnectionEvent::KeepBufferLarge(false));
        }
    }

    fn expire(&mut self, key: CallKey, call: PendingCall) {
        match key {
            // Probe again: the peer may have sent something since, and then hung. With no call
            // left, it would look idle for ever.
            CallKey::Request(PROBE) => self.probe(self.ticked_at),
            CallKey::Request(request) => {
                let fault =
                    if call.busy_answers > 0 { "was too busy for" } else { "did not answer" };
                let seconds = call.timeout.unwrap_or_default().as_secs_f64();
                let fault = format!("{fault} {} within {seconds} s", call.method);
                let failure = Failure { code: "timed_out".into(), ..Failure::new("", fault) };
                self.settle(request, Err(failure));
            }
            CallKey::Cancel(key) => self.cancel_settled(key, call, None),
            CallKey::Open(_) => {}
        }
    }

    /// Fails a peer that has stopped reading or has been silent too long, and probes a quiet one.
    fn check_life(&mut self, progress: TransportProgress, router: &mut Router, now: LoopTime) {
        let (is_reading, blocked_for) = self.intake.measure(now, progress, self.transmitted);
        if blocked_for >= self.write_timeout {
            let seconds = self.write_timeout.as_secs_f64();
            self.fail(format!("did not read its input within Limits.write_timeout={seconds} s"));
        }
        let is_probing = self.calls.get(CallKey::Request(PROBE)).is_some();
        let has_work = self.stage.is_up() && (self.load(router) > 0 || is_probing);
        let has_heard = mem::take(&mut router.has_heard) || is_reading;
        let silent_for = self.silence.measure(has_work, has_heard, now);
        let must_probe = self.silence.take_probe(now) && !is_probing;
        match self.silence.timeout {
            Some(timeout) if silent_for >= timeout => {
                self.fail(format!("was silent for health_timeout={} s", timeout.as_secs_f64()));
            }
            Some(_) if must_probe => self.probe(now),
            None if must_probe && self.extensions.is_none() => self.notify(rpc::PING, b"{}"),
            _ => {}
        }
    }

    /// Asks for the catalog, which even a peer whose model is thinking answers at once.
    fn probe(&mut self, now: LoopTime) {
        if let Some(timeout) = self.silence.timeout {
            self.request_catalog(PROBE, timeout, now);
        }
    }

    fn settle(&mut self, request: RequestKey, result: Result<Box<[u8]>, Failure>) {
        if request != PROBE {
            self.events.push_back(ConnectionEvent::Settled(request, result));
        }
    }

    fn fail(&mut self, fault: String) {
        if self.enter(ConnectionStage::Failed) {
            self.events.push_back(ConnectionEvent::Failed(fault));
        }
    }

    fn drop_calls(&mut self, failure: &Failure, router: &mut Router) {
        self.absorb(router);
        for key in self.calls.keys() {
            self.calls.remove(key);
            if let CallKey::Request(request) = key {
                self.settle(request, Err(failure.clone()));
            }
        }
    }
}
