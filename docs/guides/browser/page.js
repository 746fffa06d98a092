// Shows what trainer.js reports. That runs in a worker, so the page stays responsive.

const kinds = ["T-shirt", "Trousers", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"];
const status = document.getElementById("status");
const points = [];
let accuracy = "";

function drawLoss(allSteps) {
  const pen = document.getElementById("plot").getContext("2d");
  const { width, height } = pen.canvas;
  const highest = Math.ceil(2 * points[0].loss) / 2;
  const x = (step) => 80 + ((width - 130) * step) / allSteps;
  const y = (loss) => 50 + (height - 140) * (1 - loss / highest);
  pen.clearRect(0, 0, width, height);
  Object.assign(pen, { font: "24px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  for (let loss = 0; loss <= highest; loss += 0.5) {
    pen.fillStyle = "#dde1e7";
    pen.fillRect(x(0), y(loss), x(allSteps) - x(0), 2);
    pen.fillStyle = "#566070";
    pen.fillText(loss.toFixed(1), 40, y(loss));
  }
  for (let part = 0; part <= 5; ++part) pen.fillText((allSteps * part) / 5, x((allSteps * part) / 5), y(0) + 30);
  pen.fillText("loss", 40, 14);
  pen.fillText("step", x(allSteps / 2), y(0) + 66);
  Object.assign(pen, { strokeStyle: "#1f62c4", lineWidth: 3, lineJoin: "round" });
  pen.beginPath();
  for (const { step, loss } of points) pen.lineTo(x(step), y(loss));
  pen.stroke();
}

function sampleFigure({ pixels, guess, label }) {
  const canvas = Object.assign(document.createElement("canvas"), { width: 28, height: 28 });
  const image = new ImageData(28, 28);
  pixels.forEach((ink, i) => (image.data[4 * i + 3] = ink));
  canvas.getContext("2d").putImageData(image, 0, 0);
  const figure = Object.assign(document.createElement("figure"), { className: guess === label ? "" : "wrong" });
  const textContent = guess === label ? kinds[guess] : `${kinds[guess]} ✗`;
  figure.append(canvas, Object.assign(document.createElement("figcaption"), { textContent }));
  return figure;
}

function show(state, text) {
  status.dataset.state = state;
  status.textContent = text;
}

const trainer = new Worker("trainer.js", { type: "module" });
trainer.onerror = (event) => show("failed", event.message ?? "trainer.js or build/fashion.mjs could not be loaded.");
trainer.onmessage = ({ data }) => {
  if (data.error) return show("failed", data.error);
  if (data.samples) {
    accuracy = ` Test accuracy: ${(100 * data.accuracy).toFixed(1)}%.`;
    document.getElementById("samples").replaceChildren(...data.samples.map(sampleFigure));
  } else {
    points.push(data);
    drawLoss(data.allSteps);
  }
  const { step, allSteps, loss, seconds } = points.at(-1);
  const progress = `Step ${step} of ${allSteps} after ${seconds.toFixed(1)} s. Loss: ${loss.toFixed(3)}.`;
  show(data.samples && step === allSteps ? "done" : "running", progress + accuracy);
};
