// What every page does. The pages work without it, but for updating live.

export function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const today = at.toDateString() === new Date().toDateString();
    time.textContent = at.toLocaleString([], { timeStyle: "short", dateStyle: today ? undefined : "medium" });
  }
}

// Post a form without leaving the page. A refusal throws, with the Hub's own words.
export async function post(form) {
  const request = { method: "POST", body: new URLSearchParams(new FormData(form)), headers: { Accept: "application/json" } };
  const answer = await fetch(form.action, { ...request, signal: AbortSignal.timeout(20_000) })
    .then((response) => response.json())
    .catch(() => ({ error: "The Hub did not answer. Send it again: it will not arrive twice." }));
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// A link's secret is in its fragment, which no server or proxy ever logs.
function openLink() {
  const form = document.querySelector("[data-from-fragment]");
  if (!form || !location.hash || location.hash === "#main") return;
  form.elements.link.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  form.submit();
}

addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const code = target.previousElementSibling;
  getSelection().selectAllChildren(code);
  if (!navigator.clipboard) return; // It needs TLS. The text is selected, at least.
  await navigator.clipboard.writeText(code.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});

addEventListener("hashchange", openLink);
showLocalTimes(document);
openLink();
