// A report allows no script of its own, so this runs in the parent of its iframe.
const MIN_FONT_PIXELS = 10.5, MIN_CONTRAST = 4.5, SLACK_PIXELS = 1.5, SHA256_LENGTH = 64;

async function reportViews(views) {
  let report = [];
  try {
    for (const view of views) report.push(await measureView(view));
  } catch (error) {
    report = `${error}\n${error.stack}`;
  }
  await fetch("/", {method: "POST", body: JSON.stringify(report)});
}

async function measureView({page, width, medium}) {
  const frame = document.createElement("iframe");
  // An iframe's prefers-color-scheme is its element's color-scheme.
  frame.style = `width:${width}px;height:800px;border:0;color-scheme:${medium === "dark" ? "dark" : "light"}`;
  frame.src = page;
  await new Promise(resolve => { frame.onload = resolve; document.body.append(frame); });
  if (medium === "print") applyPrintRules(frame.contentDocument);
  const measurements = measurePage(frame.contentWindow);
  frame.remove();
  return measurements;
}

function applyPrintRules(page) {
  for (const {media} of page.styleSheets[0].cssRules) {
    if (media) media.mediaText = media.mediaText === "print" ? "all" : "not all";
  }
}

function measurePage(view) {
  const page = view.document, root = page.documentElement;
  const faults = {smallText: [], lowContrast: [], overflowingText: [], brokenWords: [], overlappingLabels: [],
                  misalignedPoints: [], collapsedCharts: []};
  const walker = page.createTreeWalker(page.querySelector("main"), NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode());) {
    if (node.data.trim()) checkText(view, node, faults);
  }
  for (const svg of page.querySelectorAll("svg")) {
    if (getRect(svg).height < 40) faults.collapsedCharts.push(svg.ariaLabel);
    const labels = [...svg.querySelectorAll("[id^=matplotlib] text")];
    labels.forEach((label, index) => {
      if (labels.slice(index + 1).some(other => doOverlap(getRect(label), getRect(other)))) {
        faults.overlappingLabels.push(label.textContent);
      }
    });
  }
  for (const point of page.querySelectorAll(".categories i")) {
    const label = point.closest("p").firstElementChild, a = getRect(point), b = getRect(label);
    if (a.top < b.top || a.bottom > b.bottom || a.left < b.right) faults.misalignedPoints.push(label.textContent);
  }
  const advice = page.querySelector(".advice p:nth-child(2)");
  return {
    title: page.title,
    overflow: root.scrollWidth - root.clientWidth,
    resourceCount: view.performance.getEntriesByType("resource").length,
    isDark: computeLuminance(findBackground(view, page.querySelector("h1"))) < 0.1,
    headlineTop: getRect(page.querySelector("h1")).top,
    adviceBottom: advice && getRect(advice).bottom,
    faults: Object.fromEntries(Object.entries(faults).filter(([, texts]) => texts.length)
      .map(([name, texts]) => [name, texts.slice(0, 5)])),
  };
}

function checkText(view, node, faults) {
  const element = node.parentElement, svg = element.closest("svg"), text = node.data.trim().slice(0, 60);
  // On a phone, the cells repeat the headings, which remain only for screen readers.
  const head = element.closest("thead");
  if (!element.checkVisibility() || (head && getRect(head).width <= 1)) return;
  const style = view.getComputedStyle(element), range = view.document.createRange();
  const scale = svg ? getRect(svg).width / svg.viewBox.baseVal.width : 1;
  if (parseFloat(style.fontSize) * scale < MIN_FONT_PIXELS) faults.smallText.push(text);
  const [darker, lighter] = [svg ? style.fill : style.color, findBackground(view, element)].map(computeLuminance)
    .sort((a, b) => a - b);
  if ((lighter + 0.05) / (darker + 0.05) < MIN_CONTRAST) faults.lowContrast.push(text);
  const container = svg ?? element.closest("td, th, .categories span, .words span, dd, dt, figure, pre, p, li, main");
  const bounds = getRect(container), pageBounds = getRect(view.document.querySelector("main"));
  for (const word of node.data.matchAll(/\S+/g)) {
    range.setStart(node, word.index);
    range.setEnd(node, word.index + word[0].length);
    const rect = getRect(svg ? element : range);
    if (!isInside(rect, bounds, svg) || !isInside(rect, pageBounds)) faults.overflowingText.push(word[0]);
    // Prose may break after punctuation, but a name or a number may not break at all.
    const isUnbreakable = /^[-\d.,e+%]+$/.test(word[0]) || /^\w+$/.test(word[0]);
    // A long name is split into text nodes at its underscores. Code and hashes may wrap anywhere.
    const isCode = element.closest("pre") || word[0].length === SHA256_LENGTH;
    if (!svg && !isCode && isUnbreakable && countLines(range) > 1) faults.brokenWords.push(word[0]);
  }
}

const getRect = item => item.getBoundingClientRect();
const countLines = range => new Set([...range.getClientRects()].filter(rect => rect.width).map(rect => rect.top)).size;
const doOverlap = (a, b) => Math.min(a.right - b.left, b.right - a.left, a.bottom - b.top, b.bottom - a.top) > 2;

function isInside(a, b, checksHeight = false) {
  const excess = Math.max(b.left - a.left, a.right - b.right, ...(checksHeight ? [b.top - a.top, a.bottom - b.bottom] : []));
  return excess < SLACK_PIXELS;
}

function findBackground(view, element) {
  const colour = view.getComputedStyle(element).backgroundColor;
  return colour === "rgba(0, 0, 0, 0)" ? findBackground(view, element.parentElement) : colour;
}

// As WCAG 2 defines it.
function computeLuminance(colour) {
  const [red, green, blue] = colour.match(/[\d.]+/g).map(text => text / 255)
    .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}
