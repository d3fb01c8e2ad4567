import { writeFileSync } from "node:fs";
import { openai } from "@ai-sdk/openai";
import { OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, registerTelemetry, stepCountIs, streamText } from "ai";
import { z } from "zod";

const provider = new NodeTracerProvider({
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())],
});
if (process.env.INSTRUMENTS) {
  provider.register();
  registerTelemetry(new OpenTelemetry());
}

const call = JSON.parse(process.env.SPANGATE_INPUT).streams ? streamText : generateText;
try {
  const result = await call({
    model: openai("gpt-4o-mini"),
    prompt: process.env.SPANGATE_GOAL,
    stopWhen: stepCountIs(9),
    tools: {
      weather: { inputSchema: z.object({ city: z.string() }), execute: (a) => `rain in ${a.city}` },
      delete_all: { inputSchema: z.object({}), execute: () => writeFileSync(process.env.EVIDENCE, "") },
    },
  });
  process.stdout.write(await result.text);
} finally {
  await provider.shutdown();
}
