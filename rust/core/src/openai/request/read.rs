//! Reads a client's body as a request.

use std::borrow::Cow;

use super::LIMIT_NAMES;
use super::path::{BadRequest, Path, excerpt};
use super::read_turn::read_message;
use crate::json::{Json, Object, Type, View};
use crate::openai::fields::{FunctionCall, Message, Request, Tool, ToolType, no_parameters};
use crate::openai::layout;

const BODY: Path<'_> = Path::Top("the body");

/// These say where the request goes and how it is answered, which is the gateway's business.
const FOR_THE_GATEWAY: [(&str, Type); 4] = [
    ("model", Type::String),
    ("stream", Type::Bool),
    ("stream_options", Type::Object),
    ("reasoning_effort", Type::String),
];

/// What these ask for comes back only from a provider that reads layouts.
const BEYOND_TEXT: [&str; 3] = ["logprobs", "top_logprobs", "audio"];

/// Makes the caller's values out of pieces of its own body. It may refuse one, by its own rules.
pub trait Maker<V> {
    type Error;

    fn plain(&self, json: Json<'_, V>) -> Result<V, Self::Error>;
    /// A string that holds `json` as compact JSON.
    fn encoded(&self, json: Json<'_, V>) -> Result<V, Self::Error>;
    fn joined(&self, strings: Vec<V>, separator: &str) -> Result<V, Self::Error>;
    fn call(&self, call: FunctionCall<V>) -> Result<V, Self::Error>;
    fn message(&self, message: Message<V, V>) -> Result<V, Self::Error>;
    fn tool(&self, tool: Tool<V>) -> Result<V, Self::Error>;
    fn request(&self, request: Request<V, V, V>) -> Result<V, Self::Error>;
}

/// Makes the request for `body`. Parameters with no field of their own become its options.
pub fn read_request<V: View, M: Maker<V>>(maker: &M, body: &V) -> Result<V, BadRequest<M::Error>> {
    BODY.require(body, Type::Object)?;
    let mut rest = Parameters::of(body);
    rest.take_what_no_request_has()?;
    let messages = Path::Top("messages")
        .read_each(&rest.take("messages"), |path, turn| read_message(maker, path, turn))?;
    if messages.is_empty() {
        return Err(Path::Top("messages").invalid("must not be empty"));
    }
    let tools = Path::Top("tools")
        .read_each(&rest.take("tools"), |path, tool| read_tool(maker, path, tool))?;

    // A field takes these members under another name.
    let mut form = Object::default();
    for name in ["user", LIMIT_NAMES[0]] {
        form.set_some(name, rest.get(name).map(|_| Json::Null));
    }
    let user = rest.take("user");
    Path::Top("user").allow(&user, Type::String)?;
    let mut metadata = Object::default();
    metadata.set_some("user", Json::if_truthy(&user));

    let unless_empty = |object: Object<'_, V>| match object.is_empty() {
        true => Ok(V::null()),
        false => BODY.made(maker.plain(object.into())),
    };
    let request = Request {
        messages,
        tools,
        temperature: rest.take("temperature"),
        max_tokens: rest.take_limit()?,
        response_format: rest.take_plain_format()?,
        layout: BODY.made(maker.encoded(layout::of(form.into(), rest.needs().map(Into::into))))?,
        metadata: unless_empty(metadata)?,
        options: unless_empty(rest.0)?,
    };
    BODY.made(maker.request(request))
}

/// The members of a body that are not null, and that no field has taken yet.
struct Parameters<V>(Object<'static, V>);

impl<V: View> Parameters<V> {
    fn of(body: &V) -> Self {
        Self(Object::of(body, |_, value| !value.is_null()))
    }

    fn get(&self, name: &str) -> Option<&V> {
        if let Json::Given(value) = self.0.get(name) { Some(value) } else { None }
    }

    fn take(&mut self, name: &str) -> V {
        if let Json::Given(value) = self.0.remove(name) { value } else { V::null() }
    }

    fn take_what_no_request_has<E>(&mut self) -> Result<(), BadRequest<E>> {
        for (name, expected) in FOR_THE_GATEWAY {
            Path::Top(name).allow(&self.take(name), expected)?;
        }
        let replies = self.take("n");
        if !replies.is_null() && replies.count() != Some(1) {
            return Err(Path::Top("n").invalid("must be 1: a request has one reply"));
        }
        match ["functions", "function_call"].into_iter().find(|name| self.take(name).is_truthy()) {
            Some(name) => Err(Path::Top(name).invalid("is not supported: use tools")),
            None => Ok(()),
        }
    }

    fn take_limit<E>(&mut self) -> Result<u64, BadRequest<E>> {
        LIMIT_NAMES.into_iter().try_rfold(0, |limit, name| match self.take(name) {
            given if given.is_null() => Ok(limit),
            given => (given.count().filter(|count| *count > 0 && given.is(Type::Number)))
                .ok_or_else(|| Path::Top(name).invalid("must be a whole number above zero")),
        })
    }

    /// Takes a format that is only a type, as every sidecar has a field for that.
    fn take_plain_format<E>(&mut self) -> Result<V, BadRequest<E>> {
        let path = Path::Top("response_format");
        let Some(format) = self.get("response_format") else { return Ok(V::null()) };
        path.require(format, Type::Object)?;
        if format.size() != 1 || Object::of(format, |name, _| name == b"type").is_empty() {
            return Ok(V::null());
        }
        let kind = self.take("response_format").member("type");
        path.member("type").require(&kind, Type::String).map(|()| kind)
    }

    /// Names the first output that is asked for besides text, and drops those that are turned off.
    fn needs(&mut self) -> Option<&'static str> {
        for name in BEYOND_TEXT {
            if self.get(name).is_some_and(|value| !value.is_truthy()) {
                self.take(name);
            }
        }
        let is_text = |list: &V| list.size() == 1 && list.items().any(|each| each.is_word("text"));
        match self.get("modalities").is_none_or(is_text) {
            true => BEYOND_TEXT.into_iter().find(|name| self.0.has(name)),
            false => Some("modalities other than text"),
        }
    }
}

/// Reads a tool. One that the endpoint runs itself has only its type for a name.
fn read_tool<V: View, M: Maker<V>>(
    maker: &M,
    path: &Path<'_>,
    tool: &V,
) -> Result<V, BadRequest<M::Error>> {
    let given_type = tool.member("type");
    path.member("type").allow(&given_type, Type::String)?;
    let kind = ToolType::of(&given_type);
    let (type_name, inner) = match kind {
        Some(kind) => (Cow::from(kind.name()), tool.member(kind.name())),
        None => (excerpt(&given_type).into(), V::null()),
    };
    let inner_path = path.member(&type_name);
    let [mut name, mut description, mut parameters, strict] =
        inner.pick(["name", "description", "parameters", "strict"]);
    if kind.is_some() {
        inner_path.require(&inner, Type::Object)?;
        inner_path.member("name").require(&name, Type::String)?;
    } else {
        name = given_type.clone();
    }
    inner_path.member("description").allow(&description, Type::String)?;
    inner_path.member("strict").allow(&strict, Type::Bool)?;

    let is_plain = (tool.size(), inner.size()) == (2, 3 + usize::from(strict.is_truthy()))
        && given_type.is_word("function")
        && !description.is_null()
        && !parameters.is_null();
    let needs = (kind != Some(ToolType::Function)).then(|| format!("a tool of type '{type_name}'"));
    if description.is_null() {
        description = path.made(maker.plain("".into()))?;
    }
    if parameters.is_null() {
        parameters = path.made(maker.plain(no_parameters()))?;
    }
    let layout = match is_plain {
        true => V::null(),
        false => path.made(maker.encoded(layout::of(layout::cut_tool(tool), needs)))?,
    };
    inner_path.made(maker.tool(Tool { name, description, parameters, strict, layout }))
}
