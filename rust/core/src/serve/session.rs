//! Answers the host's requests, and passes its grants and cancels on to the streams.

use std::borrow::Cow;
use std::mem;

use super::handshake::{Handshake, Identity, Listing};
use super::{Outbox, QueueLimits, Replies, Sender};
use crate::json::{Scratch, Value};
use crate::wire::rpc::{self, CANCEL, CATALOG, CREDIT, INITIALIZE, INITIALIZED, SHUTDOWN};
use crate::wire::{HostMessage, RequestBody};
use crate::{Failure, Key, Time};

/// The largest frame that a host reads, unless it announces a limit of its own.
const PROTOCOL_FRAME_BYTES: usize = 8 << 20;
const ACCEPTED: &[u8] = br#"{"accepted":true}"#;
const STOPPING: &str = "the sidecar is shutting down";

/// The bounds that a sidecar keeps to, for each host.
#[derive(Clone, Copy, Debug)]
pub struct SessionLimits {
    /// The size of the largest frame that the sidecar reads.
    pub max_frame_bytes: usize,
    pub max_streams: usize,
    pub queues: QueueLimits,
}

/// The part of a request that only the session's owner can do.
#[derive(Debug)]
pub enum Duty<'m, O> {
    /// Look up the provider that these params ask for, and call [`Session::open`].
    Open(&'m O),
    /// Describe the providers, and call [`Session::list_providers`].
    ListProviders(Listing),
    /// Stop the providers and clean up, and then call [`Session::answer_shutdown`].
    ShutDown,
}

/// Why a request is refused. The message may quote the host, so the owner redacts it before it
/// calls [`Session::refuse`].
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: Cow<'static, str>,
}

impl Refusal {
    pub fn new(reason: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// What a session needs to know of an open.
#[derive(Clone, Copy, Debug)]
pub struct Open<'a> {
    /// The id as WTF-8.
    pub stream_id: &'a [u8],
    pub seq_base: u64,
    pub credit: Option<u64>,
    /// The number that names the stream in a run.
    pub number: Option<Key>,
    /// The ref that it asks for, in quotes, if the sidecar has no such provider.
    pub unknown_provider: Option<&'a str>,
}

/// The state of the sidecar's side of one connection. Every call id is JSON text.
#[derive(Debug)]
pub struct Session {
    pub replies: Replies,
    handshake: Handshake,
    max_streams: usize,
    takes_opens: bool,
    /// The ids of the `shutdown` requests that have not been answered.
    shutdown_ids: Vec<String>,
}

impl Session {
    pub fn new(identity: Identity, limits: SessionLimits) -> Self {
        Self {
            replies: Replies::new(Outbox::new(PROTOCOL_FRAME_BYTES), limits.queues),
            handshake: Handshake::new(identity, limits.max_frame_bytes),
            max_streams: limits.max_streams,
            takes_opens: true,
            shutdown_ids: Vec::new(),
        }
    }

    /// Whether the host may send binary frames. That is so from its hello on, as one may come right
    /// behind its `initialized`, in the same read.
    pub fn takes_binary_frames(&self) -> bool {
        self.handshake.is_offered()
    }

