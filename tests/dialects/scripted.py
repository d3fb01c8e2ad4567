"""The scripted model of the framework examples, which also accepts their spans."""

from tests.proxy.mock_provider import MockProvider, RawReply, Reply

QUESTION = "Where should four eat in 東京?"
BOOKING = {"restaurant": "Sushi Ōno", "email": "kenji@example.com"}
ANSWER = "已订好 🍣: Sushi Ōno at 20:00, booking B-77."
# By the first tool that an agent has: its turns, each some tool calls or a text.
SCRIPTS = {
    "check_weather": [
        [("check_weather", {"city": "東京"}), ("scout", QUESTION)],
        [("book_table", {**BOOKING, "hour": 19})],
        [("book_table", {**BOOKING, "hour": 20})],
        ANSWER,
    ],
    "find_restaurant": [[("find_restaurant", {"city": "東京"})], "Sushi Ōno."],
}
INPUT_TOKENS = {"check_weather": [100, 200, 300, 400], "find_restaurant": [50, 70]}


def accept_spans(request):
    content_type = {"Content-Type": request.headers["content-type"]}
    return RawReply(200, b"{}" if request.body[:1] == b"{" else b"", content_type)


def tool_call(tool, arguments):
    if isinstance(arguments, str):  # each framework has its own name for the one argument
        arguments = {next(iter(tool["parameters"]["properties"])): arguments}
    return tool["name"], arguments


def scripted_provider():
    turns = {agent: zip(SCRIPTS[agent], INPUT_TOKENS[agent], strict=True) for agent in SCRIPTS}

    def next_turn(request):
        tools = {tool["function"]["name"]: tool["function"] for tool in request.json["tools"]}
        turn, tokens = next(turns[(SCRIPTS.keys() & tools.keys()).pop()])
        if isinstance(turn, str):
            if "final_answer" not in tools:
                return Reply(turn, input_tokens=tokens)
            turn = [("final_answer", turn)]
        calls = [tool_call(tools[name], arguments) for name, arguments in turn]
        return Reply(calls=calls, input_tokens=tokens)

    return MockProvider(next_turn, other=accept_spans)
