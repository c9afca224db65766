// The browser's half of bridge.py.

const nextFrame = () => new Promise((resolve) => requestAnimationFrame(resolve));

function runScript(bytes) {
  const script = document.createElement("script");
  script.textContent = new TextDecoder().decode(bytes);
  document.head.append(script);
  script.remove();
}

function render({ model, el }) {
  const view = Math.random().toString(36).slice(2);
  const arrivals = new Map(); // Bundle name to the function that resolves the wait for it.
  let shown = null; // { doc, views, host, revision }
  let queue = Promise.resolve();
  let newestSnapshot = null;
  let removed = false;
  el.classList.add("hl-bridge");

  // Which bundles have run is known to the whole page, so that each runs once.
  async function load(version, bundles) {
    const loaded = (globalThis.hoplabBundles ??= new Set());
    for (const bundle of bundles) {
      const key = `${bundle} ${version}`;
      if (loaded.has(key)) continue;
      const bytes = await new Promise((resolve) => {
        arrivals.set(bundle, resolve);
        model.send({ kind: "need", bundle });
      });
      if (!loaded.has(key)) runScript(bytes);
      loaded.add(key);
    }
    return globalThis.Bokeh[version];
  }

  function forward(doc, watched) {
    const wanted = (event) =>
      event.kind == "MessageSent" ||
      (event.kind == "ModelChanged" && watched[event.model.id]?.includes(event.attr));
    doc.on_change((event) => {
      if (event.sync === false || !wanted(event)) return;
      // Selections may be typed arrays, which a plain message cannot carry.
      if (ArrayBuffer.isView(event.value)) event.value = [...event.value];
      model.send({ kind: "patch", patch: doc.create_json_patch([event]) });
    });
  }

  function clear() {
    shown?.views.clear();
    shown?.host.remove();
    shown = null;
  }

  // The new figure is built out of sight and then swapped in, so that nothing flickers.
  async function showSnapshot(message) {
    const Bokeh = await load(message.version, message.bundles);
    const doc = Bokeh.require("document").Document.from_json(message.document);
    const host = el.appendChild(document.createElement("div"));
    host.className = "hl-pending";
    const views = await Bokeh.embed.add_document_standalone(doc, host);
    await Promise.all(views.roots.map((root) => root.ready));
    clear();
    host.className = "";
    shown = { doc, views, host, revision: message.revision };
    forward(doc, message.watched);
    if (removed) clear();
  }

  async function apply(message) {
    if (message.kind == "snapshot") {
      if (message !== newestSnapshot) return;
      await showSnapshot(message);
    } else if (shown && message.revision == shown.revision + 1) {
      shown.doc.apply_json_patch({ events: message.events });
      shown.revision = message.revision;
    } else {
      // A gap that no waiting snapshot covers means that a message was lost.
      if (shown && message.revision > Math.max(shown.revision, newestSnapshot.revision)) hello();
      return;
    }
    // Not awaited: a hidden tab draws no frames, and must still keep up with the data.
    nextFrame()
      .then(nextFrame)
      .then(() => removed || model.send({ kind: "drawn", view, revision: message.revision }));
  }

  function receive(message, buffers) {
    if (message.kind == "bundle") return arrivals.get(message.bundle)?.(buffers[0]);
    if (message.view && message.view != view) return;
    if (message.kind == "snapshot") newestSnapshot = message;
    queue = queue.then(() => apply(message)).catch((error) => console.error("hoplab:", error));
  }

  const hello = () => model.send({ kind: "hello", view });

  // A canvas keeps its old colours when JupyterLab changes theme; the new style sheet loads a little later.
  const repaint = () => {
    for (const one of shown?.views ?? []) one.request_repaint?.();
  };
  const theme = new MutationObserver(() => [0, 300, 1500].forEach((delay) => setTimeout(repaint, delay)));
  theme.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });

  model.on("msg:custom", receive);
  hello();
  return () => {
    removed = true;
    model.off("msg:custom", receive);
    theme.disconnect();
    clear();
    model.send({ kind: "bye", view });
  };
}
