// The official TypeScript client: node client.mjs PACKAGES MODE (URL TOKEN | COMMAND...)
import { createRequire } from "node:module";

const [packages, mode, target, ...rest] = process.argv.slice(2);
const load = createRequire(`${packages}/`);
const { Client, StreamableHTTPClientTransport } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
client.setRequestHandler("elicitation/create", ({ params }) => ({
  action: "accept",
  content: { answer: params.requestedSchema.properties.answer.enum?.[0] ?? "Ada" },
}));
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target), {
        requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
      })
    : new StdioClientTransport({ command: target, args: rest, env: process.env }),
);
await client.listTools();
const { structuredContent } = await client.callTool({ name: "drop", arguments: { table: "t" } });
console.log(JSON.stringify([client.getNegotiatedProtocolVersion(), structuredContent]));
await client.close();
