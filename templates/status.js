// Keeps the page up to date without loading it again, which would undo scrolling, typing and selecting.
"use strict";

function schedule() {
  setTimeout(refresh, "unfinished" in document.querySelector("main").dataset ? 1500 : 30000);
}

async function refresh() {
  const isInUse = document.activeElement.closest("main form") || !getSelection().isCollapsed;
  if (!isInUse && !document.hidden) {
    try {
      const response = await fetch(location.href);
      const next = new DOMParser().parseFromString(await response.text(), "text/html");
      const [main, clock] = [next.querySelector("main"), next.querySelector("#clock")];
      if (!main) throw new Error(response.statusText);
      const [x, y] = [scrollX, scrollY];
      document.querySelector("main").replaceWith(main);
      document.querySelector("#clock").replaceWith(clock);
      scrollTo(x, y);
    } catch {
      document.querySelector("#clock").className = "stale";
    }
  }
  schedule();
}

schedule();
