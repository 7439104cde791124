//! Reads the values of a frame's fields.
//!
//! A value of the wrong type is skipped and remembered, because it may not matter: a repeated key
//! can replace it, and the method or chunk type that gives it a meaning can come later.

use std::borrow::Cow;

use crate::json::{Malformed, Number, Reader, Scratch, Type};
use crate::stream::chunk::MAX_INT;

/// Why a frame is invalid. It never quotes the frame, which may hold a reply's text.
pub(super) type FrameFault = &'static str;

/// What a frame had for one field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum FieldValue<T> {
    /// Missing or null.
    #[default]
    Absent,
    Invalid,
    Valid(T),
}

impl<T> FieldValue<T> {
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    pub fn as_ref(&self) -> FieldValue<&T> {
        match self {
            Self::Absent => FieldValue::Absent,
            Self::Invalid => FieldValue::Invalid,
            Self::Valid(value) => FieldValue::Valid(value),
        }
    }

    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    pub fn valid(self) -> Option<T> {
        if let Self::Valid(value) = self { Some(value) } else { None }
    }

    /// The value of an optional field, or `fault` if it is invalid.
    pub fn optional(self, fault: FrameFault) -> Result<Option<T>, FrameFault> {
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

impl<T> From<Option<T>> for FieldValue<T> {
    /// Converts the result of checking a value that is present, so `None` means invalid.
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
    /// Any other string, until it has been copied.
    pub(super) other: Scratch,
}

impl Buffers {
    pub(super) fn trim(&mut self) {
        self.text.trim();
        self.other.trim();
    }
}

/// Reads any value as JSON text. Null gives `None`.
pub(super) fn raw<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a str>, Malformed> {
    Ok(Some(reader.skip()?).filter(|json| *json != "null"))
}

/// Skips a value that is not of its field's type.
#[inline(always)]
pub(super) fn mismatch<T>(reader: &mut Reader<'_>) -> Result<FieldValue<T>, Malformed> {
    Ok(if raw(reader)?.is_some() { FieldValue::Invalid } else { FieldValue::Absent })
}

/// Reads a string that seldom has an escape, and is often one of `likely`.
#[inline(always)]
pub(super) fn name<'a>(
    reader: &mut Reader<'a>,
    likely: &[&'static str],
) -> Result<FieldValue<Cow<'a, str>>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(FieldValue::Valid(reader.name(likely)?))
}

/// Reads a string into `scratch`.
#[inline(always)]
pub(super) fn copy(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<FieldValue<()>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(FieldValue::Valid(reader.copy_string(scratch)?))
}

#[inline]
pub(super) fn string(
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
) -> Result<FieldValue<String>, Malformed> {
    if !reader.is_next(Type::String) {
        return mismatch(reader);
    }
    Ok(FieldValue::Valid(reader.text(scratch)?.into_owned()))
}

/// Reads an integer in the protocol's range.
#[inline(always)]
pub(super) fn int(reader: &mut Reader<'_>) -> Result<FieldValue<u64>, Malformed> {
    if !reader.is_next(Type::Number) {
        return mismatch(reader);
    }
    Ok(reader.unsigned()?.filter(|value| *value <= MAX_INT).into())
}

pub(super) fn float(reader: &mut Reader<'_>) -> Result<FieldValue<f64>, Malformed> {
    if !reader.is_next(Type::Number) {
        return mismatch(reader);
    }
    let (Number::Int(number) | Number::Float(number)) = reader.number()?;
    Ok(number.parse().ok().into())
}

pub(super) fn boolean(reader: &mut Reader<'_>) -> Result<FieldValue<bool>, Malformed> {
    if !reader.is_next(Type::Bool) {
        return mismatch(reader);
    }
    Ok(FieldValue::Valid(reader.bool()?))
}
