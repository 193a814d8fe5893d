"use strict";

for (const slider of document.querySelectorAll(".wipe input")) {
  const move = () => slider.parentElement.style.setProperty("--split", `${slider.value}%`);
  slider.addEventListener("input", move);
  move();
}

for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", async () => {
    const source = button.closest(".snippet").querySelector("pre");
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // A page served over plain HTTP has no clipboard object.
      getSelection().selectAllChildren(source);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

function enlarge(button, large) {
  button.closest("figure").classList.toggle("large", large);
  button.setAttribute("aria-pressed", large);
  button.textContent = large ? "Close" : "Enlarge";
}

for (const button of document.querySelectorAll(".enlarge")) {
  button.addEventListener("click", () => enlarge(button, !button.closest(".large")));
  addEventListener("keydown", (event) => event.key === "Escape" && enlarge(button, false));
}

for (const link of document.querySelectorAll('a[href="#detections"]')) {
  link.addEventListener("click", (event) => {
    const changes = document.querySelector("#changes");
    event.preventDefault();
    changes.open = true;
    changes.querySelector("summary").focus();
    changes.scrollIntoView();
  });
}
