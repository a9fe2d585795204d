// Keeps a page current, and sends what its buttons ask for.

const REFRESH_MS = 2000;
// The parts of Flower's own pages that change.
const OF_FLOWER = [
  "#tab-pool .worker-key-value-table",
  "#worker-queues",
  "#tab-tasks",
  "#tab-system",
  "#limits-table td:first-child",
  "#task-page .task-data-row:nth-child(n + 3)",
];

function toast(message, isError) {
  const box = document.createElement("div");
  box.className = `toast text-bg-${isError ? "danger" : "success"} border-0 toast-body`;
  box.setAttribute("role", isError ? "alert" : "status");
  box.textContent = message;
  box.addEventListener("hidden.bs.toast", () => box.remove());
  document.getElementById("toast-container").append(box);
  new bootstrap.Toast(box, { delay: isError ? 10000 : 5000 }).show();
}

// A page's address may hold a login, which fetch refuses.
const address = (path) => location.origin + path;

async function post(path, fields) {
  const token = document.cookie.match(/\b_xsrf=([^;]*)/)?.[1] ?? "";
  const request = { method: "POST", headers: { "X-XSRFToken": token }, body: new URLSearchParams(fields) };
  try {
    const reply = await fetch(address(path), request);
    toast(reply.ok ? (await reply.json()).message : (await reply.text()) || reply.statusText, !reply.ok);
  } catch {
    toast("Flower does not answer, so this may not have been done.", true);
  }
  await refresh(true);
}

function replaceContent(part, fresh, isForced) {
  const isInUse = !isForced && !getSelection().isCollapsed && getSelection().containsNode(part, true);
  if (!fresh || isInUse || part.innerHTML === fresh.innerHTML) return;
  const controls = () => [...part.querySelectorAll("a, button")];
  const focused = controls().indexOf(document.activeElement);
  part.replaceChildren(...fresh.childNodes);
  controls()[focused]?.focus({ preventScroll: true });
}

let latest = 0;

async function refresh(isForced) {
  const own = ++latest;
  const status = document.getElementById("mlxq-freshness") ?? document.createElement("p");
  try {
    const reply = await fetch(address(location.pathname + location.search));
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (own !== latest) return;
    // Flower binds a task's buttons as its page loads, so other buttons need a new page.
    const buttons = (each) => each.querySelector("#task-page .detail-actions")?.textContent.trim();
    if (buttons(page) !== buttons(document) && !document.querySelector(".toast")) location.reload();
    for (const selector of ["[data-live]", ...OF_FLOWER]) {
      const fresh = page.querySelectorAll(selector);
      document.querySelectorAll(selector).forEach((part, at) => {
        if (fresh[at]?.hasAttribute("data-live")) part.dataset.live = fresh[at].dataset.live;
        replaceContent(part, fresh[at], isForced);
      });
    }
    status.textContent = "";
  } catch {
    status.textContent = "This page is out of date, since Flower or Redis does not answer.";
  }
}

async function keepCurrent() {
  if (!document.hidden && document.querySelector('[data-live=""]')) await refresh(false);
  setTimeout(keepCurrent, REFRESH_MS);
}

// Flower's own script would cut 0.5 down to 0, which lifts a limit.
function setLimit(event) {
  const kind = event.target.id.match(/^task-(rate-limit|timeout-soft|timeout-hard)-/)?.[1];
  if (!kind) return;
  event.stopPropagation();
  const task = event.target.closest("tr").cells[0].textContent.trim().split(" ")[0];
  const value = event.target.parentElement.querySelector("input").value.trim();
  if (!value) return toast("Type a limit, or 0 for none.", true);
  const workername = document.getElementById("workername").textContent;
  const [route, field] = kind === "rate-limit" ? [kind, "ratelimit"] : kind.split("-");
  const prefix = location.pathname.slice(0, location.pathname.indexOf("/worker/"));
  return post(`${prefix}/api/task/${route}/${encodeURIComponent(task)}`, { workername, [field]: value });
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-post]");
  if (!button) return;
  const { post: path, confirm: question, ...fields } = button.dataset;
  if (question && !confirm(question)) return;
  button.disabled = true;
  await post(path, fields);
  button.disabled = false;
});
document.getElementById("tab-limits")?.addEventListener("click", setLimit, true);
document.querySelectorAll("#limits-table input").forEach((input) => (input.type = "text"));
// An mlxq worker has no pool to resize or restart.
if (document.getElementById("workername")?.textContent.startsWith("mlxq-")) {
  document.querySelector(".worker-controls-panel")?.remove();
  document.getElementById("worker-pool-restart")?.remove();
}
setTimeout(keepCurrent, REFRESH_MS);
