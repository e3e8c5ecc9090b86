// Times each call from Pi's start event to its end event, and offers a JavaScript tool as the floor.
import { writeFileSync } from "node:fs";

export default function (pi) {
  const times = {};
  let start = 0;
  pi.on("tool_execution_start", () => void (start = performance.now()));
  pi.on("tool_execution_end", ({ toolName, isError }) => {
    (times[isError ? "errors" : toolName] ??= []).push(performance.now() - start);
  });
  pi.on("session_shutdown", () => writeFileSync("times.json", JSON.stringify(times)));
  pi.registerTool({
    name: "add_js",
    label: "Add",
    description: "Add two numbers.",
    parameters: { type: "object", properties: { a: { type: "integer" }, b: { type: "integer" } } },
    execute: async (_, { a, b }) => ({
      content: [{ type: "text", text: `${a + b}` }],
      details: {},
    }),
  });
}
