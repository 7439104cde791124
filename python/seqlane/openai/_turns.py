"""Messages and tools as JSON, in the form in which their client wrote them.

A layout holds that form: the client's JSON with the values of the typed fields cut out. Writing
fills them in again from the fields, so that whatever the host has changed wins, and no text or
image is sent twice. What the fields alone would write the same has no layout.
"""

from collections.abc import Iterator
from dataclasses import replace

from .._core import dumps, loads
from .._values import Message, Request, Tool, ToolCall
from .._values.loose import as_object, as_objects
from .._wire.protocol import Json
from ._calls import read_thought_signature, write_call
from ._content import (
    REASONING_MEMBERS,
    TEXT_PARTS,
    THOUGHT_PARTS,
    content_parts,
    read_reasoning,
    signed_detail,
    unpack,
)

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
# The member that has a call's input, by the call's `type`. The type also names the object it is in.
CALL_INPUTS = {"function": "arguments", "custom": "input"}


def make_layout(form: Json, needs: str = "") -> str:
    """The layout that holds `form`. `needs` names what in it changes the meaning, if anything."""
    return dumps(({"needs": needs} if needs else {}) | {"form": form}).decode()


def form_of(holder: Message | Tool | Request) -> Json:
    return loads(holder.layout.encode())["form"] if holder.layout else {}


def cut_message(turn: Json) -> Json:
    """The form of a turn, in which each text is its length and each image's URL is `None`."""
    form = _without(turn, "name", "tool_call_id")
    if isinstance(parts := form.get("content"), list):
        form["content"] = [_with_url(each, None) if _is_image(each) else {**each} for each in parts]
    for holder, key in _text_places(form):
        holder[key] = len(holder[key])
    if calls := form.get("tool_calls"):
        form["tool_calls"] = [_cut_call(call) for call in calls]
    return form


def write_message(message: Message) -> Json:
    form = form_of(message)
    is_developer = (form.get("role"), message.role) == ("developer", "system")
    turn: Json = form | {"role": "developer" if is_developer else message.role}
    turn |= _present(name=message.name, tool_call_id=message.tool_call_id)
    _write_reasoning(turn, message)
    if not (form and _fill_content(turn, message)):
        _write_content(turn, message)
    if forms := {call["id"]: call for call in turn.get("tool_calls", ())}:
        del turn["tool_calls"]
    for call in message.tool_calls:
        if encrypted := unpack(call.thought_signature):
            details = turn.setdefault("reasoning_details", [])
            details += [each for each in encrypted if each not in details]
        turn.setdefault("tool_calls", []).append(_write_call(call, forms.get(call.id), encrypted))
    return turn


def cut_tool(tool: Json) -> Json:
    if (kind := kind_of(tool)) not in CALL_INPUTS:
        return tool
    return tool | {kind: _without(tool[kind], "name", "description", "parameters", "strict")}


def write_tool(tool: Tool) -> Json:
    plain = {"type": "function", "function": {"description": "", "parameters": NO_PARAMETERS}}
    form: Json = form_of(tool) or plain
    if (kind := kind_of(form)) not in CALL_INPUTS:
        return form
    fields = _present(name=tool.name, description=tool.description, strict=tool.strict)
    if tool.parameters != NO_PARAMETERS:
        fields["parameters"] = tool.parameters
    return form | {"type": kind, kind: form[kind] | fields}


def kind_of(holder: Json) -> str:
    return holder.get("type") or "function"


def _write_reasoning(turn: Json, message: Message) -> None:
    text, signature = message.reasoning_content, message.reasoning_signature
    details = unpack(signature)
    # `events` sends a signature with no text, and the endpoint must get them together.
    sent = as_objects(turn.get("reasoning_details"))
    is_apart = (
        text and sent and all(each.get("signature") and each.get("text") == "" for each in sent)
    )
    if read_reasoning(turn) == (text, signature) and not (details or is_apart):
        return
    for name in REASONING_MEMBERS:
        turn.pop(name, None)
    if parts := as_objects(turn.get("content")):
        turn["content"] = [part for part in parts if part["type"] not in THOUGHT_PARTS]
    if not details and signature:
        details = [signed_detail(text, signature)]
    elif read_reasoning({"reasoning_details": details})[0] not in (text, ""):
        details = []  # They hold the text that the host has replaced.
    turn |= _present(reasoning_content=text, reasoning_details=details)


def _fill_content(turn: Json, message: Message) -> bool:
    """Puts the message's text and images into its form. Returns false if they no longer fit."""
    parts, places, text = as_objects(turn.get("content")), [*_text_places(turn)], message.content
    pieces, start = [], 0
    for holder, key in places[:-1]:
        pieces.append(text[start : start + holder[key]])
        start += holder[key] + 1
    pieces += [text[start:]] if places else []
    is_emptied = bool(places) and not pieces[-1] and places[-1][0][places[-1][1]]
    if is_emptied or "\n".join(pieces) != text or sum(map(_is_image, parts)) != len(message.images):
        return False
    for (holder, key), piece in zip(places, pieces, strict=True):
        holder[key] = piece
    for part, url in zip(filter(_is_image, parts), message.images, strict=True):
        part |= _with_url(part, url)
    return True


def _write_content(turn: Json, message: Message) -> None:
    parts = as_objects(turn.get("content"))
    others = [part for part in parts if part["type"] not in (*TEXT_PARTS, "image_url")]
    turn.pop("refusal", None)
    if others or message.images:
        turn["content"] = content_parts(message.content, message.images) + others
    else:
        turn["content"] = message.content


def _text_places(turn: Json) -> Iterator[tuple[Json, str]]:
    """Where the texts are that `Message.content` joins, in order."""
    if isinstance(content := turn.get("content"), list):
        yield from ((part, part["type"]) for part in content if part["type"] in TEXT_PARTS)
    elif content:
        yield turn, "content"
    if turn.get("refusal"):
        yield turn, "refusal"


def _cut_call(call: Json) -> Json:
    kind = kind_of(call)
    return call | {kind: _without(call[kind], "name", CALL_INPUTS[kind])}


def _write_call(call: ToolCall, form: Json | None, encrypted: list[Json]) -> Json:
    plain = write_call(replace(call, thought_signature="") if encrypted else call)
    if form is None:
        return plain
    if encrypted or read_thought_signature(form) != call.thought_signature:
        form = _without(form, "extra_content") | _present(extra_content=plain.get("extra_content"))
    kind = kind_of(form)
    given = {CALL_INPUTS[kind]: call.arguments} if call.arguments else {}
    empty = {"arguments": "{}"} if kind == "function" else {"input": ""}
    return form | {"type": kind, kind: empty | form[kind] | {"name": call.name} | given}


def _is_image(part: Json) -> bool:
    return bool(part["type"] == "image_url")


def _with_url(part: Json, url: str | None) -> Json:
    return part | {"image_url": as_object(part["image_url"]) | {"url": url}}


def _without(holder: Json, *names: str) -> Json:
    """A copy without nulls, which say nothing, and without those `names` that a field has taken."""
    return {
        name: value
        for name, value in holder.items()
        if (value is not None or name == "content")
        and not (name in names and value and value != NO_PARAMETERS)
    }


def _present(**members: object) -> Json:
    return {name: value for name, value in members.items() if value}
