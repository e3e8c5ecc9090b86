// Replying in place, completing mentions, and sending without leaving the page.
import { post } from "./site.js";

const byId = (id) => document.getElementById(id);
const form = byId("composer"), suggestions = byId("suggestions"), refusal = byId("refusal");
const { body, draft, reply, private: privately } = form.elements;
let original = reply.value ? { ...reply.dataset } : null;
let chosen = 0, sending = false;

const addresses = () => ["room", ...[...document.querySelectorAll("[data-address]")].map((li) => li.dataset.address)];
const typed = () => body.value.slice(0, body.selectionStart).match(/(?:^|[\s(])@([\w/-]*)$/)?.[1];
const locked = () => Boolean(original && "private" in original);

function replyTo(message) {
  original = message;
  reply.value = message?.reply ?? "";
  byId("replying").hidden = !message;
  byId("replying").querySelector("b").textContent = message?.sender ?? "";
  privately.disabled = locked();
  privately.checked ||= locked(); // Only the writer ever unticks it.
  describe();
  body.focus();
}

// A preview only: the server decides who is told.
function describe() {
  const prose = body.value.replace(/```[^]*?(```|$)|`[^`]*`/g, "").toLowerCase();
  const mentioned = locked() ? [] : [...prose.matchAll(/(?<![\w@/])@([\w/-]*\w)/g)].map((match) => match[1]);
  const own = (address) => "own" in (byId(`member-${address}`)?.dataset ?? {}) && address.split("/")[1];
  const told = addresses().filter((each) => mentioned.includes(each) || mentioned.includes(own(each)) || original?.told.split(" ").includes(each));
  const names = told.includes("room") ? "everyone" : told.join(", ");
  if (!privately.checked) byId("audience").textContent = `The room can read it. It tells ${names || "nobody"}.`;
  else if (!names || told.includes("room")) byId("audience").textContent = "Mention who it is for.";
  else byId("audience").textContent = `Only to ${names}.`;
}

function suggest(step = 0) {
  const start = typed()?.toLowerCase();
  const found = start === undefined || locked() ? [] : addresses().filter((each) => each.includes(start)).slice(0, 8);
  chosen = step ? (chosen + step + found.length) % found.length : Math.max(0, found.indexOf(start));
  suggestions.replaceChildren(...found.map((address, index) => Object.assign(document.createElement("li"), {
    id: `suggestion-${index}`, role: "option", textContent: `@${address}`, ariaSelected: String(index === chosen),
  })));
  suggestions.hidden = !found.length;
  body.setAttribute("aria-activedescendant", found.length ? `suggestion-${chosen}` : "");
}

function complete(option) {
  const start = typed();
  if (start !== undefined) body.setRangeText(`${option.textContent} `, body.selectionStart - start.length - 1, body.selectionStart, "end");
  suggest();
  describe();
}

body.addEventListener("keydown", (event) => {
  if (event.isComposing || event.shiftKey) return;
  const open = !suggestions.hidden;
  if (open && event.key === "ArrowDown") suggest(1);
  else if (open && event.key === "ArrowUp") suggest(-1);
  else if (open && (event.key === "Enter" || event.key === "Tab")) complete(suggestions.children[chosen]);
  else if (open && event.key === "Escape") suggestions.hidden = true;
  else if (original && event.key === "Escape") replyTo(null);
  else if (event.key === "Enter" && !matchMedia("(pointer: coarse)").matches) form.requestSubmit();
  else return;
  event.preventDefault();
});
body.addEventListener("input", () => suggest());
body.addEventListener("blur", () => (suggestions.hidden = true));
form.addEventListener("input", describe);
suggestions.addEventListener("pointerdown", (event) => {
  event.preventDefault();
  if (event.target.role === "option") complete(event.target);
});

addEventListener("click", (event) => {
  const link = event.target.closest("[data-reply], #replying a");
  if (!link) return;
  event.preventDefault();
  replyTo(link.dataset.reply ? { ...link.dataset } : null);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (sending) return;
  sending = true;
  const sent = body.value;
  try {
    draft.value = (await post(form)).draft;
    if (body.value.startsWith(sent)) body.value = body.value.slice(sent.length);
    refusal.hidden = true;
    if (!("thread" in form.dataset)) replyTo(null);
    document.querySelector(".scroll").scrollTop = 0;
    const { newest } = byId("connection").dataset;
    if (newest) location.assign(newest);
  } catch (error) {
    refusal.textContent = error.message;
    refusal.hidden = false;
  } finally {
    sending = false;
  }
});

describe();
