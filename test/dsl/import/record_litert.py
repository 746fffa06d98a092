"""Records what LiteRT computes for the model cases, into test/data/litert.safetensors.

usage: record_litert.py SAMPLES, a folder that `./dev fuzz 0` fills. It needs PyPI's ai-edge-litert and safetensors.
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from safetensors.numpy import save_file

samples = Path(sys.argv[1])
results = {}
for path in sorted(samples.glob("model/*.tflite")):
    model = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    model.allocate_tensors()
    runs = []
    for example in range(3):
        for i, port in enumerate(model.get_input_details()):
            values = np.fromfile(samples / "inputs" / f"{path.stem}.{i}").reshape(3, -1)[example]
            model.set_tensor(port["index"], np.resize(values, port["shape"]).astype(port["dtype"]))
        model.reset_all_variables()
        model.invoke()
        rows = model.get_input_details()[0]["shape"][0]
        runs.append([model.get_tensor(port["index"]).reshape(rows, -1)[0] for port in model.get_output_details()])
    for i, outputs in enumerate(zip(*runs, strict=True)):
        results[f"{path.stem}.{i}"] = np.stack(outputs)
save_file(results, Path(__file__).parents[2] / "data/litert.safetensors")
