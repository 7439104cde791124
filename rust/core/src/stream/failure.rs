//! The record of why a stream or a call failed. It travels whole, so that nobody has to recover
//! its parts from a message.

use std::borrow::Cow;
use std::time::Duration;

use super::chunk::ChunkError;

/// The most characters of a message that are kept. Users are shown fewer, because redaction has to
/// see past the cut to recognize a secret that spans it.
pub const MAX_ERROR_CHARS: usize = 32 << 10;
/// The most characters that are kept of a code, a type or a parameter's name.
const MAX_LABEL_CHARS: usize = 2 << 10;
/// The largest error object that is kept. A larger one is dropped, as part of it would not be JSON.
const MAX_BODY_BYTES: usize = 64 << 10;

/// Why a stream or a call failed. Its texts may quote a peer, and are not yet redacted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Failure {
    /// A stable word for the kind of failure. Empty if a peer refused a call and gave none.
    pub reason: Cow<'static, str>,
    pub message: String,
    /// The provider's own code for the error.
    pub code: String,
    /// The provider's own class of error, such as `invalid_request_error`.
    pub r#type: String,
    /// An HTTP status.
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// The member of the request that the provider blames.
    pub param: String,
    /// An endpoint's whole error object, as JSON text.
    pub body: String,
    /// Whether `message` may be shown to whoever made the request. `None` if its sender did not say.
    pub is_public: Option<bool>,
}

impl Failure {
    /// The `reason` when a provider refuses a request, and would refuse it again.
    pub const PROVIDER_FAILED: &str = "provider_failed";
    /// The `reason` when a provider was cut off or overloaded, and may be asked again.
    pub const PROVIDER_INTERRUPTED: &str = "provider_interrupted";

    pub fn new(reason: impl Into<Cow<'static, str>>, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), ..Self::default() }
    }

    /// A provider's failure, in its own words.
    pub fn of_provider(is_interruption: bool, message: impl Into<String>) -> Self {
        let reason =
            if is_interruption { Self::PROVIDER_INTERRUPTED } else { Self::PROVIDER_FAILED };
        Self::new(reason, message)
    }

    /// The failure of an open that was answered with `accepted: false`.
    pub fn declined() -> Self {
        Self::new("declined", "the provider declined the request")
    }

    pub fn is_interruption(&self) -> bool {
        self.reason == Self::PROVIDER_INTERRUPTED
    }

    /// Cuts the texts to fixed lengths, because a failure is kept outside every memory budget.
    pub(crate) fn bound(&mut self) {
        self.message = cut(&self.message, MAX_ERROR_CHARS);
        for label in [&mut self.code, &mut self.r#type, &mut self.param] {
            *label = cut(label, MAX_LABEL_CHARS);
        }
        if self.body.len() > MAX_BODY_BYTES {
            self.body = String::new();
        }
    }
}

impl From<&ChunkError> for Failure {
    fn from(ChunkError { code, message }: &ChunkError) -> Self {
        let message = cut(message, MAX_ERROR_CHARS);
        let failure = Self::of_provider(code == Self::PROVIDER_INTERRUPTED, message);
        Self { code: cut(code, MAX_LABEL_CHARS), ..failure }
    }
}

/// The first `max_chars` characters of `text`.
pub(crate) fn cut(text: &str, max_chars: usize) -> String {
    text[..text.char_indices().nth(max_chars).map_or(text.len(), |(at, _)| at)].to_owned()
}
