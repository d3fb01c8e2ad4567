from google import genai
from weather_tools import INSTRUMENTS, TOOLS

if INSTRUMENTS:
    from openinference.instrumentation.google_genai import GoogleGenAIInstrumentor

    GoogleGenAIInstrumentor().instrument()
client = genai.Client()


def solve(task):
    chat = client.chats.create(model="gemini-2.5-flash", config={"tools": [*TOOLS.values()]})
    if not task.input["streams"]:
        return chat.send_message(task.goal).text
    return "".join(chunk.text or "" for chunk in chat.send_message_stream(task.goal))
