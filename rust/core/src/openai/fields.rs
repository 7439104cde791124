//! The fields of seqlane's dataclasses, and how the format spells those that several parts share.
//!
//! Each `V` is the caller's own value. In one that is to be made, a null field has its default.

use std::borrow::Cow;

use crate::Usage;
use crate::http::NO_ARGUMENTS;
use crate::json::{Json, Object, Type, View, object};

/// The types of the parts of a `content` array that hold text, each in a member of that name.
pub(super) const TEXT_PARTS: [&str; 2] = ["text", "refusal"];
pub(super) const IMAGE_PART: &str = "image_url";

/// A request for one reply. While one is being made, its messages and tools are made already.
pub struct Request<V, M = Message<V>, T = Tool<V>> {
    pub messages: Vec<M>,
    pub tools: Vec<T>,
    pub temperature: V,
    pub max_tokens: u64,
    pub response_format: V,
    pub options: V,
    pub metadata: V,
    pub layout: V,
}

/// One turn of a conversation. While one is being made, its calls are made already.
pub struct Message<V, C = FunctionCall<V>> {
    pub role: V,
    pub content: V,
    pub images: Vec<V>,
    pub reasoning: V,
    pub signature: V,
    pub tool_calls: Vec<C>,
    pub tool_call_id: V,
    pub name: V,
    pub layout: V,
}

/// A whole [`ToolCall`](crate::ToolCall), in the caller's values.
pub struct FunctionCall<V> {
    pub id: V,
    pub name: V,
    pub arguments: V,
    pub thought_signature: V,
}

/// A tool that the model may call.
pub struct Tool<V> {
    pub name: V,
    pub description: V,
    pub parameters: V,
    pub strict: V,
    pub layout: V,
}

/// A whole reply.
pub struct Reply<'a, V> {
    pub text: V,
    pub reasoning: V,
    pub signature: V,
    pub tool_calls: Vec<FunctionCall<V>>,
    pub usage: Option<Usage>,
    /// The data of its `event` chunks.
    pub events: &'a [Cow<'a, str>],
    pub finish_reason: &'a str,
}

/// The `type` of a tool that the client runs, or of a call of one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ToolType {
    Function,
    Custom,
}

impl ToolType {
    /// Reads a `type` member. It is `None` for a tool that the endpoint runs itself.
    pub fn of(member: &impl View) -> Option<Self> {
        match &*member.wtf8() {
            b"" | b"function" => Some(Self::Function),
            b"custom" => Some(Self::Custom),
            _ => None,
        }
    }

    pub fn choose<T>(self, for_function: T, for_custom: T) -> T {
        match self {
            Self::Function => for_function,
            Self::Custom => for_custom,
        }
    }

    /// The type's name, which is also that of the member that describes the tool or the call.
    pub fn name(self) -> &'static str {
        self.choose("function", "custom")
    }

    /// The member that has a call's input.
    pub fn input(self) -> &'static str {
        self.choose("arguments", "input")
    }

    /// The input of a call that has none. Servers and clients fail on empty `arguments`.
    pub fn no_input(self) -> &'static str {
        self.choose(NO_ARGUMENTS, "")
    }
}

impl<V: View> FunctionCall<V> {
    /// The call as an item of `tool_calls`, with `signature` for its own.
    pub(super) fn to_object<'a>(&self, signature: &V) -> Object<'a, V> {
        let arguments = Json::if_truthy(&self.arguments).unwrap_or(NO_ARGUMENTS.into());
        let function = object! { "name": Json::Given(self.name.clone()), "arguments": arguments };
        let mut call = object! { "id": Json::Given(self.id.clone()), "type": "function", "function": function };
        call.set_some("extra_content", Json::if_truthy(signature).map(extra_content));
        call
    }
}

/// A call's `extra_content`, which has the signature that must go back to the model with it.
pub(super) fn extra_content<V>(thought_signature: Json<'_, V>) -> Object<'_, V> {
    object! { "google": object! { "thought_signature": thought_signature } }
}

/// The signature in a call's `extra_content`, or null.
pub(super) fn thought_signature<V: View>(extra_content: &V) -> V {
    let vendor = extra_content.pick(["google", "vertex"]).into_iter().find(V::is_truthy);
    let signature = vendor.map(|vendor| vendor.member("thought_signature"));
    signature.filter(V::has_text).unwrap_or_else(V::null)
}

/// The parts of a `content` array that has a text, if any, and then images.
pub(super) fn content_parts<'a, V: View>(text: &V, images: &[V]) -> Vec<Json<'a, V>> {
    let text = Json::if_truthy(text).map(|text| object! { "type": "text", "text": text });
    let images = images.iter().map(|url| {
        object! { "type": IMAGE_PART, IMAGE_PART: object! { "url": Json::Given(url.clone()) } }
    });
    text.into_iter().chain(images).map(Json::from).collect()
}

/// The schema of a tool whose client gave it none.
pub(super) fn no_parameters<'a, V>() -> Json<'a, V> {
    object! { "type": "object", "properties": Object::default() }.into()
}

pub(super) fn is_no_parameters(schema: &impl View) -> bool {
    schema.is(Type::Object) && schema.size() == 2 && {
        let [kind, properties] = schema.pick(["type", "properties"]);
        kind.is_word("object") && properties.is(Type::Object) && properties.size() == 0
    }
}
