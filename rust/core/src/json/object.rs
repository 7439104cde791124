//! A JSON object whose members keep their order.

use std::borrow::Cow;
use std::convert::Infallible;
use std::{mem, vec};

use foldhash::HashMap;

use super::{Json, View};

/// Up to this many members, comparing names is faster than hashing them.
const MAX_UNINDEXED: usize = 32;

/// Makes an [`Object`] of `name: value` pairs, whose values convert to [`Json`].
macro_rules! object {
    ($($name:tt: $value:expr),* $(,)?) => {
        $crate::json::Object::default()$(.with($name, $value))*
    };
}
pub(crate) use object;

/// The members of a JSON object. One that is set again keeps its place, as in a Python `dict`.
#[derive(Clone, Debug)]
pub struct Object<'a, V = Infallible> {
    members: Vec<(Cow<'a, [u8]>, Json<'a, V>)>,
    /// The place of each member, once they are so many that a search would take quadratic time.
    index: Option<Box<HashMap<Vec<u8>, usize>>>,
}

impl<V> Default for Object<'_, V> {
    fn default() -> Self {
        Self { members: Vec::new(), index: None }
    }
}

impl<'a, V> Object<'a, V> {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn has(&self, name: impl AsRef<[u8]>) -> bool {
        self.place_of(name.as_ref()).is_some()
    }

    /// The member's value, which is null if it is missing.
    pub fn get(&self, name: impl AsRef<[u8]>) -> &Json<'a, V> {
        self.place_of(name.as_ref()).map_or(&Json::Null, |place| &self.members[place].1)
    }

    pub fn get_mut(&mut self, name: impl AsRef<[u8]>) -> Option<&mut Json<'a, V>> {
        self.place_of(name.as_ref()).map(|place| &mut self.members[place].1)
    }

    /// The member's value. A missing member is added first, as null.
    pub fn entry(&mut self, name: impl Into<Cow<'a, [u8]>>) -> &mut Json<'a, V> {
        let name = name.into();
        let place = self.place_of(&name).unwrap_or_else(|| self.push(name, Json::Null));
        &mut self.members[place].1
    }

    pub fn insert(&mut self, name: Cow<'a, [u8]>, value: Json<'a, V>) {
        match self.place_of(&name) {
            Some(place) => self.members[place].1 = value,
            None => _ = self.push(name, value),
        }
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<Json<'a, V>>) {
        self.insert(name.as_bytes().into(), value.into());
    }

    /// Sets the member if there is a `value`.
    pub fn set_some(&mut self, name: &'a str, value: Option<impl Into<Json<'a, V>>>) {
        if let Some(value) = value {
            self.set(name, value);
        }
    }

    pub fn with(mut self, name: &'a str, value: impl Into<Json<'a, V>>) -> Self {
        self.set(name, value);
        self
    }

    /// Takes the member's value, and leaves null in its place.
    pub fn take(&mut self, name: &str) -> Json<'a, V> {
        self.get_mut(name).map(mem::take).unwrap_or_default()
    }

    /// Removes the member, and returns its value.
    pub fn remove(&mut self, name: &str) -> Json<'a, V> {
        let Some(place) = self.place_of(name.as_bytes()) else { return Json::Null };
        let (_, value) = self.members.remove(place);
        self.reindex();
        value
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&[u8], &Json<'a, V>) -> bool) {
        self.members.retain(|(name, value)| is_kept(name, value));
        self.reindex();
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Json<'a, V>)> {
        self.members.iter().map(|(name, value)| (&**name, value))
    }

    pub fn into_owned(self) -> Object<'static, V> {
        let own = |(name, value): (Cow<'a, [u8]>, Json<'a, V>)| {
            (name.into_owned().into(), value.into_owned())
        };
        Object { members: self.members.into_iter().map(own).collect(), index: self.index }
    }

    #[inline]
    fn place_of(&self, name: &[u8]) -> Option<usize> {
        match &self.index {
            Some(index) => index.get(name).copied(),
            None => self.members.iter().position(|(known, _)| **known == *name),
        }
    }

    #[inline]
    fn push(&mut self, name: Cow<'a, [u8]>, value: Json<'a, V>) -> usize {
        let place = self.members.len();
        if let Some(index) = &mut self.index {
            index.insert(name.to_vec(), place);
        }
        self.members.push((name, value));
        if place == MAX_UNINDEXED {
            self.reindex();
        }
        place
    }

    fn reindex(&mut self) {
        let places =
            self.members.iter().enumerate().map(|(place, (name, _))| (name.to_vec(), place));
        self.index = (self.len() > MAX_UNINDEXED).then(|| Box::new(places.collect()));
    }
}

impl<V: View> Object<'_, V> {
    /// Those members of the caller's `object` that are kept. Their values stay the caller's.
    pub fn of(object: &V, mut is_kept: impl FnMut(&[u8], &V) -> bool) -> Self {
        let mut kept = Self::default();
        object.members(|name, value| {
            if is_kept(name, &value) {
                let value = if value.is_null() { Json::Null } else { Json::Given(value) };
                kept.insert(name.to_vec().into(), value);
            }
        });
        kept
    }
}

/// The order of the members does not count.
impl<V> PartialEq for Object<'_, V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len()
            && self.iter().all(|(name, value)| other.has(name) && other.get(name) == value)
    }
}

impl<'a, V> IntoIterator for Object<'a, V> {
    type Item = (Cow<'a, [u8]>, Json<'a, V>);
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.members.into_iter()
    }
}

impl<'a, V> Extend<(Cow<'a, [u8]>, Json<'a, V>)> for Object<'a, V> {
    fn extend<I: IntoIterator<Item = (Cow<'a, [u8]>, Json<'a, V>)>>(&mut self, members: I) {
        members.into_iter().for_each(|(name, value)| self.insert(name, value));
    }
}

impl<'a, V> FromIterator<(Cow<'a, [u8]>, Json<'a, V>)> for Object<'a, V> {
    fn from_iter<I: IntoIterator<Item = (Cow<'a, [u8]>, Json<'a, V>)>>(members: I) -> Self {
        let mut object = Self::default();
        object.extend(members);
        object
    }
}
