//! Reads the values of a frame's fields.
//!
//! A value of the wrong type is skipped and remembered, because it may not matter: a repeated key
//! can replace it, and the method or chunk type that gives it a meaning can come later.

use std::borrow::Cow;

use crate::json::{Malformed, Number, Reader, Scratch, Type};
use crate::stream::chunk::MAX_INT;

/// Why a frame is invalid, in fixed words: the frame's own may be reply text.
pub(super) type Fault = &'static str;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Field<T> {
    /// Missing or null.
    #[default]
    Absent,
    Invalid,
    Valid(T),
}

impl<T> Field<T> {
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn as_ref(&self) -> Field<&T> {
        match self {
            Self::Absent => Field::Absent,
            Self::Invalid => Field::Invalid,
            Self::Valid(value) => Field::Valid(value),
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub fn valid(self) -> Option<T> {
        if let Self::Valid(value) = self { Some(value) } else { None }
    }

    /// The value of an optional field, or `fault` if it is invalid.
    pub fn optional(self, fault: Fault) -> Result<Option<T>, Fault> {
        if let Self::Invalid = self { Err(fault) } else { Ok(self.valid()) }
    }

    /// The value, its default if it is absent, or `None` if it is invalid.
    pub fn or_default(self) -> Option<T>
    where
        T: Default,
    {
        if let Self::Absent = self { Some(T::default()) } else { self.valid() }
    }
}

impl<T> From<Option<T>> for Field<T> {
    /// For a value that is present: `None` is one that was refused.
    #[inline(always)]
    fn from(value: Option<T>) -> Self {
        if let Some(value) = value { Self::Valid(value) } else { Self::Invalid }
    }
}

/// The buffers that a decoder reuses from frame to frame.
#[derive(Debug, Default)]
pub struct Buffers {
    /// A chunk's text, which stays here until the chunk is routed.
    pub(super) text: Scratch,
    /// Any other string, on its way to being owned.
    pub(super) other: Scratch,
}

impl Buffers {
    pub(super) fn trim(&mut self) {
        self.text.trim();
        self.other.trim();
    }
}

/// Any value but null, as JSON text.
pub(super) fn raw<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a str>, Malformed> {
    Ok(Some(reader.skip()?).filter(|json| *json != "null"))
}

/// Skips a value that is not of its field's type.
#[inline(always)]
pub(super) fn mismatch<T>(reader: &mut Reader<'_>) -> Result<Field<T>, Malformed> {
    Ok(if raw(reader)?.is_some() { Field::Invalid } else { Field::Absent })
}

/// A string that seldom has an escape, and is often one of `likely`.
#[inline(always)]
pub(super) fn name<'a>(
    reader: &mut Reader<'a>,
    likely: &[&'static str],
) -> Result<Field<Cow<'a, str>>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(Field::Valid(reader.name(likely)?))
}

/// Leaves a string in `scratch`.
#[inline(always)]
pub(super) fn copy(reader: &mut Reader<'_>, scratch: &mut Scratch) -> Result<Field<()>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(Field::Valid(reader.copy_string(scratch)?))
}

#[inline]
pub(super) fn string(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<Field<String>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(Field::Valid(reader.text(scratch)?.into_owned()))
}

/// An integer in the protocol's range.
#[inline(always)]
pub(super) fn int(reader: &mut Reader<'_>) -> Result<Field<u64>, Malformed> {
    if !reader.is_next(Type::Number) {
        return mismatch(reader);
    }
    Ok(reader.unsigned()?.filter(|value| *value <= MAX_INT).into())
}

pub(super) fn float(reader: &mut Reader<'_>) -> Result<Field<f64>, Malformed> {
    if !reader.is_next(Type::Number) {
        return mismatch(reader);
    }
    let (Number::Int(number) | Number::Float(number)) = reader.number()?;
    Ok(number.parse().ok().into())
}

pub(super) fn boolean(reader: &mut Reader<'_>) -> Result<Field<bool>, Malformed> {
    if !reader.is_next(Type::Bool) {
        return mismatch(reader);
    }
    Ok(Field::Valid(reader.bool()?))
}
