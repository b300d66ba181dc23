// Swaps in a fresh copy of the page, and keeps the reader's place.
async function refresh() {
  const stale = document.getElementById("stale");
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const main = page.querySelector("main");
    if (!answer.ok || !main) throw new Error("not the status page");
    for (const { id } of document.querySelectorAll("details[open]")) page.getElementById(id)?.setAttribute("open", "");
    const focused = document.activeElement.closest("details")?.id;
    document.querySelector("main").replaceWith(main);
    document.getElementById(focused)?.querySelector("summary").focus({ preventScroll: true });
    document.title = page.title;
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

// Selected text gets ten seconds to be copied. Any longer, and a forgotten selection would freeze the verdict.
let held = 0;
async function tick() {
  held = getSelection().isCollapsed ? 0 : held + 1;
  if (!document.hidden && (held === 0 || held > 5)) await refresh();
  setTimeout(tick, 2000);
}
setTimeout(tick, 2000);
