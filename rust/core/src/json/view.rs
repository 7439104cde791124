//! Looks into JSON that somebody else holds, such as Python's dicts, without copying any of it.

use std::array;
use std::borrow::Cow;

use super::Type;

/// A handle to a JSON value, which is cheap to clone. A missing value reads as null, and a value of
/// the wrong type as empty.
pub trait View: Clone {
    fn null() -> Self;

    /// The value's type, or `None` if it has one that JSON lacks.
    fn json_type(&self) -> Option<Type>;

    /// Whether it is anything but null, false, zero or empty.
    fn is_truthy(&self) -> bool;

    /// How many members, items or characters it has.
    fn size(&self) -> usize;

    /// The text of a string.
    fn wtf8(&self) -> Cow<'_, [u8]>;

    /// The value of a number that is whole and not negative, or 0 or 1 for false or true. A huge
    /// one is `u64::MAX`.
    fn count(&self) -> Option<u64>;

    fn items(&self) -> impl Iterator<Item = Self> + use<Self>;

    fn members(&self, each: impl FnMut(&[u8], Self));

    /// The members with these names, found in one pass. It is inlined so that they are constants.
    #[inline(always)]
    fn pick<const N: usize>(&self, names: [&str; N]) -> [Self; N] {
        let mut found = array::from_fn(|_| Self::null());
        self.members(
            #[inline(always)]
            |key, value| {
                if let Some(place) = names.iter().position(|name| name.as_bytes() == key) {
                    found[place] = value;
                }
            },
        );
        found
    }

    #[inline]
    fn member(&self, name: &str) -> Self {
        let [found] = self.pick([name]);
        found
    }

    /// The items that are objects.
    fn objects(&self) -> impl Iterator<Item = Self> + use<Self> {
        self.items().filter(|item| item.is(Type::Object))
    }

    #[inline]
    fn is(&self, json_type: Type) -> bool {
        self.json_type() == Some(json_type)
    }

    fn is_null(&self) -> bool {
        self.is(Type::Null)
    }

    /// Whether it is a string that is not empty.
    #[inline]
    fn has_text(&self) -> bool {
        self.is(Type::String) && self.is_truthy()
    }

    /// Whether it is the string `word`, which must not be empty.
    #[inline]
    fn is_word(&self, word: &str) -> bool {
        *self.wtf8() == *word.as_bytes()
    }

    /// The one of `words` that it is.
    fn among(&self, words: &[&'static str]) -> Option<&'static str> {
        let text = self.wtf8();
        words.iter().copied().find(|word| *text == *word.as_bytes())
    }
}

/// Whether the name of a member is one of `names`.
#[inline]
pub(crate) fn is_among(name: &[u8], names: &[&str]) -> bool {
    names.iter().any(|each| each.as_bytes() == name)
}

/// The [`View::count`] of a number that is not an integer by its type.
pub fn whole_count(number: f64) -> Option<u64> {
    (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
}
