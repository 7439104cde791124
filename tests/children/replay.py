"""Plays the sidecar's half of a transcript, and exits 1 if the host strays from its own half."""

import json
import re
import sys

from strict import check_message, verb


def send(message):
    sys.stdout.buffer.write(message.encode() + b"\n")
    sys.stdout.buffer.flush()


def receive():
    message = json.loads(sys.stdin.buffer.readline())
    check_message(message, int(sys.argv[2]))
    return message


with open(sys.argv[1]) as file:
    records = [json.loads(line) for line in file]

renumbered = ("", "")
for record in records:
    if record["from"] == "sidecar":
        send(record["frame"].replace(*renumbered, 1))
        continue
    # The recording's host added this field to show that it is refused.
    recorded, actual = json.loads(re.sub(r',"futureField":\w+', "", record["frame"])), receive()
    # And it sent no cancel after that refusal, as the real host does.
    if verb(actual) == "cancel" != verb(recorded) and "strict" in sys.argv[1].rpartition("/")[2]:
        send(json.dumps({"jsonrpc": "2.0", "id": actual["id"], "result": {"cancelled": False}}))
        actual = receive()
        renumbered = (f'"id":{recorded["id"]},', f'"id":{actual["id"]},')
        actual["id"] = recorded["id"]
    for message in (recorded, actual):
        message.get("error", {}).pop("message", None)
        if verb(message) == "initialize":
            del message["params"]["session"], message["params"]["manifest"]
    assert actual == recorded, (actual, recorded)
