//! Reads an endpoint's JSON, in which any member may be missing, null or of another type.

use std::borrow::Cow;
use std::iter;

use crate::json::{Malformed, Reader, Scratch};
use crate::stream::chunk::MAX_INT;

/// How far [`Value::is_blank`] looks into containers. Anything deeper counts as content.
const BLANK_DEPTH: usize = 4;

/// The text of a valid JSON value, or nothing for one that is missing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Value<'a>(&'a str);

impl<'a> Value<'a> {
    /// Checks that `text` is an object, and gives each of its members to `take`.
    pub fn read_object(text: &'a str, mut take: impl FnMut(&[u8], Self)) -> Result<(), Malformed> {
        let mut reader = Reader::new(text);
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            take(&key, Self(reader.skip()?));
        }
        reader.end()
    }

    /// Gives each member to `take`, if this is an object.
    pub fn members(self, take: impl FnMut(&[u8], Self)) {
        _ = Self::read_object(self.0, take);
    }

    pub fn get(self, wanted: &str) -> Self {
        let mut found = Self::default();
        self.members(|key, value| {
            if key == wanted.as_bytes() {
                found = value;
            }
        });
        found
    }

    /// None, unless this is an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut reader = Reader::new(self.0);
        let is_array = reader.begin_array().is_ok();
        iter::from_fn(move || (is_array && reader.next_item().ok()?).then(|| reader.skip().ok())?)
            .map(Self)
    }

    /// Empty, unless this is a string.
    pub fn text(self) -> Cow<'a, str> {
        match self.0.as_bytes() {
            [b'"', ..] => Reader::new(self.0).text(&mut Scratch::default()).unwrap_or_default(),
            _ => Cow::default(),
        }
    }

    /// A number that can be a count.
    pub fn count(self) -> Option<u64> {
        let count = self.0.parse().ok().or_else(|| {
            self.0.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number as u64)
        });
        count.filter(|count| *count <= MAX_INT)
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

    /// Whether it is missing, null, false or empty, or holds nothing but such values.
    pub fn is_blank(self) -> bool {
        self.is_blank_within(BLANK_DEPTH)
    }

    fn is_blank_within(self, depth: usize) -> bool {
        match self.0.as_bytes() {
            [] | [b'n' | b'f', ..] | b"\"\"" => true,
            [b'[', ..] if depth > 0 => self.items().all(|item| item.is_blank_within(depth - 1)),
            [b'{', ..] if depth > 0 => {
                let mut is_blank = true;
                self.members(|_, value| is_blank = is_blank && value.is_blank_within(depth - 1));
                is_blank
            }
            _ => false,
        }
    }
}

/// Servers in Python write these words for numbers, such as a log probability. The result is only
/// for looking at, as words in strings are changed too.
pub(super) fn without_nan(text: &str) -> String {
    text.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null")
}