    /// Acts on a message from the host. A notification never gives a duty or a refusal.
    pub fn handle<'m, O>(
        &mut self,
        message: &'m HostMessage<O>,
        now: Time,
    ) -> Result<Option<Duty<'m, O>>, Refusal> {
        let Some(call_id) = &message.id else {
            if let RequestBody::Call { method, params } = &message.body {
                self.notified(method, params, now);
            }
            return Ok(None);
        };
        match &message.body {
            RequestBody::TooLarge(why) => Err(Refusal::new("frame_too_large", why.clone())),
            RequestBody::NotJsonRpc => Err(Refusal::new("protocol_error", "not JSON-RPC 2.0")),
            RequestBody::Open(open) => self.require_handshake().map(|()| Some(Duty::Open(open))),
            RequestBody::Call { method, params } => self.called(call_id, method, params, now),
        }
    }

    /// Accepts an open, and returns its stream's key. This comes before the provider's first step,
    /// so that a cancel always finds the stream.
    pub fn open(&mut self, call_id: &str, open: Open<'_>, now: Time) -> Result<Key, Refusal> {
        if !self.takes_opens {
            return Err(Refusal::new(Failure::PROVIDER_INTERRUPTED, STOPPING));
        } else if self.replies.find(open.stream_id).is_some() {
            return Err(Refusal::new("protocol_error", "that stream is already open"));
        } else if let Some(provider) = open.unknown_provider {
            let message = format!("unknown provider {provider}");
            return Err(Refusal::new(Failure::PROVIDER_FAILED, message));
        } else if self.replies.ids_in_use() >= self.max_streams {
            let message = format!("the sidecar is at its Limits.max_streams={}", self.max_streams);
            return Err(Refusal::new(Failure::PROVIDER_INTERRUPTED, message));
        }
        self.answer(call_id, ACCEPTED, now);
        // What the host has not agreed to is ignored.
        let host = self.handshake.host();
        let (credit, number) = (host.and(open.credit), host.filter(|h| h.runs).and(open.number));
        Ok(self.replies.start(Sender::new(open.stream_id, open.seq_base, credit, number)))
    }

    /// Completes an answer with `providers`, which is a JSON array of descriptors.
    pub fn list_providers(
        &mut self,
        call_id: &str,
        listing: &Listing,
        providers: &[u8],
        now: Time,
    ) {
        self.answer(call_id, &self.handshake.result(listing, providers), now);
    }

    /// `message` is WTF-8.
    pub fn refuse(&mut self, call_id: &str, reason: &str, message: &[u8], now: Time) {
        let write = |out: &mut _| rpc::write_refusal(out, call_id.as_bytes(), reason, message);
        self.replies.outbox.answer(write, now);
    }

    /// Takes no more opens, and tells a host that can hear it to make them elsewhere. Returns false
    /// if the session had already stopped taking them.
    pub fn leave(&mut self, now: Time) -> bool {
        let took_opens = mem::take(&mut self.takes_opens);
        if took_opens && self.handshake.is_offered() {
            self.replies.outbox.answer(|out| rpc::write_call(out, None, rpc::LEAVING, b"{}"), now);
        }
        took_opens
    }

    pub fn refuse_opens(&mut self) {
        self.takes_opens = false;
    }

    /// Interrupts every stream, as the sidecar is shutting down.
    pub fn interrupt_streams(&mut self, now: Time) {
        self.replies.cancel_all(STOPPING, now);
    }

    /// Tells a host that has asked for a shutdown that the sidecar has stopped.
    pub fn answer_shutdown(&mut self, now: Time) {
        for call_id in mem::take(&mut self.shutdown_ids) {
            self.answer(&call_id, ACCEPTED, now);
        }
    }

    fn called<'m, O>(
        &mut self,
        call_id: &str,
        method: &str,
        params: &str,
        now: Time,
    ) -> Result<Option<Duty<'m, O>>, Refusal> {
        if !matches!(method, INITIALIZE | SHUTDOWN) {
            self.require_handshake()?;
        }
        match method {
            INITIALIZE | CATALOG | CANCEL | SHUTDOWN if !params.starts_with('{') => {
                Err(Refusal::new("invalid_params", "params must be an object"))
            }
            INITIALIZE => Ok(Some(Duty::ListProviders(self.handshake.hello(params)?))),
            CATALOG => Ok(Some(Duty::ListProviders(self.handshake.catalog()))),
            CANCEL => {
                self.cancel(call_id, params, now);
                Ok(None)
            }
            SHUTDOWN => {
                self.refuse_opens();
                self.shutdown_ids.push(call_id.into());
                Ok(Some(Duty::ShutDown))
            }
            _ => Err(Refusal::new("unknown_method", "this sidecar does not offer that")),
        }
    }

    fn notified(&mut self, method: &str, params: &str, now: Time) {
        if method == CREDIT
            && let Some(key) = self.live_stream(params)
            && let Some(limit) = Value(params).get("limit").digits()
        {
            self.replies.grant(key, limit, now);
        } else if method == INITIALIZED && self.handshake.finish(params) {
            match self.handshake.host() {
                Some(host) => self.replies.outbox.agree(host),
                None => self.replies.outbox.pace(),
            }
        }
    }

    fn cancel(&mut self, call_id: &str, params: &str, now: Time) {
        let Some(key) = self.live_stream(params) else {
            return self.answer(call_id, br#"{"cancelled":false}"#, now);
        };
        self.answer(call_id, br#"{"cancelled":true}"#, now);
        self.replies.cancel(key, "", now);
    }

    /// The stream that a cancel or a grant names, if that has not ended.
    fn live_stream(&self, params: &str) -> Option<Key> {
        let id = Some(Value(params).get("streamId")).filter(|id| id.is_string())?;
        let key = self.replies.find(id.wtf8(&mut Scratch::default()))?;
        self.replies.is_live(key).then_some(key)
    }

    fn require_handshake(&self) -> Result<(), Refusal> {
        match self.handshake.is_complete() {
            true => Ok(()),
            false => Err(Refusal::new("protocol_error", "the handshake is not complete")),
        }
    }

    fn answer(&mut self, call_id: &str, result: &[u8], now: Time) {
        self.replies.outbox.answer(|out| rpc::write_result(out, call_id.as_bytes(), result), now);
    }
}
