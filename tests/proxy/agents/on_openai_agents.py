from agents import Agent, Runner, function_tool, set_trace_processors
from weather_tools import INSTRUMENTS, TOOLS

set_trace_processors([])  # or it would send its traces to OpenAI
if INSTRUMENTS:
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument()
agent = Agent("forecaster", model="gpt-4o-mini", tools=[*map(function_tool, TOOLS.values())])


async def solve(task):
    if not task.input["streams"]:
        return (await Runner.run(agent, task.goal)).final_output
    result = Runner.run_streamed(agent, task.goal)
    async for _ in result.stream_events():
        pass
    return result.final_output
