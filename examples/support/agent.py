"""A support agent in pydantic-ai, which talks to a customer and changes their order."""

from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import cancel_order, change_address, get_order, refund_order

import spangate

PROMPTS = Path(__file__).parent / "prompts"

Agent.instrument_all()
provider = OpenAIProvider()
agent = Agent(name="support", tools=[get_order, cancel_order, refund_order, change_address])


def solve(task: spangate.Task) -> None:
    model = OpenAIChatModel(task.params.get("model", "large"), provider=provider)
    prompt = (PROMPTS / f"{task.params.get('prompt', 'careful')}.txt").read_text()
    message, history = task.goal, []
    while message is not None:
        result = agent.run_sync(message, model=model, instructions=prompt, message_history=history)
        history = result.all_messages()
        message = task.ask(result.output)
