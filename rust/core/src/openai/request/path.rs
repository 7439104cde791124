//! Checks the types in a client's body, and says where a mistake is.

use std::fmt::{self, Display};

use crate::json::{Type, View};

/// Why a client's body was refused.
#[derive(Debug)]
pub enum BadRequest<E> {
    /// It is invalid, or cannot be honoured. The message names the member.
    Invalid(String),
    /// The [`Maker`](super::Maker) would not make the value at `path`.
    Unmade { path: String, error: E },
}

/// A place in the body, such as `messages[1].role`. It costs nothing until it is shown.
#[derive(Clone, Copy)]
pub(super) enum Path<'p> {
    Top(&'p str),
    Member(&'p Self, &'p str),
    Item(&'p Self, usize),
}

impl Path<'_> {
    pub fn member<'p>(&'p self, name: &'p str) -> Path<'p> {
        Path::Member(self, name)
    }

    #[cold]
    pub fn invalid<E>(&self, problem: &str) -> BadRequest<E> {
        BadRequest::Invalid(format!("{self} {problem}"))
    }

    /// Notes this place in a maker's error.
    #[inline]
    pub fn made<T, E>(&self, result: Result<T, E>) -> Result<T, BadRequest<E>> {
        result.map_err(|error| BadRequest::Unmade { path: self.to_string(), error })
    }

    /// Checks the type of the value at this place.
    #[inline]
    pub fn require<E>(&self, value: &impl View, expected: Type) -> Result<(), BadRequest<E>> {
        if value.is(expected) {
            return Ok(());
        }
        Err(self.invalid(match expected {
            Type::Null => "must be null",
            Type::Bool => "must be true or false",
            Type::Number => "must be a number",
            Type::String => "must be a string",
            Type::Array => "must be an array",
            Type::Object => "must be an object",
        }))
    }

    /// Like [`Self::require`], for a value that may also be missing or null.
    #[inline]
    pub fn allow<E>(&self, value: &impl View, expected: Type) -> Result<(), BadRequest<E>> {
        if value.is_null() { Ok(()) } else { self.require(value, expected) }
    }

    /// Reads each object of the array at this place, which may be missing or null.
    #[inline]
    pub fn read_each<V: View, T, E>(
        &self,
        array: &V,
        mut read: impl FnMut(&Path<'_>, &V) -> Result<T, BadRequest<E>>,
    ) -> Result<Vec<T>, BadRequest<E>> {
        if array.is_null() {
            return Ok(Vec::new());
        }
        self.require(array, Type::Array)?;
        let mut values = Vec::with_capacity(array.size());
        for (index, item) in array.items().enumerate() {
            let path = Path::Item(self, index);
            path.require(&item, Type::Object)?;
            values.push(read(&path, &item)?);
        }
        Ok(values)
    }
}

impl Display for Path<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Top(name) => out.write_str(name),
            Self::Member(parent, name) => write!(out, "{parent}.{name}"),
            Self::Item(parent, index) => write!(out, "{parent}[{index}]"),
        }
    }
}

/// The start of a client's string, for a message.
pub(super) fn excerpt(text: &impl View) -> String {
    const MAX_CHARS: usize = 40;
    crate::repair(&text.wtf8()).chars().take(MAX_CHARS).flat_map(char::escape_debug).collect()
}
