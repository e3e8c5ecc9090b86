// Only this file goes through Pi's compiler, which alone can resolve Pi's own packages.
// Node loads the rest directly, which is quicker.
import { getAgentDir, keyText, VERSION } from "@earendil-works/pi-coding-agent";
import { parseKey, truncateToWidth, visibleWidth, wrapTextWithAnsi } from "@earendil-works/pi-tui";

/** @param {import("@earendil-works/pi-coding-agent").ExtensionAPI} pi */
export default async function pillion(pi) {
  const { load } = await import("./load.mjs");
  await load(pi, {
    getAgentDir,
    keyText,
    parseKey,
    truncateToWidth,
    visibleWidth,
    wrapTextWithAnsi,
    VERSION,
  });
}
