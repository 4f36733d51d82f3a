// Fetches this page again, and swaps in the part that can change.
const pulse = document.getElementById("pulse");
let shown = document.getElementById("live").innerHTML;

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(150000) });
  if (answer.status === 401) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const [old, fresh] = [document, page].map((each) => each.getElementById("live"));
  const inUse = !getSelection().isCollapsed || old.querySelector(":focus-visible");
  if (fresh.innerHTML !== shown && !inUse) {
    const scrolled = [...old.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
    shown = fresh.innerHTML;
    document.title = page.title;
    old.replaceWith(fresh);
    fresh.querySelectorAll(".scroll").forEach((each, at) => (each.scrollLeft = scrolled[at] ?? 0));
  }
  if (!page.getElementById("pulse") && !inUse) pulse.remove();
}

async function watch() {
  pulse.hidden = false;
  let cost = 0;
  while (pulse.isConnected) {
    // A page that is slow to make is asked for less often.
    await new Promise((wake) => setTimeout(wake, Math.max(1000 * pulse.dataset.seconds, Math.min(5 * cost, 60000))));
    if (document.hidden) continue;
    const start = performance.now();
    const reached = await refresh().then(() => true, () => false);
    cost = performance.now() - start;
    pulse.textContent = reached ? "live" : "no contact";
    pulse.className = reached ? "chip running" : "chip failed";
  }
}

watch();
