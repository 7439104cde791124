//! What an assistant thought, in any provider's words, and the blocks that have to go back to it.

use std::convert::Infallible;

use crate::http::{THOUGHT_MEMBERS, THOUGHT_PARTS, parse_loosely};
use crate::json::{self, Json, Object, View, is_among, object};

/// The members of a turn that hold its reasoning. The first two are spellings of its text.
pub(super) const REASONING_MEMBERS: [&str; 3] =
    ["reasoning_content", "reasoning", "reasoning_details"];

/// The `type` of a block in `reasoning_details` that has text.
pub(super) const TEXT_DETAIL: &str = "reasoning.text";

/// This marks a signature that holds whole blocks of reasoning. Base64 has no colon.
const PACKED: &[u8] = b"reasoning_details:";

/// The reasoning of a whole turn. Text that comes in several spellings at once counts once.
pub(super) struct Reasoning<V> {
    /// The pieces of its text, none of which is empty.
    pub texts: Vec<V>,
    /// The last signature, or null.
    pub signature: V,
}

impl<V: View> Reasoning<V> {
    /// Reads a turn's [`REASONING_MEMBERS`], and the parts of its `content`.
    pub fn read([spellings @ .., details]: [&V; 3], content: &V) -> Self {
        let mut found = match details.objects().next() {
            Some(_) => Self::of_blocks(details.objects()),
            None => Self::of_blocks(content.objects().filter(is_thought)),
        };
        if let Some(text) = spellings.into_iter().find(|text| text.has_text()) {
            found.texts = vec![text.clone()];
        }
        found
    }

    #[inline]
    pub fn of_blocks(blocks: impl Iterator<Item = V>) -> Self {
        let mut found = Self { texts: Vec::new(), signature: V::null() };
        blocks.for_each(|block| found.add(&block, true));
        found
    }

    /// Reads a block. Mistral and Databricks put a list of blocks where others put text.
    fn add(&mut self, block: &V, may_nest: bool) {
        let [signature, texts @ ..] = block.pick(THOUGHT_MEMBERS);
        if signature.has_text() {
            self.signature = signature;
        }
        self.texts.extend(texts.iter().filter(|text| text.has_text()).cloned());
        for inner in texts.iter().filter(|_| may_nest).flat_map(V::objects) {
            self.add(&inner, false);
        }
    }

    /// Whether its pieces make up exactly `whole`.
    pub fn spells(&self, whole: &[u8]) -> bool {
        let rest = self.texts.iter().try_fold(whole, |rest, text| rest.strip_prefix(&*text.wtf8()));
        rest.is_some_and(<[u8]>::is_empty)
    }
}

/// Whether a part of a `content` array holds reasoning.
pub(super) fn is_thought(part: &impl View) -> bool {
    part.member("type").among(&THOUGHT_PARTS).is_some()
}

/// A block of `reasoning_details`.
pub(super) fn signed_detail<'a, V>(text: Json<'a, V>, signature: Json<'a, V>) -> Object<'a, V> {
    object! { "type": TEXT_DETAIL, "text": text, "signature": signature }
}

/// Whether it is one of OpenRouter's blocks that only the model can read.
pub(super) fn is_encrypted<V>(block: &Object<'_, V>) -> bool {
    block.get("type").is_word("reasoning.encrypted")
}

/// Adds an item of a delta's `reasoning_details` to the whole `blocks` so far.
pub(super) fn add_detail<'a, V>(blocks: &mut Vec<Object<'a, V>>, detail: Object<'a, V>) {
    let Some(last) = blocks.last_mut().filter(|last| is_continued(last, &detail)) else {
        return blocks.push(detail);
    };
    let [_, text_members @ ..] = THOUGHT_MEMBERS;
    for (name, value) in detail {
        match value {
            Json::String(more) if is_among(&name, &text_members) => match last.entry(name) {
                Json::String(text) => text.to_mut().extend_from_slice(&more),
                other => *other = Json::String(more),
            },
            value if value.is_truthy() => *last.entry(name) = value,
            _ => {}
        }
    }
}

fn is_continued<'a, V>(block: &Object<'a, V>, detail: &Object<'a, V>) -> bool {
    let agree = |name| detail.get(name) == block.get(name);
    let is_alike = ["type", "index"].into_iter().all(|name| !detail.has(name) || agree(name));
    let is_sealed = block.get("signature").is_truthy() && !agree("signature");
    !block.is_empty() && is_alike && !is_sealed && !is_encrypted(detail)
}

/// Blocks of reasoning as a signature, which every host keeps and sends back.
pub(super) fn pack(blocks: Vec<Object<'_>>) -> String {
    let mut packed = PACKED.to_vec();
    Json::from(blocks).write(&mut packed);
    json::lossy(&packed).into_owned()
}

/// The blocks that [`pack`] was given. A provider's own signature has none.
pub(super) fn unpack<V>(signature: &impl View) -> Vec<Json<'static, V>> {
    let Some(blocks) = signature.wtf8().strip_prefix(PACKED).map(crate::repair) else {
        return Vec::new();
    };
    parse_loosely(&blocks).into_objects().map(|block| block.into_owned().into()).collect()
}

pub(super) fn is_packed(signature: &impl View) -> bool {
    !unpack::<Infallible>(signature).is_empty()
}
