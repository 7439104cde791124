//! Mends an endpoint's JSON where it is not standard, and cuts down an error that is too long.

use std::borrow::Cow;

use crate::json::{Json, Malformed, Reader, Scratch, Value, write_string};
use crate::stream::failure::{MAX_ERROR_CHARS, cut};

/// [`abridge`] keeps a value of up to this size as it is.
const SMALL_BYTES: usize = 2 << 10;
/// No provider nests its error object more deeply than this.
const ABRIDGED_DEPTH: usize = 4;

/// An endpoint's JSON as a tree, which is null if `text` is not JSON even [`without_nan`].
pub(crate) fn parse_loosely<V>(text: &str) -> Json<'_, V> {
    let mended = || Some(Json::parse(&without_nan(text)?).ok()?.into_owned());
    Json::parse(text).ok().or_else(mended).unwrap_or_default()
}

/// `text` with `null` for each `NaN` and `Infinity`, which servers in Python write for numbers such
/// as a log probability. `None` if it has neither.
pub(super) fn without_nan(text: &str) -> Option<String> {
    let (mut mended, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(found) = memchr::memchr3(b'"', b'N', b'I', &text.as_bytes()[at..]) {
        at += found;
        let rest = &text[at..];
        if let Some(word) = ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
            mended.extend([text[copied..at].trim_end_matches('-'), "null"]);
            at += word.len();
            copied = at;
        } else {
            at += Reader::new(rest).skip().ok()?.len();
        }
    }
    (copied > 0).then(|| mended + &text[copied..])
}

/// An error event or answer, cut down if it is over `max_bytes`. An object stays valid JSON of at
/// most about twice that size. It keeps its small members, among which are the code and
/// the type, and the start of its message.
pub(super) fn abridge(text: &str, max_bytes: usize) -> String {
    let mut out = Vec::new();
    if text.len() <= max_bytes || write_abridged(&mut out, text, max_bytes, ABRIDGED_DEPTH).is_err()
    {
        return cut(text, max_bytes);
    }
    String::from_utf8_lossy(&out).into_owned()
}

fn write_abridged(
    out: &mut Vec<u8>,
    object: &str,
    max_bytes: usize,
    depth: usize,
) -> Result<(), Malformed> {
    let start = out.len();
    out.push(b'{');
    Value::read_object(object, |key, value| {
        let before = out.len();
        if before > 2 * max_bytes || key.len() > SMALL_BYTES {
            return;
        }
        out.extend((before > start + 1).then_some(b','));
        write_string(out, &key);
        out.push(b':');
        let is_message = matches!(&*key, b"message" | b"error" | b"errorText" | b"detail");
        let inner = value.items().next().unwrap_or(value);
        if value.0.len() <= SMALL_BYTES {
            out.extend(value.0.as_bytes());
        } else if value.is_string() && is_message && before < max_bytes {
            write_string(out, start_of(value).as_bytes());
        } else if inner.is_object() && depth > 0 {
            out.extend(value.is_array().then_some(b'['));
            _ = write_abridged(out, inner.0, max_bytes, depth - 1);
            out.extend(value.is_array().then_some(b']'));
        } else {
            out.truncate(before);
        }
    })?;
    out.push(b'}');
    Ok(())
}

/// The start of a long string. The rest is not unescaped.
fn start_of(string: Value<'_>) -> String {
    // A cut inside a character or an escape is no string, and is moved back.
    let mut ends = (1..=(string.0.len() - 1).min(MAX_ERROR_CHARS)).rev();
    let start = ends.find_map(|end| {
        let closed = [string.0.get(..end)?, "\""].concat();
        Reader::new(&closed).text(&mut Scratch::default()).ok().map(Cow::into_owned)
    });
    start.unwrap_or_default()
}
