"""Sends each reply as its prompt plans it, shuffled, repeated and mixed with the others.

A reply that is left open, or whose open is never answered, ends when it is cancelled.
"""

import json
import os
import random
import signal
import sys

# One answer that suits every call.
RESULT = {"protocolVersion": "2", "providers": [{"ref": "plugin/demo/fake/x"}], "accepted": True}


def pieces(seed):
    rng = random.Random(seed)
    lengths = rng.choices([0, 1, 4, 30, 2000], [5, 30, 40, 24, 1], k=1 + rng.randrange(30))
    return [f'{seed}é\n"数🙂\\'[index % 7 :] * length for index, length in enumerate(lengths)]


def frames(stream_id, seed, fault):
    rng, texts = random.Random(seed), pieces(seed)
    seqs = list(range(1, len(texts) + 1))
    if fault == "drop":
        seqs.remove(rng.choice(seqs))
    seqs += rng.sample(seqs, len(seqs) // 5)
    sends = [("chunk", {"seq": n, "chunk": {"type": "text", "text": texts[n - 1]}}) for n in seqs]
    endings = {"fail": {"error": "planned"}, "interrupt": {"interrupted": True}}
    rng.shuffle(sends)
    if fault not in ("no end", "kill"):
        # An id is free once its end has come, so a reply whose id is used again sends that last.
        place = len(sends) if stream_id.startswith("reused") else rng.randint(0, len(sends))
        sends.insert(place, ("end", {"lastSeq": len(texts)} | endings.get(fault, {})))
    for kind, params in sends:
        yield notice(kind, stream_id, rng.random() < 0.5, **params)
    if fault == "kill":
        sys.stdout.buffer.write(b'{"jsonrpc":"2.0","meth')
        sys.stdout.buffer.flush()
        os.kill(os.getpid(), signal.SIGKILL)


def notice(kind, stream_id, ascii_only=True, **params):
    method = f"extension/provider/stream/{kind}"
    return line(ascii_only, method=method, params={"streamId": stream_id} | params)


def line(ascii_only=True, **message):
    return json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=ascii_only).encode() + b"\n"


def respond(call, left_open):
    """The frames that a call leads to, as runs that may be mixed with each other."""
    params, runs = call["params"], []
    stream_id, fault = params.get("streamId"), None
    if request := params.get("request"):
        seed, fault = json.loads(request["messages"][0]["content"])
        if fault in ("no end", "no answer"):
            left_open.add(stream_id)
        if fault != "no answer":
            runs.append(frames(stream_id, seed, fault))
    elif stream_id in left_open:
        left_open.remove(stream_id)
        runs.append(iter([notice("end", stream_id, lastSeq=0, interrupted=True)]))
    if "id" in call and fault != "no answer":
        runs.append(iter([line(id=call["id"], result=RESULT)]))
    return runs


def main():
    rng, unfinished, left_open = random.Random(0), b"", set()
    while data := os.read(0, 1 << 20):
        *lines, unfinished = (unfinished + data).split(b"\n")
        runs = [run for call in map(json.loads, lines) for run in respond(call, left_open)]
        while runs:
            index = rng.randrange(len(runs))
            if frame := next(runs[index], None):
                sys.stdout.buffer.write(frame)
            else:
                del runs[index]
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
