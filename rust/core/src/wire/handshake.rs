//! What a host and a sidecar agree on as they meet: the protocol's version, and seqlane's extensions.

use crate::json::{Value, write_int, write_string};

/// The versions of the protocol that both sides speak.
pub const VERSIONS: [u32; 2] = [1, 2];
/// The environment variable in which a host tells a sidecar its plugin id.
pub const PLUGIN_NAME_VARIABLE: &str = "REASONIX_PLUGIN_NAME";
/// A host offers the extensions by listing this among its manifest's capabilities.
pub(crate) const CAPABILITY: &str = "seqlane/1";

const EXTENSION_NAMES: [&str; 6] = ["options", "metadata", "errors", "credit", "events", "runs"];

/// What a peer with seqlane's extensions has agreed to. Such a peer takes any number of calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extensions {
    pub options: bool,
    pub metadata: bool,
    pub errors: bool,
    pub credit: bool,
    pub events: bool,
    pub runs: bool,
    /// The largest frame that the peer reads.
    pub max_frame_bytes: usize,
}

impl Extensions {
    /// Reads the member `seqlane` of a peer's JSON object. A malformed one counts as none.
    pub(crate) fn announced_in(object: &str) -> Option<Self> {
        let [names, limit] = Value(object).get("seqlane").pick(["extensions", "maxFrameBytes"]);
        let limit = limit.digits().filter(|&limit| limit > 1 && names.is_array())?;
        let [options, metadata, errors, credit, events, runs] =
            EXTENSION_NAMES.map(|name| names.lists(name));
        let max_frame_bytes = limit.min(isize::MAX as u64) as usize;
        Some(Self { options, metadata, errors, credit, events, runs, max_frame_bytes })
    }

    /// Whether the peer has every extension, not counting `runs`, which only adds speed.
    pub(crate) fn is_complete(self) -> bool {
        self.options && self.metadata && self.errors && self.credit && self.events
    }
}

/// Appends the member `seqlane`, by which this side announces every extension.
pub(crate) fn announce(out: &mut Vec<u8>, max_frame_bytes: usize) {
    out.extend(br#""seqlane":{"extensions":"#);
    for (index, name) in EXTENSION_NAMES.iter().enumerate() {
        out.push(if index == 0 { b'[' } else { b',' });
        write_string(out, name.as_bytes());
    }
    out.extend(br#"],"maxFrameBytes":"#);
    write_int(out, max_frame_bytes);
    out.push(b'}');
}

pub(crate) fn protocol_id(version: u32) -> String {
    format!("reasonix.extension.v{version}")
}

/// The reason for refusing a peer whose `protocolVersion` is this string, which is empty if it sent none.
pub(crate) fn version_fault(version: &str) -> &'static str {
    if Value(version).digits().is_some() { "unsupported_version" } else { "protocol_error" }
}
