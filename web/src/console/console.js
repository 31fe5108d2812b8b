// Keeps a live page up to date, for as long as the server marks it so. The page is patched and not replaced, so that
// the focus, the selection, what has been typed and how far things are scrolled all stay.

const TIMEOUT_MS = 5000;
const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 10000;

const main = document.querySelector("main");
const age = document.querySelector("#age");
let updatedAt = Date.now();
let trouble = null;
let holdsText = false;

// A form's `id` property would be its field of that name.
function idOf(node) {
  return node.getAttribute?.("id");
}

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

function patchText(shown, fresh) {
  if (shown.data === fresh.data) return;
  if (fresh.data.startsWith(shown.data)) shown.appendData(fresh.data.slice(shown.length));
  else if (isSelected(shown)) holdsText = true;
  else shown.data = fresh.data;
}

function patchAttributes(shown, fresh) {
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
}

// A child with an id goes with the one that has the same. Any other goes with the next, if that is of its kind.
function patchChildren(shown, fresh) {
  const freshIds = new Set([...fresh.children].map(idOf));
  const byId = new Map();
  for (const child of [...shown.children].filter(idOf)) {
    if (freshIds.has(idOf(child))) byId.set(idOf(child), child);
    else child.remove();
  }
  let next = shown.firstChild;
  for (const child of [...fresh.childNodes]) {
    const isAlike = next && !idOf(next) && next.nodeName === child.nodeName;
    const match = idOf(child) ? byId.get(idOf(child)) : isAlike && next;
    if (!match) {
      shown.insertBefore(child, next);
      continue;
    }
    if (match !== next && (match.contains(document.activeElement) || isSelected(match))) {
      // To move it would drop the focus and the selection, so those before it go behind it.
      const passed = [];
      for (let node = next; node !== match; node = node.nextSibling) passed.push(node);
      match.after(...passed);
    } else if (match !== next) {
      shown.insertBefore(match, next);
    }
    patch(match, child);
    next = match.nextSibling;
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

function patch(shown, fresh) {
  if (shown.nodeType === Node.TEXT_NODE) {
    patchText(shown, fresh);
  } else if (shown.nodeName !== "FORM" && !shown.isEqualNode(fresh)) {
    patchAttributes(shown, fresh);
    patchChildren(shown, fresh);
  }
}

async function fetchPage() {
  // The time limit covers the body too.
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const text = await reply.text();
  if (!reply.ok) throw new Error(reply.status === 403 ? "sign in again" : `the server answers ${reply.status}`);
  if (!text.endsWith("</html>")) throw new Error("the reply was cut");
  return new DOMParser().parseFromString(text, "text/html");
}

function showAge() {
  const seconds = Math.round((Date.now() - updatedAt) / 1000);
  if (!main.hasAttribute("data-live")) age.textContent = "";
  else if (trouble) age.textContent = `Cannot refresh (${trouble}). This is ${seconds} s old; trying again`;
  else age.textContent = `Updated ${seconds} s ago${holdsText ? ", but for the selected text" : ""}`;
  age.classList.toggle("stale", trouble !== null);
}

async function refresh() {
  const started = performance.now();
  try {
    if (!document.hidden) {
      const page = await fetchPage();
      holdsText = false;
      patch(main, page.querySelector("main"));
      document.title = page.title;
      updatedAt = Date.now();
      trouble = null;
    }
  } catch (error) {
    trouble = { TimeoutError: "no answer", AbortError: "no answer", TypeError: "no whole reply" }[error.name] ?? error.message;
  }
  showAge();
  // A large cluster's pages cost more, and so are fetched less often.
  const cost = trouble ? 0 : performance.now() - started;
  if (main.hasAttribute("data-live")) setTimeout(refresh, Math.min(SHORTEST_PAUSE_MS + 10 * cost, LONGEST_PAUSE_MS));
}

if (main.hasAttribute("data-live")) {
  showAge();
  setInterval(showAge, 1000);
  setTimeout(refresh, SHORTEST_PAUSE_MS);
}
