// The conformance suite cannot send a token, so it goes through a proxy that adds only that.
import { spawn } from "node:child_process";
import { createServer, request } from "node:http";

const [url, token, suite] = process.argv.slice(2);
const proxy = createServer((asked, answer) => {
  const headers = { ...asked.headers, authorization: `Bearer ${token}` };
  const passed = request(url, { method: asked.method, headers }, (reply) => {
    answer.writeHead(reply.statusCode, reply.headers).flushHeaders();
    reply.on("error", () => answer.destroy()).pipe(answer);
  });
  asked.pipe(passed.on("error", () => answer.destroy()));
  answer.on("close", () => passed.destroy());
}).listen(0, "127.0.0.1", () => {
  const own = `http://127.0.0.1:${proxy.address().port}/mcp`;
  spawn(process.execPath, [suite, "server", "--url", own], { stdio: "inherit" }).on("exit", process.exit);
});
