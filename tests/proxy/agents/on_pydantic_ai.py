from pydantic_ai import Agent
from weather_tools import INSTRUMENTS, TOOLS

Agent.instrument_all(INSTRUMENTS)
agent = Agent("openai:gpt-4o-mini", tools=[*TOOLS.values()])


async def consume(_, events):
    async for _ in events:
        pass


def solve(task):
    handler = consume if task.input["streams"] else None
    return agent.run_sync(task.goal, event_stream_handler=handler).output
