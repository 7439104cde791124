"""Plays the sidecar's half of a transcript, and exits 1 if the host strays from its own half."""

import json
import sys

from strict import check_message, verb

path, version = sys.argv[1], int(sys.argv[2])
with open(path) as file:
    records = [json.loads(line) for line in file]

for record in records:
    if record["from"] == "sidecar":
        sys.stdout.buffer.write(record["frame"].encode() + b"\n")
        sys.stdout.buffer.flush()
        continue
    recorded, actual = json.loads(record["frame"]), json.loads(sys.stdin.buffer.readline())
    check_message(actual, version)
    for message in (recorded, actual):
        message.get("error", {}).pop("message", None)
        if verb(message) == "initialize":
            del message["params"]["session"], message["params"]["manifest"]
    # The recordings' host added this field to show that it is refused.
    recorded = json.loads(
        json.dumps(recorded).replace(', "futureField": true', "").replace(', "futureField": 1', "")
    )
    assert actual == recorded, (actual, recorded)
