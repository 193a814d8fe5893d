const [NAME, STATUS, FIRST_FIGURE] = [0, 1, 3];

function unpack(pack) {
  const binary = atob(pack.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// A word, such as NaN or shape, stands for trouble that is worse than any figure.
function magnitude(text) {
  const number = text === "" ? -1 : Number(text.replace(/[~,]/g, ""));
  return Number.isNaN(number) ? Infinity : number;
}

// A long name may wrap between its parts.
function nameElement(tag, name) {
  const parts = name.split(/(?<=[a-zA-Z0-9][._/:])(?=[a-zA-Z_])/);
  const holder = document.createElement(tag);
  holder.append(parts[0], ...parts.slice(1).flatMap((part) => [document.createElement("wbr"), part]));
  return holder;
}

// A row is known by its place in the report, which is the natural order of the names.
function sortedRows(columns, column, descending) {
  const rows = [...columns[NAME].keys()];
  if (column === NAME) return descending ? rows.reverse() : rows;
  const keys = column >= FIRST_FIGURE ? columns[column].map(magnitude) : columns[column];
  const sign = descending ? -1 : 1;
  return rows.sort((a, b) => sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
}

function fits(name, parts) {
  let from = 0;
  return parts.every((part) => {
    const at = name.indexOf(part, from);
    from = at + part.length;
    return at >= 0;
  });
}

// The same markup as the first page's, in rows.html.
function tableRow({ statuses, columns, explained }, row, reasonsOf) {
  const [name, statusIndex, ...cells] = columns.map((column) => column[row]);
  const line = document.createElement("tr");
  if (explained[row]) {
    const details = line.insertCell().appendChild(document.createElement("details"));
    const reasons = element("p", "");
    details.append(nameElement("summary", name), reasons);
    details.addEventListener("toggle", async () => (reasons.textContent = await reasonsOf(row)), { once: true });
  } else {
    line.insertCell().append(nameElement("span", name));
  }
  const status = statuses[statusIndex];
  line.insertCell().append(element("span", status.replace("_", " "), `tag ${status}`));
  line.append(...cells.map((text) => element("td", text)));
  return line;
}

function startTable(section) {
  const find = (selector) => section.querySelector(selector);
  const all = (selector) => [...section.querySelectorAll(selector)];
  const [headers, chips, packs, turners] = ["th", ".chip", "script", "[data-turn]"].map(all);
  const [count, pageSize, packSize] = ["count", "pageSize", "packSize"].map((key) => Number(section.dataset[key]));
  const pressed = (chip) => chip.getAttribute("aria-pressed") === "true";
  const reasonsOf = async (row) => (await unpack(packs[Math.floor(row / packSize)]))[row % packSize];
  // The first page is there already. The controls work at once, and wait for the rest.
  const loading = new Promise((start) => setTimeout(start)).then(() => unpack(packs.at(-1)));
  let order = [STATUS, false];
  let first = 0;
  let sorted, matching;

  function showPager(total) {
    const [from, to, last] = [first + 1, Math.min(first + pageSize, total), total].map(
      (number) => number.toLocaleString("en"),
    );
    for (const label of all(".shown")) label.textContent = total ? `${from} to ${to} of ${last}` : "No row fits.";
    // A button that is really disabled would lose the focus.
    for (const button of turners) {
      button.setAttribute("aria-disabled", button.dataset.turn < 0 ? first === 0 : first + pageSize >= total);
    }
  }

  function matchingRows({ statuses, columns }) {
    const parts = find("#filter").value.trim().toLowerCase().split("*");
    const wanted = chips.filter(pressed).map((chip) => statuses.indexOf(chip.dataset.status));
    sorted ??= sortedRows(columns, ...order);
    return sorted.filter(
      (row) => (!wanted.length || wanted.includes(columns[STATUS][row])) && fits(columns[NAME][row].toLowerCase(), parts),
    );
  }

  async function turn(pages) {
    const data = await loading;
    matching ??= matchingRows(data);
    const wanted = first + pages * pageSize;
    if (wanted >= 0 && wanted < matching.length) first = wanted;
    const page = matching.slice(first, first + pageSize);
    find("tbody").replaceChildren(...page.map((row) => tableRow(data, row, reasonsOf)));
    showPager(matching.length);
  }

  function filter() {
    [matching, first] = [null, 0];
    turn(0);
  }

  headers.forEach((header, column) => header.addEventListener("click", () => {
    const descending = column === order[0] ? !order[1] : column >= FIRST_FIGURE;
    headers[order[0]].removeAttribute("aria-sort");
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    [order, sorted] = [[column, descending], null];
    filter();
  }));
  chips.forEach((chip) => chip.addEventListener("click", () => {
    chip.setAttribute("aria-pressed", !pressed(chip));
    filter();
  }));
  find("#filter").addEventListener("input", () => {
    history.replaceState({ filter: find("#filter").value }, "");
    filter();
  });
  turners.forEach((button) => button.addEventListener("click", async () => {
    if (button.getAttribute("aria-disabled") === "true") return;
    await turn(Number(button.dataset.turn));
    find(`[data-turn="${button.dataset.turn}"]`).focus({ preventScroll: true });
    section.scrollIntoView();
  }));
  showPager(count);
  // The browser would refill the box after Back without telling the table, so that is done here.
  find("#filter").value = history.state?.filter ?? "";
  if (find("#filter").value) filter();
}

document.querySelectorAll("#rows").forEach(startTable);
