//! The sidecar's side of the handshake, and the two answers that list its providers.

use super::Refusal;
use crate::json::{Value, write_string};
use crate::wire::handshake::{
    CAPABILITY, Extensions, VERSIONS, announce, protocol_id, version_fault,
};

/// What a sidecar calls itself, as WTF-8.
#[derive(Debug)]
pub struct Identity {
    pub name: Vec<u8>,
    pub version: Vec<u8>,
}

/// An answer that lacks only its list of providers: that to a hello, or to a catalog request.
#[derive(Debug)]
pub struct Listing {
    /// Whether to leave out the fields that some builds of the Go host lack, and so refuse.
    pub is_for_go_host: bool,
    /// The version of the protocol, if this answers a hello.
    agreed_version: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    AwaitingHello,
    Answered,
    Complete,
}

/// How far the handshake with one host has got.
#[derive(Debug)]
pub(super) struct Handshake {
    identity: Identity,
    max_frame_bytes: usize,
    stage: Stage,
    /// Whether the host's hello has offered seqlane's extensions.
    is_offered: bool,
    /// The host's extensions, once both sides have announced theirs. It stays `None` for a host
    /// that lacks any that a sidecar needs, which is then served as a Go host is.
    host: Option<Extensions>,
}

impl Handshake {
    pub fn new(identity: Identity, max_frame_bytes: usize) -> Self {
        let stage = Stage::AwaitingHello;
        Self { identity, max_frame_bytes, stage, is_offered: false, host: None }
    }

    pub fn is_complete(&self) -> bool {
        self.stage == Stage::Complete
    }

    pub fn is_offered(&self) -> bool {
        self.is_offered
    }

    pub fn host(&self) -> Option<Extensions> {
        self.host
    }

    /// Takes the params of the host's `initialize`.
    pub fn hello(&mut self, params: &str) -> Result<Listing, Refusal> {
        if self.stage != Stage::AwaitingHello {
            return Err(Refusal::new("protocol_error", "initialize was already answered"));
        }
        let [version, id, manifest] =
            Value(params).pick(["protocolVersion", "protocolId", "manifest"]);
        let is_asked_for =
            |ours: &u32| version.text() == ours.to_string() && id.text() == protocol_id(*ours);
        let agreed_version = VERSIONS.into_iter().find(is_asked_for);
        if agreed_version.is_none() {
            let spoken = VERSIONS.map(protocol_id).join(" and ");
            let reason = version_fault(&version.text());
            return Err(Refusal::new(reason, format!("this sidecar speaks {spoken}")));
        }
        self.is_offered = manifest.get("capabilities").lists(CAPABILITY);
        self.stage = Stage::Answered;
        Ok(Listing { is_for_go_host: !self.is_offered, agreed_version })
    }

    /// Takes the params of the host's `initialized`. Returns whether that completed the handshake.
    pub fn finish(&mut self, params: &str) -> bool {
        let is_due = self.stage == Stage::Answered;
        if is_due {
            self.stage = Stage::Complete;
            let host = Extensions::announced_in(params);
            self.host = host.filter(|host| self.is_offered && host.is_complete());
        }
        is_due
    }

    pub fn catalog(&self) -> Listing {
        Listing { is_for_go_host: self.host.is_none(), agreed_version: None }
    }

    /// The result that `listing` stands for. `providers` is a JSON array of descriptors.
    pub fn result(&self, listing: &Listing, providers: &[u8]) -> Vec<u8> {
        let Some(version) = listing.agreed_version else {
            return [br#"{"providers":"#, providers, b"}"].concat();
        };
        let mut result = format!(r#"{{"protocolVersion":"{version}","name":"#).into_bytes();
        write_string(&mut result, &self.identity.name);
        result.extend(br#","version":"#);
        write_string(&mut result, &self.identity.version);
        result.extend([br#","providers":"#, providers, br#","stateSchemaVersion":0"#].concat());
        if self.is_offered {
            result.push(b',');
            announce(&mut result, self.max_frame_bytes);
        }
        result.push(b'}');
        result
    }
}
