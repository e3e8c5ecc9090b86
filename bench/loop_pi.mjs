// pi-agent-core's side of the loop benchmark. Each line of stdin asks for some runs, and is
// answered with the CPU seconds that they took.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const load = (path) => import(pathToFileURL(`${process.argv[2]}/@earendil-works/${path}`).href);
const { Agent } = await load("pi-agent-core/dist/index.js");
const { createAssistantMessageEventStream } = await load("pi-ai/dist/index.js");
const { streamSimple } = await load("pi-ai/dist/api/openai-completions.js");

const add = {
  name: "add",
  label: "add",
  description: "Add two numbers.",
  parameters: {
    type: "object",
    properties: { a: { type: "integer" }, b: { type: "integer" } },
    required: ["a", "b"],
  },
  execute: async (_id, { a, b }) => ({ content: [{ type: "text", text: `${a + b}` }], details: {} }),
};

function inProcess(turns) {
  let made = 0;
  return () => {
    const a = made++;
    const call = { type: "toolCall", id: `call_${a}`, name: "add", arguments: { a, b: 1 } };
    const [block, reason] = made < turns ? [call, "toolUse"] : [{ type: "text", text: "done" }, "stop"];
    const stream = createAssistantMessageEventStream();
    const message = { role: "assistant", content: [block], stopReason: reason };
    stream.push({ type: "done", reason, message });
    return stream;
  };
}

async function run(turns, baseUrl) {
  const model = {
    id: `turns-${turns}`,
    api: "openai-completions",
    provider: "bench",
    baseUrl,
    input: ["text"],
    cost: { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 },
    contextWindow: 1e6,
    maxTokens: 1000,
  };
  const agent = new Agent({
    initialState: { systemPrompt: "Count.", model, tools: [add] },
    streamFn: baseUrl ? streamSimple : inProcess(turns),
    getApiKey: () => "none",
  });
  await agent.prompt("Go.");
  const [result, reply] = agent.state.messages.slice(-2);
  if (result.content[0].text !== `${turns - 1}` || reply.content[0]?.text !== "done") {
    throw new Error(`The run went wrong: ${JSON.stringify([result, reply])}`);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const { turns, runs, url } = JSON.parse(line);
  const start = process.cpuUsage();
  for (let i = 0; i < runs; i++) await run(turns, url);
  const { user, system } = process.cpuUsage(start);
  console.log((user + system) / 1e6);
}
