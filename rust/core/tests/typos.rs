//! Which lines are taken for a sidecar author's typo, and which must not be.

use seqlane_core::wire::{Buffers, general};

const CHUNK: &str = concat!(
    r#"{"jsonrpc":"2.0","method":"extension/provider/stream/chunk","#,
    r#""params":{"streamId":"s","seq":1,"chunk":{"type":"text","text":"hi"}}}"#,
);
const END: &str = concat!(
    r#"{"jsonrpc":"2.0","method":"extension/provider/stream/end","#,
    r#""params":{"streamId":"s","lastSeq":1}}"#,
);

fn chunk(fields: &str) -> String {
    CHUNK.replace(r#""type":"text","text":"hi""#, fields)
}

fn hint(line: &str) -> Option<&'static str> {
    general::decode(line, &mut Buffers::default()).1.map(|suspect| suspect.hint)
}

#[track_caller]
fn assert_hint(line: &str, saying: &str) {
    assert!(hint(line).is_some_and(|hint| hint.contains(saying)), "{line}: {:?}", hint(line));
}

#[test]
fn a_typo_in_the_envelope_gets_a_hint() {
    for frame in [CHUNK, END] {
        for key in ["stream_id", "streamID", "StreamId", "id", "stream"] {
            assert_hint(&frame.replace("streamId", key), r#""streamId""#);
        }
        assert_hint(&frame.replace(r#""s""#, "7"), r#""streamId""#);
        assert_hint(&frame.replace("params", "param"), r#""streamId""#);
        for prefix in ["", "stream/", "provider/stream/", "extension.provider.stream.", "x/Stream_"]
        {
            assert_hint(&frame.replace("extension/provider/stream/", prefix), "the method of");
        }
        assert_hint(&frame.replace("extension/", "").replace("streamId", "id"), "the method of");
        assert_hint(&frame.replace("method", "Method"), "the method of");
        assert_hint(&frame.replacen('{', r#"{"id":3,"#, 1), "notification");
        assert_hint(&frame.replace(r#""jsonrpc":"2.0","#, ""), r#""jsonrpc""#);
        assert_hint(&frame.replace(r#""2.0""#, "2.0"), r#""jsonrpc""#);
    }
    assert_hint(&END.replace("/end", "/done"), "the method of");
    assert_hint(r#"{"id":1,"result":{"accepted":true}}"#, r#""jsonrpc""#);
    assert_hint(r#"{"streamId":"s","seq":1,"chunk":{"type":"text"}}"#, r#""jsonrpc""#);
}

#[test]
fn a_message_that_is_not_one_object_on_one_line_gets_a_hint() {
    for line in [
        format!("[{CHUNK}]"),
        format!("data: {CHUNK}"),
        format!("{CHUNK:?}"),
        CHUNK.replace('"', "'"),
        r#""jsonrpc": "2.0","#.into(),
        r#"{"jsonrpc":"2.0","id":1,"result":{"price":NaN}}"#.into(),
    ] {
        assert_hint(&line, "one line");
    }
}

#[test]
fn a_typo_in_a_chunk_gets_a_hint() {
    for key in ["content", "delta", "Text", "data"] {
        assert_hint(&chunk(&format!(r#""type":"text","{key}":"hi""#)), r#""text""#);
        assert_hint(&chunk(&format!(r#""{key}":"hi","type":"reasoning""#)), r#""text""#);
    }
    assert_hint(&CHUNK.replace(r#","text":"hi"}"#, r#"},"text":"hi""#), r#""text""#);
    for kind in ["Text", "TEXT", "txt", "txet", "texts", "reasonning", "toolCall", "text-delta"] {
        assert_hint(&chunk(&format!(r#""type":"{kind}","text":"hi""#)), "chunk types");
    }
    assert_hint(&chunk(r#""type":"tool_call","tool_call":{"id":"c","name":"n"}"#), "toolCall");
    let call =
        |more| chunk(&format!(r#""type":"tool_call","toolCall":{{"id":"c","name":"n"{more}"#));
    assert_hint(&call(r#","args":"{}"}"#), "arguments");
    assert_hint(&call(r#","thoughtSignature":"x"}"#), "thought_signature");
    let delta = call(r#"},"arg_chars":3"#).replace("tool_call", "tool_call_args_delta");
    assert_hint(&delta, "argChars");
    assert_hint(&chunk(r#""type":"reasoning","text":"hi","Signature":"s""#), "signature");
    for key in ["prompt_tokens", "inputTokens", "finish_reason"] {
        assert_hint(&chunk(&format!(r#""type":"usage","usage":{{"{key}":1}}"#)), "promptTokens");
    }
}

#[test]
fn a_typo_in_an_end_gets_a_hint() {
    assert_hint(&END.replace("lastSeq", "last_seq"), "lastSeq");
    for key in ["Error", "error_message", "Interrupted"] {
        assert_hint(&END.replace("}}", &format!(r#","{key}":"x"}}}}"#)), "the keys of an end");
    }
}

#[test]
fn what_a_correct_or_newer_sidecar_sends_gets_no_hint() {
    for line in [
        CHUNK.into(),
        END.replace("}}", r#","elapsedMillis":3}}"#),
        CHUNK.replacen('{', r#"{"id":null,"trace":"on","#, 1),
        chunk(r#""type":"text""#),
        chunk(r#""type":"text","generation":2,"epoch":"e","content":null"#),
        chunk(r#""type":"text","text":"","content":"hi""#),
        chunk(r#""type":"reasoning","signature":"s","index":0"#),
        chunk(r#""type":"done","reason":"stop""#),
        chunk(r#""type":"citation","text":"hi","tool_call":1"#),
        chunk(r#""type":"image","url":"x""#),
        chunk(r#""type":"tool_call_start","toolCall":{"id":"c","name":"n","index":0}"#),
        chunk(r#""type":"usage","usage":{"promptTokens":1,"cost":0.5}"#),
        // The Go SDK leaves out what is empty, and a newer one may add any field beside that.
        chunk(r#""type":"text","index":2,"traceId":"t""#),
        chunk(r#""type":"reasoning","encrypted":"abc""#),
        chunk(r#""type":"text""#).replace(r#""seq""#, r#""traceId":"t","seq""#),
        chunk(r#""type":"tool_call_args_delta","argChars":5,"index":1"#),
        chunk(r#""type":"tool_call_start""#),
        chunk(
            r#""type":"tool_call","toolCall":{"id":"c","name":"n","arguments":"","input":{"a":1}}"#,
        ),
        chunk(r#""type":"usage","usage":{"promptTokens":1,"cacheWriteTokens":2}"#),
        chunk(r#""type":"usage","usage":{"finishReason":"stop","stopReason":"END"}"#),
        chunk(r#""type":"none""#),
        chunk(r#""type":"next","page":2"#),
        END.replace("}}", r#","Error":"","Interrupted":false}}"#),
        END.replace("}}", r#","error":"no","errorMessage":"No.","retry_after":1}}"#),
        END.replace("/end", "/checkpoint"),
        CHUNK.replace("provider", "tool"),
        r#"{"level":"info","msg":"ended","streamId":"s","lastSeq":1}"#.into(),
        r#"{"jsonrpc":"2.0","method":"seqlane/leaving","params":{}}"#.into(),
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#.into(),
        r#"{"jsonrpc":"2.0","id":1,"method":"host/ui/append","params":{}}"#.into(),
        r#"{"jsonrpc":"2.0","method":"$/progress/end","params":{"streamId":"s"}}"#.into(),
        r#"{"level":"info","msg":"sent","streamId":"s","seq":1,"chunk":1}"#.into(),
        "starting the jsonrpc server".into(),
    ] {
        assert_eq!(hint(&line), None, "{line}");
    }
}
