// The browser's half of code.py.

function listing(title) {
  const section = document.createElement("section");
  section.innerHTML = `<header class="hl-chips"><b>${title}</b><button>Copy</button></header><div></div>`;
  section.ariaLabel = title;
  const [button, body] = [section.querySelector("button"), section.lastChild];
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(body.textContent.trim());
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(body); // A page served without HTTPS has no clipboard.
      button.textContent = "Press Ctrl+C";
    }
  };
  return [section, body];
}

function render({ model, el }) {
  const [[pythonSection, python], [shellSection, shell]] = ["Python", "Command line"].map(listing);
  shell.className = "hl-code";
  const commands = shell.appendChild(document.createElement("pre"));
  el.classList.add("hl-listings");
  el.append(pythonSection, shellSection);

  function draw() {
    python.innerHTML = model.get("python_html"); // Pygments has escaped it.
    commands.textContent = model.get("shell");
  }

  const events = ["change:python_html", "change:shell"];
  draw();
  events.forEach((event) => model.on(event, draw));
  return () => events.forEach((event) => model.off(event, draw));
}
