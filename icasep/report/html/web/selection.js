// The sources selected for removal, numbered from 1, and the command that removes them.
const checkboxes = queryAll("input[type=checkbox]");
// Stored per model, since a refit may number the sources differently.
const storageKey = `icasep ${data.modelId}`;
const selectedNumbers = new Set();

// A browser may deny access to localStorage. The selection then lasts until the page is closed.
function loadSelection() {
  try {
    for (const number of JSON.parse(localStorage.getItem(storageKey)) ?? []) selectedNumbers.add(number);
  } catch {}
}

function saveSelection(numbers) {
  try {
    if (numbers.length) localStorage.setItem(storageKey, JSON.stringify(numbers));
    else localStorage.removeItem(storageKey);
  } catch {}
}

// With `focusNumber`, the preview moves to that source's initial view.
function updateSelection(focusNumber = null) {
  const numbers = [...selectedNumbers].sort((a, b) => a - b);
  for (const checkbox of checkboxes) checkbox.checked = selectedNumbers.has(+checkbox.value);
  getElement("numbers").textContent = numbers.join(",");
  getElement("command-bar").hidden = !numbers.length;
  getElement("copy").textContent = "Copy";
  updatePreview(numbers.map(number => number - 1), focusNumber === null ? null : focusNumber - 1);
  saveSelection(numbers);
}

for (const checkbox of checkboxes) {
  checkbox.onchange = () => {
    const number = +checkbox.value;
    if (checkbox.checked) selectedNumbers.add(number);
    else selectedNumbers.delete(number);
    updateSelection(checkbox.checked ? number : null);
  };
}

getElement("channel").onchange = () => updateSelection();

getElement("clear-selection").onclick = () => {
  selectedNumbers.clear();
  updateSelection();
};

getElement("copy").onclick = async () => {
  getSelection().selectAllChildren(getElement("command"));
  try {
    await navigator.clipboard.writeText(getElement("command").textContent);
    getElement("copy").textContent = "Copied";
  } catch {
    getElement("copy").textContent = "Press Ctrl+C";
  }
};

new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--command-bar-height", `${target.offsetHeight}px`);
}).observe(getElement("command-bar"));

// Some browsers ignore scroll-padding when the focus moves.
addEventListener("keyup", ({ key }) => {
  if (key === "Tab" && document.activeElement.matches("main :focus-visible")) {
    document.activeElement.scrollIntoView({ block: "nearest" });
  }
});

loadSelection();
updateSelection([...selectedNumbers].at(-1) ?? 1);
