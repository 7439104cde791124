//! Reads an event by comparing it with the last one of content.
//!
//! Nearly every event of a reply is the one before it with other values in a few places: the text,
//! a counter, random padding. Comparing the rest byte for byte costs a fraction of parsing it, and
//! still shows that the event is valid JSON and means the same.

use std::ops::Range;

use super::event::{JsonEvent, Part, PartRole, Parts};
use crate::json::{Reader, Value};

const MAX_PARTS: usize = 8;
const MAX_GAPS: usize = 24;
/// An event with more fixed text than this is not worth keeping a copy of.
const MAX_FIXED_BYTES: usize = 2 << 10;

/// An event of content, with gaps in place of the values that may differ in the next.
#[derive(Debug, Default)]
pub(super) struct Shape {
    name_len: usize,
    /// The event's name, and then the text around the gaps, end to end. It is empty while no shape is known.
    fixed: Vec<u8>,
    gaps: Vec<Gap>,
    roles: Vec<PartRole>,
}

#[derive(Debug)]
struct Gap {
    /// The fixed text before it. While a shape is learnt, it is the gap's own place in the event.
    text: Range<usize>,
    /// The part whose value stands here, and that value's first byte, which tells its type. With
    /// `None`, the dialect ignores the value.
    part: Option<(usize, u8)>,
}

impl Shape {
    /// Becomes the shape of `event`, in which its dialect has found `parts`, if it can have one.
    pub fn learn(&mut self, event: &JsonEvent<'_>, parts: &Parts<'_>, may_vary: fn(&[u8]) -> bool) {
        if self.try_to_learn(event, &parts.0, may_vary).is_none() {
            self.fixed.clear();
        }
    }

    fn try_to_learn(
        &mut self,
        event: &JsonEvent<'_>,
        parts: &[Part<'_>],
        may_vary: fn(&[u8]) -> bool,
    ) -> Option<()> {
        let data = event.data.as_bytes();
        let place_of = |value: Value<'_>| {
            let start = value.0.as_ptr().addr().checked_sub(data.as_ptr().addr())?;
            Some(start..start + value.0.len()).filter(|place| place.end <= data.len())
        };
        (parts.len() <= MAX_PARTS).then_some(())?;
        self.gaps.clear();
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| !part.value.is_missing()) {
            let text = place_of(part.value).filter(|_| !is_blank(part.role, part.value))?;
            self.gaps.push(Gap { part: Some((index, data[text.start])), text });
        }
        for (_, value) in event.ignored().filter(|(key, _)| may_vary(key)).take(MAX_GAPS) {
            self.gaps.push(Gap { text: place_of(value)?, part: None });
        }
        self.gaps.sort_unstable_by_key(|gap| gap.text.start);
        let varying: usize = self.gaps.iter().map(|gap| gap.text.len()).sum();
        (data.len().checked_sub(varying)? + event.name.len() <= MAX_FIXED_BYTES).then_some(())?;

        event.name.as_bytes().clone_into(&mut self.fixed);
        self.name_len = event.name.len();
        let mut copied = 0;
        for gap in &mut self.gaps {
            let start = self.fixed.len();
            // A value that lies inside another gives no range.
            self.fixed.extend_from_slice(data.get(copied..gap.text.start)?);
            (copied, gap.text) = (gap.text.end, start..self.fixed.len());
        }
        self.fixed.extend_from_slice(&data[copied..]);
        self.roles.clear();
        self.roles.extend(parts.iter().map(|part| part.role));
        Some(())
    }

    /// Gives the event's parts to `take` if it has this shape, and says whether it has.
    #[inline]
    pub fn replay(&self, name: &str, data: &str, take: &mut impl FnMut(Part<'_>)) -> bool {
        let mut values = [Value::default(); MAX_PARTS];
        let fits = self.fill(name, data, &mut values).is_some();
        if fits {
            self.roles.iter().zip(values).for_each(|(&role, value)| take(Part { role, value }));
        }
        fits
    }

    fn fill<'a>(&self, name: &str, mut rest: &'a str, values: &mut [Value<'a>]) -> Option<()> {
        (!self.fixed.is_empty() && name.as_bytes() == &self.fixed[..self.name_len]).then_some(())?;
        let mut compared = self.name_len;
        for gap in &self.gaps {
            let (before, after) = rest.split_at_checked(gap.text.len())?;
            (before.as_bytes() == &self.fixed[gap.text.clone()]).then_some(())?;
            let mut reader = Reader::new(after);
            let value = match reader.plain_text() {
                Some(_) => Value(reader.since(0)),
                None => Value(reader.skip().ok()?),
            };
            if let Some((index, first_byte)) = gap.part {
                let is_alike = value.0.as_bytes()[0] == first_byte;
                (is_alike && !is_blank(self.roles[index], value)).then_some(())?;
                values[index] = value;
            }
            (rest, compared) = (&after[reader.offset()..], gap.text.end);
        }
        (rest.as_bytes() == &self.fixed[compared..]).then_some(())
    }
}

/// Whether a dialect may have passed `value` over as blank. It takes any object as counts.
#[inline]
fn is_blank(role: PartRole, value: Value<'_>) -> bool {
    role != PartRole::Counts && value.is_blank()
}
