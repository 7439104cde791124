//! Picks values out of a peer's JSON, in which any member may be missing, null or of another type.

use std::borrow::Cow;
use std::iter;

use super::{Malformed, Reader, Scratch, Type};
use crate::MAX_INT;

/// How far [`Value::is_blank`] looks into containers. Anything deeper counts as content.
const BLANK_DEPTH: usize = 4;

/// The text of a valid JSON value, or nothing for one that is missing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Value<'a>(pub &'a str);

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

    /// Whether this is an array with this string among its items.
    pub fn lists(self, wanted: &str) -> bool {
        self.items().any(|item| item.text() == wanted)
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

    /// The value of a number that is written in digits alone. One that is too large is capped.
    pub fn digits(self) -> Option<u64> {
        let is_digits = !self.is_missing() && self.0.bytes().all(|byte| byte.is_ascii_digit());
        is_digits.then(|| self.count().unwrap_or(MAX_INT))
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
pub(crate) struct Walk<'a>(Reader<'a>);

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
