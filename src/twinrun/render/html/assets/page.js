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
