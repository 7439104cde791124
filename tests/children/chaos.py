"""Sends each reply as its prompt plans it, shuffled, repeated and mixed with the others."""

import json
import os
import random
import signal
import sys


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
    if fault not in ("no end", "kill"):
        sends.append(("end", {"lastSeq": len(texts)} | endings.get(fault, {})))
    rng.shuffle(sends)
    for kind, params in sends:
        method, params = f"extension/provider/stream/{kind}", {"streamId": stream_id} | params
        yield line(rng.random() < 0.5, method=method, params=params)
    if fault == "kill":
        sys.stdout.buffer.write(b'{"jsonrpc":"2.0","meth')
        sys.stdout.buffer.flush()
        os.kill(os.getpid(), signal.SIGKILL)


def line(ascii_only=True, **message):
    return json.dumps({"jsonrpc": "2.0"} | message, ensure_ascii=ascii_only).encode() + b"\n"


def main():
    result = {
        "protocolVersion": "2",
        "providers": [{"ref": "plugin/demo/fake/x"}],
        "accepted": True,
    }
    rng, unfinished = random.Random(0), b""
    while data := os.read(0, 1 << 16):
        *lines, unfinished = (unfinished + data).split(b"\n")
        replies = []
        for call in map(json.loads, lines):
            if "id" in call:
                replies.append(iter([line(id=call["id"], result=result)]))
            if request := call["params"].get("request"):
                plan = json.loads(request["messages"][0]["content"])
                replies.append(frames(call["params"]["streamId"], *plan))
        while replies:
            index = rng.randrange(len(replies))
            if frame := next(replies[index], None):
                sys.stdout.buffer.write(frame)
            else:
                del replies[index]
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
