from anthropic import Anthropic, beta_tool
from weather_tools import INSTRUMENTS, TOOLS

if INSTRUMENTS:
    from openinference.instrumentation.anthropic import AnthropicInstrumentor

    AnthropicInstrumentor().instrument()
client = Anthropic(open_telemetry=None if INSTRUMENTS else False)  # it has spans of its own too


def solve(task):
    runner = client.beta.messages.tool_runner(
        model="claude-haiku-4-5",
        max_tokens=99,
        messages=[{"role": "user", "content": task.goal}],
        tools=[*map(beta_tool, TOOLS.values())],
        stream=task.input["streams"],
    )
    return runner.until_done().content[0].text
