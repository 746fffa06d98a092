"""Writes small quantised models into test/data/quantized, with the results that their own makers' code gives.

It needs PyPI's onnx, onnxruntime, ai-edge-litert, gguf and safetensors.
"""

from pathlib import Path

import flatbuffers
import gguf
import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

FOLDER = Path(__file__).parents[2] / "data/quantized"
WIDTH = 80
random = np.random.default_rng(0)
x = random.uniform(-1, 1, (3, WIDTH)).astype(np.float32)
results = {"x": x}


def scales(*shape):
    return random.uniform(0.002, 0.02, shape).astype(np.float32)


def record_onnx():
    nodes, tensors = [], []

    def constant(name, values, kind=None):
        own = helper.make_tensor(name, kind, values.shape, values.ravel()) if kind else None
        tensors.append(own or numpy_helper.from_array(values, name))
        return name

    def dequantized(name, kind, low, high, scale_shape, has_zeros, **attributes):
        inputs = [constant(f"{name}_q", random.integers(low, high, (WIDTH, 56)), kind)]
        inputs.append(constant(f"{name}_s", scales(*scale_shape)))
        if has_zeros:
            inputs.append(constant(f"{name}_z", random.integers(low, high, scale_shape), kind))
        nodes.append(helper.make_node("DequantizeLinear", inputs, [f"{name}_w"], **attributes))
        nodes.append(helper.make_node("MatMul", ["x", f"{name}_w"], [name], name=f"/{name}/MatMul"))

    def blocked(name, bits, zeros):
        inputs = ["x", constant(f"{name}_q", random.integers(0, 256, (56, 3, 4 * bits), np.uint8))]
        inputs += [constant(f"{name}_s", scales(56, 3)), "" if zeros is None else constant(f"{name}_z", zeros)]
        inputs += ["", constant(f"{name}.bias", scales(56))]
        attributes = {"K": WIDTH, "N": 56, "bits": bits, "block_size": 32, "domain": "com.microsoft"}
        nodes.append(helper.make_node("MatMulNBits", inputs, [name], name=f"/{name}/MatMul_Q4", **attributes))

    dequantized("by_tensor", TensorProto.UINT8, 0, 256, (), True)
    dequantized("by_column", TensorProto.INT8, -128, 128, (56,), False, axis=1)
    dequantized("signed_blocks", TensorProto.INT4, -8, 8, (3, 56), True, axis=0, block_size=32)
    dequantized("unsigned_blocks", TensorProto.UINT4, 0, 16, (WIDTH, 4), False, axis=1, block_size=16)
    blocked("four", 4, None)
    blocked("four_with_zeros", 4, random.integers(0, 256, (56, 2), np.uint8))
    blocked("four_with_float_zeros", 4, 400 * scales(56, 3))
    blocked("eight", 8, None)
    names = [node.output[0] for node in nodes if node.op_type != "DequantizeLinear"]
    nodes.append(helper.make_node("Concat", names, ["y"], axis=1))
    ports = [[helper.make_tensor_value_info(n, 1, ["batch", w])] for n, w in (("x", WIDTH), ("y", 56 * len(names)))]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, "quantized", *ports, tensors), opset_imports=opsets, ir_version=10
    )
    (FOLDER / "model.onnx").write_bytes(model.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results["onnx"] = onnxruntime.InferenceSession(FOLDER / "model.onnx", options).run(None, {"x": x})[0]


def filled(table, **fields):
    vars(table).update(fields)
    return table


def sparse_blocks(matrix):
    """The stored values and the description of a matrix in blocks of 1 x 4."""
    blocks = matrix.reshape(len(matrix), -1, 4)
    kept = np.abs(blocks).sum(2) > 0
    lists = {
        "arraySegmentsType": schema.SparseIndexVector.Uint16Vector,
        "arraySegments": filled(schema.Uint16VectorT(), values=[0, *np.cumsum(kept.sum(1)).tolist()]),
        "arrayIndicesType": schema.SparseIndexVector.Uint8Vector,
        "arrayIndices": filled(schema.Uint8VectorT(), values=np.nonzero(kept)[1].tolist()),
    }
    level = schema.DimensionMetadataT
    levels = [filled(level(), denseSize=len(matrix)), filled(level(), format=1, **lists), filled(level(), denseSize=4)]
    return blocks[kept], filled(
        schema.SparsityParametersT(), traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=levels
    )


def record_tflite():
    model = filled(schema.ModelT(), version=3, buffers=[schema.BufferT()], operatorCodes=[])
    graph = filled(schema.SubGraphT(), tensors=[], operators=[], inputs=[0])

    def tensor(name, shape, kind=0, data=None, **fields):
        if data is not None:
            model.buffers.append(filled(schema.BufferT(), data=np.frombuffer(data.tobytes(), np.uint8)))
            fields["buffer"] = len(model.buffers) - 1
        graph.tensors.append(filled(schema.TensorT(), name=name, shape=shape, type=kind, **fields))
        return len(graph.tensors) - 1

    def apply(name, inputs, shape, kind=0):
        code = getattr(schema.BuiltinOperator, name)
        model.operatorCodes.append(filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=code))
        output = tensor(f"{name}_{len(graph.operators)}", shape, kind)
        graph.operators.append(
            filled(schema.OperatorT(), opcodeIndex=len(graph.operators), inputs=inputs, outputs=[output])
        )
        return output

    square = [WIDTH, WIDTH]
    y = tensor("x", [1, WIDTH])
    how = filled(schema.QuantizationParametersT(), scale=scales(WIDTH) / 5, zeroPoint=[0] * WIDTH)
    codes = tensor("bytes", square, 9, random.integers(-127, 128, square, np.int8), quantization=how)
    matrices = [apply("DEQUANTIZE", [codes], square)]
    for name, kind, dtype in (("sparse", 0, np.float32), ("sparse_halves", 1, np.float16)):
        matrix = random.normal(0, 0.2, square) * np.repeat(random.random((WIDTH, WIDTH // 4)) < 0.3, 4, 1)
        values, sparsity = sparse_blocks(matrix.astype(dtype))
        dense = apply("DENSIFY", [tensor(name, square, kind, values, sparsity=sparsity)], square, kind)
        matrices.append(apply("DEQUANTIZE", [dense], square) if kind else dense)
    for number, matrix in enumerate(matrices):
        y = apply("FULLY_CONNECTED", [y, matrix, tensor(f"bias{number}", [WIDTH], 0, scales(WIDTH))], [1, WIDTH])
    graph.outputs = [y]
    builder = flatbuffers.Builder()
    builder.Finish(filled(model, subgraphs=[graph]).Pack(builder), b"TFL3")
    (FOLDER / "model.tflite").write_bytes(builder.Output())
    run = Interpreter(str(FOLDER / "model.tflite"), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    run.allocate_tensors()
    rows = []
    for row in x:
        run.set_tensor(0, row[None])
        run.invoke()
        rows.append(run.get_tensor(y)[0].copy())
    results["tflite"] = np.stack(rows)


def record_gguf():
    """A tensor of each type, whose blocks are random bytes."""
    writer = gguf.GGUFWriter(FOLDER / "types.gguf", "llama")
    writer.add_token_list(["a", "b"])
    for name in ("F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"):
        kind = gguf.GGMLQuantizationType[name]
        length, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (1024 // length, size), np.uint8)
        with np.errstate(all="ignore"):
            while (bad := ~(np.abs(gguf.dequantize(blocks, kind)) < 1e9).all(1)).any():
                blocks[bad] = random.integers(0, 256, (bad.sum(), size), np.uint8)
        writer.add_tensor(name, blocks.reshape(2, -1), raw_dtype=kind)
        results[name] = gguf.dequantize(blocks.reshape(2, -1), kind).copy()
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


FOLDER.mkdir(exist_ok=True)
record_onnx()
record_tflite()
record_gguf()
save_file(results, FOLDER / "results.safetensors")
