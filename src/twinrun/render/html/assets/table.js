const PAGE_SIZE = 50;
const STATUS_COLUMN = 1;
const FIRST_FIGURE = 3;

async function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function magnitude(text) {
  if (text === "") return -1;
  return text.endsWith("inf") ? Infinity : Number(text.replace(/[~,]/g, ""));
}

// Rows arrive in the report's own order, which is the natural order of their names.
function sortKey(column) {
  if (column >= FIRST_FIGURE) return (row) => magnitude(row.figures[column - FIRST_FIGURE]);
  return [(row) => row.place, (row) => row.status, (row) => row.type][column];
}

function fits(name, parts) {
  let from = 0;
  return parts.every((part) => {
    const at = name.indexOf(part, from);
    from = at + part.length;
    return at >= 0;
  });
}

function tableRow(row, statuses) {
  const line = document.createElement("tr");
  const name = line.insertCell();
  if (row.reasons) {
    const details = name.appendChild(document.createElement("details"));
    details.append(element("summary", row.name), element("p", row.reasons));
  } else {
    name.append(element("span", row.name));
  }
  const status = statuses[row.status];
  line.insertCell().append(element("span", status.replace("_", " "), `tag ${status}`));
  line.append(...[row.type, ...row.figures].map((text) => element("td", text)));
  return line;
}

async function startTable(section) {
  const find = (selector) => section.querySelector(selector);
  const { statuses, rows: packed } = await unpack(find("#row-data").textContent);
  const rows = packed.map(([name, status, type, reasons, ...figures], place) => (
    { name, status, type, reasons, figures, place }
  ));
  const headers = [...section.querySelectorAll("th")];
  const chips = [...section.querySelectorAll(".chip")];
  const pressed = (chip) => chip.getAttribute("aria-pressed") === "true";
  let sorted, matching, first;

  function show(start) {
    first = start;
    const page = matching.slice(first, first + PAGE_SIZE);
    find("tbody").replaceChildren(...page.map((row) => tableRow(row, statuses)));
    const [from, to, all] = [first + 1, first + page.length, matching.length].map(
      (count) => count.toLocaleString("en"),
    );
    find("#shown").textContent = page.length ? `${from} to ${to} of ${all}` : "No row fits.";
    find("#previous").disabled = first === 0;
    find("#next").disabled = first + PAGE_SIZE >= matching.length;
  }

  function filter() {
    const parts = find("#filter").value.toLowerCase().split("*");
    const wanted = chips.filter(pressed).map((chip) => statuses.indexOf(chip.dataset.status));
    matching = sorted.filter(
      (row) => (!wanted.length || wanted.includes(row.status)) && fits(row.name.toLowerCase(), parts),
    );
    show(0);
  }

  function sort(column, descending) {
    const keys = rows.map(sortKey(column));
    const sign = descending ? -1 : 1;
    sorted = [...rows].sort(({ place: a }, { place: b }) => sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])));
    headers.forEach((header) => header.removeAttribute("aria-sort"));
    headers[column].setAttribute("aria-sort", descending ? "descending" : "ascending");
    filter();
  }

  headers.forEach((header, column) => header.addEventListener("click", () => {
    const now = header.getAttribute("aria-sort");
    sort(column, now ? now === "ascending" : column >= FIRST_FIGURE);
  }));
  chips.forEach((chip) => chip.addEventListener("click", () => {
    chip.setAttribute("aria-pressed", !pressed(chip));
    filter();
  }));
  find("#filter").addEventListener("input", filter);
  find("#previous").addEventListener("click", () => show(first - PAGE_SIZE));
  find("#next").addEventListener("click", () => show(first + PAGE_SIZE));
  sort(STATUS_COLUMN, false);
}

document.querySelectorAll("#rows").forEach(startTable);
