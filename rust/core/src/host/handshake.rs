//! The host's side of the handshake: its hello, the check on the answer, and its last word.

use std::time::Duration;

use super::{Connection, RequestKey};
use crate::json::{self, Value, write_string};
use crate::wire::handshake::{CAPABILITY, Extensions, announce, protocol_id, version_fault};
use crate::wire::rpc;
use crate::{Failure, LoopTime};

/// What a host says of itself in its `initialize` request.
#[derive(Clone, Copy, Debug)]
pub struct Hello<'a> {
    pub version: u32,
    pub session_id: &'a str,
    /// The working directory, as WTF-8.
    pub workspace: &'a [u8],
    /// What the plugin's manifest declares, as a JSON object. It may be empty.
    pub declared: &'a str,
}

/// How far the handshake has got.
#[derive(Clone, Copy, Debug)]
pub(super) enum Greeting {
    Sent { request: RequestKey, version: u32 },
    Answered(Option<Extensions>),
}

impl Connection {
    /// Queues the hello. Its request fails if the peer answers with another version. If it succeeds
    /// and the caller accepts the peer's providers, [`Self::finish_handshake`] comes next.
    pub fn greet(
        &mut self,
        request: RequestKey,
        hello: Hello<'_>,
        timeout: Duration,
        now: LoopTime,
    ) {
        self.greeting = Some(Greeting::Sent { request, version: hello.version });
        self.request(request, rpc::INITIALIZE, &hello.params(), timeout, now);
    }

    /// Tells the peer that the handshake is over, and announces the extensions to one that has any.
    /// `max_frame_bytes` is the largest frame that this host reads.
    pub fn finish_handshake(&mut self, max_frame_bytes: usize) {
        let Some(Greeting::Answered(extensions)) = self.greeting.take() else { return };
        let mut params = b"{".to_vec();
        if extensions.is_some() {
            announce(&mut params, max_frame_bytes);
        }
        params.push(b'}');
        self.notify(rpc::INITIALIZED, &params);
        self.start(extensions);
    }

    /// Takes the result of a request. If that was the hello, returns anything that is wrong with it.
    pub(super) fn check_greeting(
        &mut self,
        answered: RequestKey,
        result: &[u8],
    ) -> Option<Failure> {
        let Some(Greeting::Sent { request, version }) = self.greeting else { return None };
        if request != answered {
            return None;
        }
        let result = json::lossy(result);
        self.greeting = Some(Greeting::Answered(Extensions::announced_in(&result)));
        version_mismatch(Value(&result).get("protocolVersion"), version)
    }
}

impl Hello<'_> {
    fn params(self) -> Vec<u8> {
        let Self { version, session_id, workspace, .. } = self;
        // A v1 sidecar refuses the whole request if it sees a v2 field.
        let v2_only = if version >= 2 { r#","dependencySchemaVersion":1"# } else { "" };
        let (ours, id) = (format!(r#""protocolVersion":"{version}""#), protocol_id(version));
        let manifest = self.manifest();
        let mut params =
            format!(r#"{{{ours},"protocolId":"{id}","manifest":{manifest}"#).into_bytes();
        params.extend(br#","session":{"sessionId":"#);
        write_string(&mut params, session_id.as_bytes());
        params.extend(br#","workspaceRoot":"#);
        write_string(&mut params, workspace);
        params
            .extend(br#","generation":1},"capabilities":{"contentRefs":true,"uiHost":"headless","#);
        params.extend(format!("{ours}{v2_only}}}{v2_only}}}").bytes());
        params
    }

    /// The declared manifest, with the offer of the extensions added to its capabilities.
    fn manifest(self) -> String {
        let (mut capabilities, mut others) = (Value(r#"["providers"]"#), String::new());
        Value(self.declared).members(|key, value| match key {
            b"capabilities" => capabilities = value,
            _ => others += &format!(r#","{}":{}"#, json::lossy(key), value.0),
        });
        let capabilities: String = capabilities.items().flat_map(|name| [name.0, ","]).collect();
        format!(r#"{{"capabilities":[{capabilities}"{CAPABILITY}"]{others}}}"#)
    }
}

fn version_mismatch(theirs: Value<'_>, ours: u32) -> Option<Failure> {
    let named = theirs.text();
    let answer = match () {
        () if named == ours.to_string() => return None,
        () if theirs.is_string() => format!("protocol version '{named}'"),
        () if theirs.is_missing() => "no protocol version".into(),
        () => format!("protocol version {}", theirs.0),
    };
    let fault = format!("answered with {answer}, not '{ours}'");
    Some(Failure::new(version_fault(&named), fault))
}
