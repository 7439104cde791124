"""The checks of a strict peer: no unknown field, no null, no missing field, no 16.0 for an int.

A key that ends in * is required, and one with † belongs to version 2. NAME is a non-blank string.
"""

NAME = "non-blank string"
TOOL_CALL = {"id*": NAME, "name*": NAME, "arguments*": str, "thought_signature": str}
MESSAGE = {
    "role": {"system", "user", "assistant", "tool"},
    "images": [str],
    "tool_calls": [TOOL_CALL],
} | dict.fromkeys(
    ["content", "reasoning_content", "reasoning_signature", "tool_call_id", "name"], str
)
REQUEST = {
    "messages*": [MESSAGE],
    "tools*": [{"name*": NAME, "description": str, "parameters*": dict}],
    "temperature": float,
    "maxTokens*": int,
    "responseFormat": {"type*": NAME},
}
DESCRIPTOR = (
    {"ref*": NAME, "contextWindow": int, "efforts": [str]}
    | dict.fromkeys(["displayName", "model", "pricingCurrency", "defaultEffort"], str)
    | dict.fromkeys(["cacheHitPerMillion", "inputPerMillion", "outputPerMillion"], float)
    | dict.fromkeys(
        ["vision", "tools", "reasoning", "toolCallReasoning", "reasoningRoundTrip"], bool
    )
)
COUNTS = ["prompt", "completion", "total", "cacheHit", "cacheMiss", "reasoning"]
CHUNK = {
    "type*": set(
        "text reasoning tool_call_start tool_call_args_delta tool_call usage done".split()
    ),
    "text": str,
    "signature": str,
    "toolCall": TOOL_CALL,
    "argChars": int,
    "usage": {f"{count}Tokens*": int for count in COUNTS} | {"finishReason": str},
}
CAPABILITY = dict.fromkeys(["namespace*", "kind*", "id*"], NAME) | {
    "version": str,
    "schemaHash": str,
}
MANIFEST = {
    key: [str] for key in ["capabilities", "providers", "intercepts", "replaces", "uiActions"]
} | {"provides†": [CAPABILITY], "requires†": [CAPABILITY | {"versionRange": str, "optional": bool}]}
PARAMS = {
    "initialize": {
        "protocolVersion*": NAME,
        "protocolId*": NAME,
        "manifest*": MANIFEST,
        "session*": {"sessionId*": NAME, "workspaceRoot*": NAME, "generation*": int},
        "capabilities*": {
            "contentRefs*": bool,
            "uiHost*": {"tui", "desktop", "acp", "headless"},
            "protocolVersion*": NAME,
            "dependencySchemaVersion†": int,
        },
        "dependencySchemaVersion†": int,
    },
    "initialized": {},
    "ping": {},
    "catalog": {},
    "shutdown": {"timeoutMillis*": int},
    "open": {"streamId*": NAME, "providerRef*": NAME, "request*": REQUEST, "seqBase*": int}
    | {"model": str, "effort": str},
    "cancel": {"streamId*": NAME},
    "chunk": {"streamId*": NAME, "seq*": int, "chunk*": CHUNK},
    "end": {"streamId*": NAME, "lastSeq*": int, "error": str, "interrupted": bool},
}
RESULTS = {
    "initialize": dict.fromkeys(["protocolVersion*", "name*", "version*"], NAME)
    | {"providers": [DESCRIPTOR], "stateSchemaVersion*": int},
    "catalog": {"providers*": [DESCRIPTOR]},
    "open": {"accepted*": bool},
    "cancel": {"cancelled*": bool},
    "shutdown": {"accepted*": bool},
}
ERROR = {"code*": "any", "message*": NAME, "data": {"reason*": NAME, "retryable*": bool}}


def verb(message):
    return message.get("method", "").rpartition("/")[2]


def check_message(message, version=2, answering=None):
    if "method" in message:
        body = {"id": int, "method*": NAME, "params*": PARAMS[verb(message)]}
    elif "error" in message:
        body = {"id*": "any", "error*": ERROR}
    else:
        body = {"id*": int, "result*": RESULTS[answering]}
    check(message, {"jsonrpc*": {"2.0"}} | body, version)


def check(value, schema, version):
    if isinstance(schema, dict):
        fields = {
            key.rstrip("*†"): each for key, each in schema.items() if version > 1 or "†" not in key
        }
        assert {key[:-1] for key in schema if "*" in key} <= set(value) <= set(fields), value
        for key, each in value.items():
            check(each, fields[key], version)
    elif isinstance(schema, list):
        assert isinstance(value, list), value
        for each in value:
            check(each, schema[0], version)
    elif isinstance(schema, set):
        assert value in schema, value
    elif schema is NAME:
        assert value.strip(), value
    elif schema != "any":
        assert type(value) is schema or (schema is float and type(value) is int), value
        assert schema is not int or 0 <= value < 2**63, value
