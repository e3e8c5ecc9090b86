// The socket says "changed", and the page is fetched again, so a dropped socket needs no replay.
// Between those, a page that follows its room is sent the parts that have changed.
import { post, showLocalTimes } from "./site.js";

const connection = document.getElementById("connection");
const messages = document.getElementById("messages");
const ENDED = 1008, MOST_SHOWN = 300;
const news = [];
let socket, failures = 0, stale = false, fetching = false, marking = false;

function connect() {
  const mine = (socket = new WebSocket(new URL(connection.dataset.socket, location).href.replace("http", "ws")));
  let heard = true;
  // A browser hides the server's pings, so it takes one of our own to notice a dead connection.
  const pinging = setInterval(() => {
    if (!heard) return drop({});
    heard = false;
    if (mine.readyState === WebSocket.OPEN) mine.send("ping");
  }, 20_000);
  function drop({ code }) {
    clearInterval(pinging);
    mine.onclose = mine.onmessage = null;
    mine.close();
    if (code === ENDED) return location.assign(connection.dataset.page);
    connection.hidden = false;
    if (failures) refresh(); // A refused socket does not say why, and the session may have ended.
    setTimeout(connect, Math.min(15_000, 250 * 2 ** failures++) * (0.75 + Math.random() / 2));
  }
  mine.onclose = drop;
  mine.onmessage = ({ data }) => {
    heard = true;
    if (data === "changed") refresh();
    else if (data === "pong") return;
    else if (document.hidden) stale = true;
    else if (fetching) news.push(data); // The page that is on its way may be older than this.
    else show(data);
  };
}

function show(html) {
  const { content } = Object.assign(document.createElement("template"), { innerHTML: html });
  showLocalTimes(content);
  const newest = Number(messages.lastElementChild?.dataset.seq ?? 0);
  for (const fresh of [...content.children]) {
    const old = document.getElementById(fresh.id);
    if (old) patch(old, fresh);
    else if (fresh.dataset.seq > newest) {
      document.querySelector(".empty")?.remove();
      messages.append(fresh);
      if (fresh.matches(".for-me")) document.getElementById("seen").elements.shown.value += ` ${fresh.dataset.seq}`;
    }
  }
  if (messages.children.length > MOST_SHOWN) {
    while (messages.children.length > MOST_SHOWN) messages.firstElementChild.remove();
    const href = `${connection.dataset.page}?before=${messages.firstElementChild.dataset.seq}`;
    Object.assign(document.querySelector("#earlier a"), { href, hidden: false });
  }
  markRead();
}

// Mail counts as read once a visible page has shown it. In a busy room, a little at a time.
async function markRead() {
  const form = document.getElementById("seen"), shown = form?.elements.shown;
  if (marking || document.hidden || !shown?.value) return;
  marking = true;
  const sent = shown.value.split(" ");
  await post(form).then(() => (shown.value = shown.value.split(" ").filter((seq) => !sent.includes(seq)).join(" ")), () => {});
  await pause(2000);
  marking = false;
  markRead();
}

const pause = (ms) => new Promise((done) => setTimeout(done, ms));

async function refresh() {
  stale = true;
  if (fetching || document.hidden) return;
  fetching = true;
  try {
    while (stale) {
      stale = false;
      const began = performance.now();
      await update();
      news.splice(0).forEach(show);
      // The slower the Hub answers, the less a busy room asks of it.
      await pause(Math.min(5000, 100 + 2 * (performance.now() - began)));
      news.splice(0).forEach(show);
    }
  } catch {
    socket.close(); // The next one starts with "changed".
    news.length = 0;
  } finally {
    fetching = false;
  }
}

async function update() {
  const url = new URL(connection.dataset.page, location);
  const shown = messages?.children;
  if (shown) {
    // A reader at the end can spare what has scrolled away, and the Hub need not draw it again.
    const atEnd = Math.abs(document.querySelector(".scroll").scrollTop) < 5;
    url.searchParams.set("oldest", shown[atEnd && shown.length > 60 ? shown.length - 30 : 0]?.dataset.seq ?? 1);
  }
  const response = await fetch(url, { signal: AbortSignal.timeout(20_000) });
  if (response.status >= 500) throw new Error("The Hub is unavailable.");
  if (!response.ok || response.redirected) return location.assign(connection.dataset.page);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  showLocalTimes(page);
  for (const fresh of page.querySelectorAll("[data-live]")) patch(document.getElementById(fresh.id), fresh);
  document.title = page.title;
  connection.hidden = socket.readyState === WebSocket.OPEN;
  if (connection.hidden) failures = 0;
  markRead();
}

// Change only what differs, so that focus, selection, scrolling and typing survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || !old.attributes) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  // A list's items are matched by id, and other children by position.
  const keyed = Boolean(fresh.querySelector(":scope > li[id]"));
  const wanted = [...(keyed ? fresh.children : fresh.childNodes)];
  if (keyed) {
    const ids = new Set(wanted.map((item) => item.id));
    for (const node of [...old.childNodes]) if (!ids.has(node.id)) node.remove();
  }
  wanted.forEach((node, index) => {
    const there = old.childNodes[index] ?? null;
    if (there && (!keyed || there.id === node.id)) patch(there, node);
    else old.insertBefore(node, there);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

document.addEventListener("visibilitychange", refresh);
connect();
