//! Reads a client's body as a request.

use std::borrow::Cow;

use super::path::{BadRequest, Path, excerpt};
use super::read_turn::read_message;
use crate::json::{Json, Object, Type, View, is_among};
use crate::openai::fields::{FunctionCall, Message, Request, Tool, ToolType, no_parameters};
use crate::openai::layout;

const BODY: Path<'_> = Path::Top("the body");

/// The members of a body that never become options. The first four say where the request goes and
/// how it is answered, which is the gateway's business.
#[rustfmt::skip]
const NO_OPTIONS: [&str; 13] = [
    "model", "stream", "stream_options", "reasoning_effort", "n", "functions", "function_call",
    "messages", "tools", "user", "temperature", "max_tokens", "max_completion_tokens",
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
    let [unused @ .., messages, tools, user, temperature, old_limit, limit] = body.pick(NO_OPTIONS);
    check_unused(unused)?;
    let messages =
        Path::Top("messages").read_each(&messages, |path, turn| read_message(maker, path, turn))?;
    if messages.is_empty() {
        return Err(Path::Top("messages").invalid("must not be empty"));
    }
    let tools = Path::Top("tools").read_each(&tools, |path, tool| read_tool(maker, path, tool))?;
    Path::Top("user").allow(&user, Type::String)?;
    let old_max_tokens = read_limit("max_tokens", &old_limit)?;
    let max_tokens = read_limit("max_completion_tokens", &limit)?.or(old_max_tokens).unwrap_or(0);
    let mut options = Options::of(body);
    let response_format = options.take_plain_format()?;

    // A field takes these members under another name.
    let mut form = Object::default();
    for (name, value) in [("user", &user), ("max_completion_tokens", &limit)] {
        form.set_some(name, (!value.is_null()).then_some(Json::Null));
    }
    let layout = BODY.made(maker.encoded(layout::of(form.into(), options.needs())))?;
    let mut metadata = Object::default();
    metadata.set_some("user", Json::if_truthy(&user));
    let mapping = |object: Object<'_, V>| match object.is_empty() {
        true => Ok(V::null()),
        false => BODY.made(maker.plain(object.into())),
    };
    let (options, metadata) = (mapping(options.0)?, mapping(metadata)?);
    BODY.made(maker.request(Request {
        messages,
        tools,
        temperature,
        max_tokens,
        response_format,
        options,
        metadata,
        layout,
    }))
}

/// Checks the first of [`NO_OPTIONS`], which no request holds.
fn check_unused<V: View, E>(members: [V; 7]) -> Result<(), BadRequest<E>> {
    let [model, stream, stream_options, effort, replies, functions, function_call] = members;
    Path::Top("model").allow(&model, Type::String)?;
    Path::Top("stream").allow(&stream, Type::Bool)?;
    Path::Top("stream_options").allow(&stream_options, Type::Object)?;
    Path::Top("reasoning_effort").allow(&effort, Type::String)?;
    if !replies.is_null() && replies.count() != Some(1) {
        return Err(Path::Top("n").invalid("must be 1: a request has one reply"));
    }
    for (name, value) in [("functions", functions), ("function_call", function_call)] {
        if value.is_truthy() {
            return Err(Path::Top(name).invalid("is not supported: use tools"));
        }
    }
    Ok(())
}

fn read_limit<E>(name: &str, limit: &impl View) -> Result<Option<u64>, BadRequest<E>> {
    match limit.count() {
        _ if limit.is_null() => Ok(None),
        Some(count @ 1..) if limit.is(Type::Number) => Ok(Some(count)),
        _ => Err(Path::Top(name).invalid("must be a whole number above zero")),
    }
}

/// The members of a body that have no field, and say something.
struct Options<V>(Object<'static, V>);

impl<V: View> Options<V> {
    fn of(body: &V) -> Self {
        Self(Object::of(body, |name, value| {
            let is_turned_off = || is_among(name, &BEYOND_TEXT) && !value.is_truthy();
            !is_among(name, &NO_OPTIONS) && !value.is_null() && !is_turned_off()
        }))
    }

    fn get(&self, name: &str) -> Option<&V> {
        if let Json::Given(value) = self.0.get(name) { Some(value) } else { None }
    }

    /// Takes a format that is only a type, as every sidecar has a field for that.
    fn take_plain_format<E>(&mut self) -> Result<V, BadRequest<E>> {
        let path = Path::Top("response_format");
        let Some(format) = self.get("response_format") else { return Ok(V::null()) };
        path.require(format, Type::Object)?;
        if format.size() != 1 || !Object::of(format, |_, _| true).has("type") {
            return Ok(V::null());
        }
        let kind = format.member("type");
        self.0.remove("response_format");
        path.member("type").require(&kind, Type::String).map(|()| kind)
    }

    /// Names the first output that is asked for besides text.
    fn needs(&self) -> Option<String> {
        let is_text = |list: &V| list.size() == 1 && list.items().any(|each| each.is_word("text"));
        match self.get("modalities").is_none_or(is_text) {
            true => BEYOND_TEXT.into_iter().find(|name| self.0.has(name)).map(String::from),
            false => Some("modalities other than text".into()),
        }
    }
}

/// Reads a tool. One that the endpoint runs itself has only its type for a name.
fn read_tool<V: View, M: Maker<V>>(
    maker: &M,
    path: &Path<'_>,
    tool: &V,
) -> Result<V, BadRequest<M::Error>> {
    let [given_type, function, custom] = tool.pick(["type", "function", "custom"]);
    path.member("type").allow(&given_type, Type::String)?;
    let kind = ToolType::of(&given_type);
    let (type_name, inner) = match kind {
        Some(kind) => (Cow::from(kind.name()), kind.choose(function, custom)),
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
