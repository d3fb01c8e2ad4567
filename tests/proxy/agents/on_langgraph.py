from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from weather_tools import INSTRUMENTS, TOOLS

if INSTRUMENTS:
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()


def solve(task):
    model = ChatOpenAI(model="gpt-4o-mini", streaming=task.input["streams"], stream_usage=True)
    agent = create_agent(model, [*TOOLS.values()])
    return agent.invoke({"messages": [("user", task.goal)]})["messages"][-1].text
