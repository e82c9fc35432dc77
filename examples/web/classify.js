// Classifies a picture in the browser. Put a model beside this file, and if you have one, a labels.txt with a class a line:
//
//   kiln compile resnet18.onnx --target wasm32 --preprocess imagenet -o examples/web/model.wasm
//   python examples/web/serve.py

const [picker, status, classes, canvas] = ["picture", "status", "classes", "canvas"].map((id) =>
  document.getElementById(id),
);

/** As the model's built-in preprocessing takes it: uint8[height, width, 3], at any size. */
async function frameOf(file) {
  const picture = await createImageBitmap(file);
  const { width, height } = picture;
  const context = Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  const rgba = context.getImageData(0, 0, width, height).data;
  const data = new Uint8Array(3 * width * height);
  for (let pixel = 0; pixel < width * height; ++pixel) {
    for (let channel = 0; channel < 3; ++channel) data[3 * pixel + channel] = rgba[4 * pixel + channel];
  }
  return { data, shape: [height, width, 3] };
}

async function classify(model, labels, file) {
  const frame = await frameOf(file);
  const start = performance.now();
  const outputs = model.run({ [model.inputs[0].name]: frame });
  const milliseconds = performance.now() - start;

  const scores = outputs[model.outputs[0].name].data;
  for (const index of [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, 5)) {
    const item = classes.appendChild(document.createElement("li"));
    item.textContent = `${labels[index] || `class ${index}`}: ${scores[index].toFixed(4)}`;
  }
  status.textContent = `${milliseconds.toFixed(1)} ms on ${model.threads} thread${model.threads > 1 ? "s" : ""}`;
}

async function main() {
  const { load } = await import("./model.mjs").catch((cause) => {
    throw new Error("There is no model.mjs here. The top of classify.js says how to make it.", { cause });
  });
  const [model, response] = await Promise.all([load(), fetch("labels.txt")]);
  if (model.inputs[0].dtype !== "uint8") throw new Error("Compile the model with --preprocess.");
  const labels = response.ok ? (await response.text()).split(/\r?\n/) : [];
  picker.onchange = () => {
    classes.replaceChildren();
    if (picker.files.length > 0) classify(model, labels, picker.files[0]).catch(showFault);
  };
  picker.disabled = false;
  status.textContent = "Choose a picture.";
}

function showFault(fault) {
  status.textContent = fault.message;
}

main().catch(showFault);
