// Trains the step of fashion.cpp, and reports to page.js.

import createModule from "./build/fashion.mjs";

const [batch, pixels, epochs, stepsInReport] = [100, 784, 5, 20];

async function readIdx(name, headerBytes) {
  const path = `data/${name}-ubyte.gz`;
  const response = await fetch(path);
  if (!response.ok) throw new Error(`${path}: ${response.status} ${response.statusText}`);
  const unpacked = new Response(response.body.pipeThrough(new DecompressionStream("gzip")));
  return new Uint8Array(await unpacked.arrayBuffer(), headerBytes);
}

async function readSet(name) {
  const [images, labels] = await Promise.all([readIdx(`${name}-images-idx3`, 16), readIdx(`${name}-labels-idx1`, 8)]);
  return { labels, image: (i) => images.subarray(i * pixels, (i + 1) * pixels) };
}

function shuffled(count) {
  const order = Uint32Array.from({ length: count }, (_, i) => i);
  for (let i = count - 1; i > 0; --i) {
    const other = Math.floor(Math.random() * (i + 1));
    [order[i], order[other]] = [order[other], order[i]];
  }
  return order;
}

async function train() {
  const [lib, training, testing] = await Promise.all([createModule(), readSet("train"), readSet("t10k")]);
  const [x, label, out] = [batch * pixels, batch, 4 * batch].map((bytes) => lib._malloc(bytes));
  let model = 0;
  const check = (status) => {
    if (status < 0) throw new Error(lib.UTF8ToString(lib._halograd_error(model)));
  };
  check(lib._fashion_create(0, out));
  model = lib.getValue(out, "*");

  const step = (examples) => {
    examples.forEach((example, row) => {
      lib.HEAPU8.set(training.image(example), x + row * pixels);
      lib.HEAPU8[label + row] = training.labels[example];
    });
    check(lib._fashion_step(model, x, label, BigInt(examples.length), out));
    return lib.getValue(out, "float");
  };
  const test = () => {
    const samples = Array.from(testing.labels, (label, i) => ({ label, pixels: testing.image(i) }));
    for (let first = 0; first < samples.length; first += batch) {
      const part = samples.slice(first, first + batch);
      part.forEach((sample, row) => lib.HEAPU8.set(sample.pixels, x + row * pixels));
      check(lib._fashion_predict(model, x, BigInt(part.length), out));
      part.forEach((sample, row) => (sample.guess = lib.getValue(out + 4 * row, "i32")));
    }
    const accuracy = samples.filter(({ guess, label }) => guess === label).length / samples.length;
    postMessage({ accuracy, samples: samples.slice(0, 16).map((one) => ({ ...one, pixels: one.pixels.slice() })) });
  };

  const allSteps = epochs * Math.ceil(training.labels.length / batch);
  const start = performance.now();
  let [steps, losses] = [0, []];
  for (let epoch = 0; epoch < epochs; ++epoch) {
    check(lib._halograd_set_learning_rate(model, 2e-3 * (1 - epoch / epochs)));
    const order = shuffled(training.labels.length);
    for (let first = 0; first < order.length; first += batch) {
      losses.push(step(order.subarray(first, first + batch)));
      if (++steps % stepsInReport !== 0 && steps !== 1 && steps !== allSteps) continue;
      const loss = losses.reduce((a, b) => a + b) / losses.length;
      postMessage({ step: steps, allSteps, loss, seconds: (performance.now() - start) / 1000 });
      losses = [];
    }
    test();
  }
  lib._halograd_destroy(model);
}

train().catch((error) => postMessage({ error: error.message }));
