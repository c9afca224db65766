// The browser's half of chips.py.

function render({ model, el }) {
  el.classList.add("hl-chips");
  el.setAttribute("role", "group");
  el.setAttribute("aria-label", model.get("name"));

  // Buttons are reused, so that the keyboard's focus stays where it is.
  function draw() {
    const chips = model.get("chips");
    while (el.children.length > chips.length) el.lastChild.remove();
    chips.forEach((chip, index) => {
      const button = el.children[index] ?? el.appendChild(document.createElement("button"));
      button.textContent = chip.label;
      button.title = chip.hint;
      button.disabled = !chip.valid;
      button.setAttribute("aria-pressed", chip.chosen);
      button.onclick = () => model.send(chip.label);
    });
  }

  draw();
  model.on("change:chips", draw);
  return () => model.off("change:chips", draw);
}
