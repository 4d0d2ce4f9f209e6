// The page's two sliders. They only look up and draw what the run recorded.

const WHITE = [255, 255, 255], POSITIVE = [0, 130, 95], NEGATIVE = [130, 60, 160];
const INK = "#525c66";

function show(widget, values) {
  for (const [name, text] of Object.entries(values)) {
    widget.querySelector(`output[name="${name}"]`).textContent = text;
  }
}

function threshold(widget, data) {
  const slider = widget.querySelector("input");
  const count = (value) => Math.round(value).toLocaleString("en");
  const share = (part, whole) => (whole > 1e-9 ? part / whole : 0).toFixed(4);
  function update() {
    const place = Number(slider.value);
    const below = data.below.map((counts) => counts[place]);
    const above = data.totals.map((total, k) => total - below[k]);
    const chosen = String(Number(data.thresholds[place].toPrecision(3)));
    slider.setAttribute("aria-valuetext", chosen);
    show(widget, {
      threshold: chosen,
      below0: count(below[0]), above0: count(above[0]),
      below1: count(below[1]), above1: count(above[1]),
      precision: share(above[1], above[0] + above[1]),
      recall: share(above[1], data.totals[1]),
      accuracy: share(below[0] + above[1], data.totals[0] + data.totals[1]),
    });
  }
  slider.addEventListener("input", update);
  update();
}

// Drawing.

const bytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
const fade = (colour, strength) => colour.map((c, k) => WHITE[k] + strength * (c - WHITE[k]));
const signed = (value) => fade(value > 0 ? POSITIVE : NEGATIVE, 0.85 * Math.abs(value));
const short = (value) => String(Number(value.toPrecision(2)));

function blank(canvas, width, height) {
  Object.assign(canvas, { width: 2 * width, height: 2 * height }); // sharp on dense screens
  canvas.style.width = `${width}px`;
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  return Object.assign(pen, { font: "13px system-ui, sans-serif", textBaseline: "middle" });
}

function write(pen, text, x, y, textAlign = "center", fillStyle = INK) {
  Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
}

function line(pen, points, strokeStyle, lineWidth = 2) {
  Object.assign(pen, { strokeStyle, lineWidth }).beginPath();
  points.forEach(([x, y]) => pen.lineTo(x, y));
  pen.stroke();
}

// A square of cells x cells colours, row by row from the bottom.
function paint(pen, [left, top, size], cells, colourAt) {
  const tile = Object.assign(document.createElement("canvas"), { width: cells, height: cells });
  const image = new ImageData(cells, cells);
  for (let cell = 0; cell < cells * cells; cell++) {
    const row = cells - 1 - Math.floor(cell / cells);
    image.data.set([...colourAt(cell), 255], 4 * (row * cells + (cell % cells)));
  }
  tile.getContext("2d").putImageData(image, 0, 0);
  pen.drawImage(tile, left, top, size, size);
}

// The same square for one input: a curve through values from 0 to 255.
function plot(pen, [left, top, size], values, colour) {
  const x = (cell) => left + (size * cell) / (values.length - 1);
  line(pen, [...values].map((value, cell) => [x(cell), top + size * (1 - value / 255)]), colour);
}

function outline(pen, [left, top, size]) {
  Object.assign(pen, { strokeStyle: "#8a949e", lineWidth: 1 }).strokeRect(left, top, size, size);
}

function drawNetwork(canvas, data, frame, heaviest) {
  const isPlane = data.inputs.length === 2, cells = data.cells[1];
  const area = isPlane ? cells * cells : cells, size = 38, pitch = 44;
  const maps = frame.units.map(bytes);
  const counts = [data.inputs.length, ...maps.map((layer) => layer.length / area), 1];
  const width = 480, height = Math.max(...counts) * pitch + 30, pen = blank(canvas, width, height);
  const x = (layer) => 40 + ((width - 80) * layer) / (counts.length - 1);
  const y = (layer, unit) => (height + 24) / 2 + pitch * (unit - (counts[layer] - 1) / 2);
  frame.weights.forEach((weights, layer) => {
    if (layer === 0 && !data.shows_inputs) return; // the first layer reads derived features
    weights.forEach((row, to) => row.forEach((weight, from) => {
      const strength = Math.abs(weight) / heaviest, colour = weight > 0 ? POSITIVE : NEGATIVE;
      const end = [x(layer + 1) - size / 2, y(layer + 1, Math.min(to, counts[layer + 1] - 1))];
      line(pen, [[x(layer) + size / 2, y(layer, from)], end], `rgba(${colour},${0.15 + 0.7 * strength})`, 0.3 + 3.5 * strength);
    }));
  });
  data.inputs.forEach((name, unit) => write(pen, name.slice(0, 8), x(0) + 15, y(0, unit), "right"));
  write(pen, "answer", x(counts.length - 1) - 15, y(counts.length - 1, 0), "left");
  maps.forEach((layer, number) => {
    write(pen, `layer ${number + 1}`, x(number + 1), 10);
    for (let unit = 0; unit < counts[number + 1]; unit++) {
      const box = [x(number + 1) - size / 2, y(number + 1, unit) - size / 2, size];
      const values = layer.subarray(unit * area, (unit + 1) * area);
      if (isPlane) paint(pen, box, cells, (cell) => signed(values[cell] / 127.5 - 1));
      else plot(pen, box, values, `rgb(${POSITIVE})`);
      outline(pen, box);
    }
  });
}

