//! Reads an endpoint's JSON, in which any member may be missing, null or of another type.

use std::borrow::Cow;
use std::iter;

use crate::json::{Json, Malformed, Reader, Scratch, Type, write_string};
use crate::stream::chunk::MAX_INT;
use crate::stream::failure::{MAX_ERROR_CHARS, cut};

/// How far [`Value::is_blank`] looks into containers. Anything deeper counts as content.
const BLANK_DEPTH: usize = 4;
/// [`abridge`] keeps a value of up to this size as it is.
const SMALL_BYTES: usize = 2 << 10;
/// No provider nests its error object more deeply than this.
const ABRIDGED_DEPTH: usize = 4;

/// The text of a valid JSON value, or nothing for one that is missing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Value<'a>(pub &'a str);

impl<'a> Value<'a> {
    /// Checks that `text` is an object, and gives each of its members to `take`.
    pub fn read_object(
        text: &'a str,
        mut take: impl FnMut(Cow<'a, [u8]>, Self),
    ) -> Result<(), Malformed> {
        let mut reader = Reader::new(text);
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            take(key, Self(reader.skip()?));
        }
        reader.end()
    }

    /// Gives each member to `take`, if this is an object.
    pub fn members(self, mut take: impl FnMut(&[u8], Self)) {
        _ = Self::read_object(self.0, |key, value| take(&key, value));
    }

    /// The members with these names, found in one pass.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        let mut found = [Self::default(); N];
        self.members(|key, value| {
            if let Some(place) = names.iter().position(|name| name.as_bytes() == key) {
                found[place] = value;
            }
        });
        found
    }

    pub fn get(self, name: &str) -> Self {
        self.pick([name])[0]
    }

    /// The items of an array. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut reader = Reader::new(self.0);
        let is_array = reader.begin_array().is_ok();
        iter::from_fn(move || (is_array && reader.next_item().ok()?).then(|| reader.skip().ok())?)
            .map(Self)
    }

    /// The text of a string. Any other value has none.
    pub fn text(self) -> Cow<'a, str> {
        match self.is_string() {
            true => Reader::new(self.0).text(&mut Scratch::default()).unwrap_or_default(),
            false => Cow::default(),
        }
    }

    /// Like [`Self::text`], but keeps half of a surrogate pair, as the next delta may have the rest.
    #[inline]
    pub fn wtf8<'s>(self, scratch: &'s mut Scratch) -> &'s [u8]
    where
        'a: 's,
    {
        Reader::new(self.0).string(scratch).unwrap_or_default()
    }

    /// The value of a number that can be a count.
    pub fn count(self) -> Option<u64> {
        let count = self.0.parse().ok().or_else(|| {
            self.0.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number as u64)
        });
        count.filter(|count| *count <= MAX_INT)
    }

    /// The position of a choice, a block or a call. Some servers write it as a string.
    pub fn index(self) -> Option<u64> {
        Self(self.0.trim_matches('"')).count()
    }

    pub fn is_missing(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_string(self) -> bool {
        self.0.starts_with('"')
    }

    /// Whether this is a string that is not empty.
    pub fn has_text(self) -> bool {
        self.is_string() && self.0.len() > 2
    }

    pub fn is_array(self) -> bool {
        self.0.starts_with('[')
    }

    pub fn has_items(self) -> bool {
        self.0.strip_prefix('[').is_some_and(|rest| !rest.trim_ascii_start().starts_with(']'))
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    /// Whether it is missing, null, false or empty, or holds nothing but such values. It reads no
    /// further than the first value that is something.
    #[inline]
    pub fn is_blank(self) -> bool {
        match self.0.as_bytes() {
            [b'[' | b'{', ..] => self.skip_blank(&mut Reader::new(self.0), BLANK_DEPTH).is_some(),
            [] | [b'n' | b'f', ..] | b"\"\"" => true,
            _ => false,
        }
    }

    /// Moves `reader`, which reads this value's text, past its next value if that is blank.
    fn skip_blank(self, reader: &mut Reader<'_>, depth: usize) -> Option<()> {
        match reader.peek().ok()? {
            Type::Array => {
                reader.begin_array().ok()?;
                while reader.next_item().ok()? {
                    self.skip_blank(reader, depth.checked_sub(1)?)?;
                }
            }
            Type::Object => {
                reader.begin_object().ok()?;
                while reader.next_key().ok()?.is_some() {
                    self.skip_blank(reader, depth.checked_sub(1)?)?;
                }
            }
            _ => match &self.0.as_bytes()[reader.offset()..] {
                [b'n' | b'f', ..] | [b'"', b'"', ..] => _ = reader.skip(),
                _ => return None,
            },
        }
        Some(())
    }

    pub fn walk(self) -> Walk<'a> {
        Walk(Reader::new(self.0))
    }
}

/// A way through a valid value that reads each byte once, however deep it goes. Going down by
/// [`Value::members`] would read an image again at every level.
pub(super) struct Walk<'a>(Reader<'a>);

impl<'a> Walk<'a> {
    pub fn value(&mut self) -> Value<'a> {
        Value(self.0.skip().unwrap_or_default())
    }

    /// Calls `each` at every member, which it must read. Any other value is skipped and returned.
    pub fn members(&mut self, mut each: impl FnMut(&[u8], &mut Self)) -> Option<Value<'a>> {
        if !self.0.is_next(Type::Object) {
            return Some(self.value());
        }
        _ = self.0.begin_object();
        while let Ok(Some(key)) = self.0.next_key() {
            each(&key, self);
        }
        None
    }

    /// Calls `each` at every item of an array, which it must read.
    pub fn items(mut self, mut each: impl FnMut(&mut Self)) {
        if self.0.begin_array().is_ok() {
            while self.0.next_item() == Ok(true) {
                each(&mut self);
            }
        }
    }
}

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
