//! The members of a request that services name differently, or refuse.

use crate::json::{Json, Object};

/// How one service wants a request written.
#[derive(Debug)]
pub struct Spelling {
    pub name: &'static str,
    /// Where it is known to be spoken. A domain includes those under it.
    domains: &'static [&'static str],
    port: Option<u16>,
    /// The name of the token limit. With none, it is the caller's.
    pub(super) limit: Option<&'static str>,
    /// The name of a turn's reasoning. With none, reasoning is not sent.
    reasoning: Option<&'static str>,
    takes_reasoning_details: bool,
    needs_reasoning_with_calls: bool,
}

const COMMON: Spelling = Spelling {
    name: "common",
    domains: &[],
    port: None,
    limit: None,
    reasoning: Some("reasoning_content"),
    takes_reasoning_details: true,
    needs_reasoning_with_calls: false,
};

impl Spelling {
    pub const ALL: &[Self] = &[
        COMMON,
        Self {
            name: "openai",
            domains: &[
                "api.openai.com",
                "openai.azure.com",
                "cognitiveservices.azure.com",
                "services.ai.azure.com",
            ],
            limit: Some("max_completion_tokens"),
            ..COMMON
        },
        Self {
            name: "cerebras",
            domains: &["api.cerebras.ai"],
            reasoning: Some("reasoning"),
            takes_reasoning_details: false,
            ..COMMON
        },
        Self {
            name: "deepseek",
            domains: &["api.deepseek.com"],
            limit: Some("max_tokens"),
            needs_reasoning_with_calls: true,
            ..COMMON
        },
        Self {
            name: "groq",
            domains: &["api.groq.com"],
            reasoning: Some("reasoning"),
            takes_reasoning_details: false,
            ..COMMON
        },
        Self {
            name: "mistral",
            domains: &["api.mistral.ai"],
            limit: Some("max_tokens"),
            reasoning: None,
            takes_reasoning_details: false,
            ..COMMON
        },
        Self {
            name: "ollama",
            domains: &["ollama.com"],
            port: Some(11434),
            limit: Some("max_tokens"),
            reasoning: Some("reasoning"),
            ..COMMON
        },
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|spelling| spelling.name == name)
    }

    /// The spelling of the service at an address. `port` is `None` if the URL names none.
    pub fn at(host: &str, port: Option<u16>) -> &'static Self {
        let is_in = |domain: &&str| {
            host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        let is_there =
            |each: &&Self| each.domains.iter().any(is_in) || port.is_some() && each.port == port;
        Self::ALL.iter().find(is_there).unwrap_or(&COMMON)
    }

    /// Gives a turn's reasoning the names that the service takes.
    pub(super) fn respell<V>(&self, turn: &mut Object<'_, V>) {
        let needs_text = self.needs_reasoning_with_calls && turn.get("tool_calls").is_truthy();
        if !self.takes_reasoning_details {
            turn.remove("reasoning_details");
        }
        let text = match turn.remove("reasoning_content") {
            Json::Null => needs_text.then(|| "".into()),
            text => Some(text),
        };
        if let Some(name) = self.reasoning.filter(|name| !turn.has(name)) {
            turn.set_some(name, text);
        }
    }
}
