// Fetches this page again, and changes in place only what differs. A node that stays keeps its selection, its focus,
// its scroll position and, if it is a <details>, whether it is open.
const pulse = document.getElementById("pulse");

// Nodes with the same name are matched in order. A row's key keeps it with its job when rows come and go.
const nameOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.key ?? ""}`;

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.data);
  const isViewers = (name) => name === "open" && old.nodeName === "DETAILS";
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && !isViewers(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !isViewers(name)) old.setAttribute(name, value);
  const wasAtEnd = old.matches(".output") && old.scrollTop + old.clientHeight >= old.scrollHeight - 1;
  morphChildren(old, fresh);
  if (wasAtEnd) old.scrollTop = old.scrollHeight;
}

// A command's output grows at its end, and once it is long it also loses lines from its middle. The two edits are
// made apart, so that a selection between them survives.
function morphText(old, text) {
  if (old.data === text) return;
  const ending = old.data.slice(-200), at = text.lastIndexOf(ending);
  if (at >= 0) old.appendData(text.slice(at + ending.length));
  const was = old.data, most = Math.min(was.length, text.length);
  let head = 0, tail = 0;
  while (head < most && was[head] === text[head]) head++;
  while (head + tail < most && was.at(-1 - tail) === text.at(-1 - tail)) tail++;
  old.replaceData(head, was.length - head - tail, text.slice(head, text.length - tail));
}

// A running command's output opens at its newest line.
const opened = new WeakSet();
function openOutputs() {
  for (const each of document.querySelectorAll(".output")) {
    if (!opened.has(each)) each.scrollTop = each.scrollHeight;
    opened.add(each);
  }
}

function morphChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) spare.get(nameOf(node))?.push(node) ?? spare.set(nameOf(node), [node]);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(nameOf(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  // Moving an element would lose its focus, so the white space between elements is moved in its place.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    while (kept?.nodeType === Node.ELEMENT_NODE && next && next.nodeType !== Node.ELEMENT_NODE) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(150000) });
  if (answer.status === 401) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  morph(document.getElementById("live"), page.getElementById("live"));
  openOutputs();
  document.title = page.title;
  if (!page.getElementById("pulse")) pulse.remove();
}

async function watch() {
  pulse.hidden = false;
  openOutputs();
  let cost = 0;
  while (pulse.isConnected) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * pulse.dataset.seconds, Math.min(5 * cost, 60000))));
    if (document.hidden) continue;
    const start = performance.now();
    const late = setTimeout(() => show("waiting", "warning"), Math.max(5000, 3 * cost));
    const reached = await refresh().then(() => true, () => false);
    clearTimeout(late);
    cost = reached ? performance.now() - start : 0;
    reached ? show("live", "running") : show("no contact", "failed");
  }
}

function show(state, tone) {
  pulse.textContent = state;
  pulse.className = `chip ${tone}`;
}

watch();