function drawAnswer(canvas, data, frame) {
  const pen = blank(canvas, 340, 330), box = [44, 6, 290], [left, top, size] = box;
  const isPlane = data.inputs.length === 2, cells = data.cells[0], values = bytes(frame.answer);
  const classes = data.classes.length, area = values.length / (classes || 1);
  const channels = [...Array(classes || 1).keys()].map((k) => values.subarray(k * area, (k + 1) * area));
  if (!isPlane) channels.forEach((channel, k) => plot(pen, box, channel, data.colours[k]));
  else paint(pen, box, cells, (cell) => {
    const shares = channels.map((channel) => channel[cell] / 255), most = Math.max(...shares);
    if (!classes) return fade(rgb(data.colours[0]), most);
    return fade(rgb(data.colours[shares.indexOf(most)]), 0.08 + (0.37 * (most * classes - 1)) / (classes - 1));
  });
  const [low, high] = isPlane ? [data.low[1], data.high[1]] : data.range;
  for (const point of data.points) {
    const x = left + (size * (point[0] - data.low[0])) / (data.high[0] - data.low[0]);
    const height = isPlane || !classes ? (point[1] - low) / (high - low) : 0.02;
    Object.assign(pen, { fillStyle: data.colours[classes ? point.at(-1) : 1] }).beginPath();
    pen.arc(x, top + size * (1 - height), data.points.length < 50 ? 5 : 2, 0, 2 * Math.PI);
    pen.fill();
  }
  outline(pen, box);
  write(pen, short(data.low[0]), left, top + size + 12, "left");
  write(pen, short(data.high[0]), left + size, top + size + 12, "right");
  write(pen, data.inputs[0], left + size / 2, top + size + 18);
  write(pen, short(high), left - 4, top + 6, "right");
  write(pen, short(low), left - 4, top + size - 6, "right");
  pen.rotate(-Math.PI / 2);
  write(pen, isPlane ? data.inputs[1] : classes ? "probability" : data.target, -top - size / 2, left - 16);
}

function drawLoss(canvas, data, step) {
  const pen = blank(canvas, 340, 130), points = Object.values(data.losses).flat();
  const last = Math.max(1, ...points.map(([x]) => x)), highest = Math.max(1e-12, ...points.map(([, y]) => y));
  const place = ([x, y]) => [44 + (290 * x) / last, 110 - (100 * y) / highest];
  line(pen, [[0, highest], [0, 0], [last, 0]].map(place), "#8a949e", 1);
  Object.entries(data.losses).forEach(([name, curve], k) => {
    line(pen, curve.map(place), data.colours[k]);
    if (curve.length) write(pen, `${name} loss`, 330, 12 + 16 * k, "right", data.colours[k]);
  });
  line(pen, [[step, 0], [step, highest]].map(place), "black", 1);
  write(pen, short(highest), 40, 10, "right");
  write(pen, "0", 40, 110, "right");
  write(pen, `step ${last.toLocaleString("en")}`, 334, 122, "right");
}

function film(widget, data) {
  const [slider, button] = ["input", "button"].map((tag) => widget.querySelector(tag));
  const [network, answer, loss] = widget.querySelectorAll("canvas"), last = data.frames.length - 1;
  const heaviest = Math.max(1e-9, ...data.frames.flatMap((frame) => frame.weights.flat(2)).map(Math.abs));
  let timer = null;
  function update() {
    const frame = data.frames[slider.value], isKept = Number(slider.value) === last;
    const step = isKept ? data.kept : frame.step;
    const text = `${isKept ? "The kept weights, of step" : "Step"} ${step.toLocaleString("en")}`;
    show(widget, { step: text });
    slider.setAttribute("aria-valuetext", text);
    if (frame.weights.length) drawNetwork(network, data, frame, heaviest);
    else network.remove();
    drawAnswer(answer, data, frame);
    drawLoss(loss, data, step);
  }
  function stop() {
    clearInterval(timer);
    [timer, button.textContent] = [null, "Play"];
  }
  function advance() {
    slider.value = (Number(slider.value) + 1) % (last + 1);
    update();
    if (Number(slider.value) === last) stop();
  }
  button.addEventListener("click", () => {
    if (timer) stop();
    else [timer, button.textContent] = [setInterval(advance, 180), "Pause"];
  });
  slider.addEventListener("input", () => { stop(); update(); });
  update();
}

for (const widget of document.querySelectorAll(".widget")) {
  const data = JSON.parse(widget.querySelector("script").textContent);
  ({ film, threshold })[widget.dataset.kind](widget, data);
}
addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((each) => { each.open = true; }));
