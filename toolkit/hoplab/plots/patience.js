// anywidget gives a widget's module 2 s to load. One that is later, as on a busy page, never hears from Python again.

async function initialize({ model }) {
  let whole; // `model` is a facade, but a change event passes on the Backbone model behind it.
  model.on("change:hoplab_probe", (changed) => (whole = changed));
  model.set("hoplab_probe", Math.random());
  // Not awaited: it settles only after this function has returned.
  whole?._handle_comm_msg?.({ content: { data: { method: "probe" } } })?.catch(() => {
    const { _handle_comm_msg: receive } = Object.getPrototypeOf(Object.getPrototypeOf(whole));
    whole.comm?.on_msg(receive.bind(whole));
    whole.comm?.send({ method: "request_state" }, whole.callbacks());
  });
}
