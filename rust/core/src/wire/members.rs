//! Picks values out of the small objects around the streams, such as a cancel's params.
//!
//! Objects and values are JSON text that is known to be well formed. Whatever has the wrong type
//! counts as absent.

use std::borrow::Cow;

use crate::MAX_INT;
use crate::json::{Reader, Scratch};

/// The keys and values of an object.
#[inline]
pub(crate) fn members(object: &str) -> impl Iterator<Item = (Cow<'_, str>, &str)> {
    let mut reader = Reader::new(object);
    let mut reader = reader.begin_object().is_ok().then_some(reader);
    std::iter::from_fn(move || {
        let reader = reader.as_mut()?;
        Some((reader.next_field(&[]).ok()??, reader.skip().ok()?))
    })
}

/// The value of an object's member. If the key is repeated, the last one counts.
#[inline]
pub(crate) fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    members(object).filter(|(key, _)| key == name).last().map(|(_, value)| value)
}

/// A string's text. Lone surrogates become U+FFFD.
pub(crate) fn text(value: &str) -> Option<Cow<'_, str>> {
    Reader::new(value).text(&mut Scratch::default()).ok()
}

/// A string's exact content, as WTF-8.
pub(crate) fn wtf8<'a>(value: &'a str, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
    Reader::new(value).string(scratch).ok()
}

/// An integer that is not negative. One that is too large counts as the protocol's largest.
pub(crate) fn count(value: &str) -> Option<u64> {
    let is_count = !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit());
    is_count.then(|| value.parse().map_or(MAX_INT, |count| MAX_INT.min(count)))
}

/// The values of an array.
pub(crate) fn items(array: &str) -> impl Iterator<Item = &str> {
    let mut reader = Reader::new(array);
    let mut reader = reader.begin_array().is_ok().then_some(reader);
    std::iter::from_fn(move || {
        let reader = reader.as_mut()?;
        if reader.next_item().ok()? { reader.skip().ok() } else { None }
    })
}

/// Whether an array has this string among its values.
pub(crate) fn lists(array: &str, wanted: &str) -> bool {
    items(array).any(|item| text(item).is_some_and(|item| item == wanted))
}
