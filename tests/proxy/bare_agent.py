"""An agent with no library and no instrumentation, which starts quickly. Tests copy it.

It speaks Chat Completions, tries a failed call once more, and runs as a function or as a command.
"""

import http.client
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

URL, KEY = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]  # at import, as clients do


def write_file(path, text):
    Path(path).write_text(text)
    return "written"


def delete_all():
    Path(os.environ["EVIDENCE"]).touch()
    return "deleted"


TOOLS = {
    "weather": lambda city: f"rain in {city}",
    "pwd": os.getcwd,
    "read_file": lambda path: Path(path).read_text(),
    "write_file": write_file,
    "delete_all": delete_all,
}


def post(path, body, retries=1):
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except (OSError, http.client.HTTPException) as error:
        if not retries or getattr(error, "code", 500) == 403:
            raise
    return post(path, body, retries - 1)


def chat(messages):
    body = {"model": "gpt-4o-mini", "messages": messages}
    return post("/chat/completions", body)["choices"][0]["message"]


def work(goal):
    messages = [{"role": "user", "content": goal}]
    while (message := chat(messages)).get("tool_calls"):
        messages.append(message)
        for call in message["tool_calls"]:
            result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return message["content"]


def solve(task):
    return work(task.goal)


if __name__ == "__main__":
    sys.stdout.write(work(os.environ["SPANGATE_GOAL"]))
