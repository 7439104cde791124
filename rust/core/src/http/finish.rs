//! The words that providers use for why a reply ended.

/// What a finish reason means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model itself stopped.
    Natural,
    /// It was stopped at a limit on its length.
    Length,
    /// It was stopped for what it said.
    Filtered,
    /// It ended in an error that would come again.
    Failed,
    /// It ended in an error that may pass.
    Interrupted,
    Unknown,
}

impl Finish {
    pub fn of(reason: &str) -> Self {
        // Gemini adds words of its own after a colon.
        let word = reason.split(':').next().unwrap_or_default().to_ascii_lowercase();
        match &*word {
            "stop" | "end_turn" | "stop_sequence" | "tool_calls" | "tool_use" | "function_call" => {
                Self::Natural
            }
            "length" | "max_tokens" | "max_output_tokens" | "model_length" => Self::Length,
            "model_context_window_exceeded" | "repetition" => Self::Length,
            "content_filter"
            | "content-filter"
            | "content_filtered"
            | "blocklist"
            | "guardrail_intervened" => Self::Filtered,
            "prohibited_content" | "recitation" | "refusal" | "safety" | "sensitive" | "spii" => {
                Self::Filtered
            }
            "error" | "failed" | "malformed_function_call" | "function_call_filter" => Self::Failed,
            "abort" | "aborted" | "cancelled" | "canceled" | "timeout" => Self::Interrupted,
            "server_error" | "internal_error" | "network_error" => Self::Interrupted,
            "insufficient_system_resource" | "engine_overloaded" => Self::Interrupted,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Natural => "natural",
            Self::Length => "length",
            Self::Filtered => "content_filter",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_error(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted)
    }

    /// Whether the model was stopped before it had finished.
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Length | Self::Filtered)
    }
}
