"""What a program written for TensorRT does around a network, with buffers on whichever device there is."""

import numpy as np

import kiln
import tensorrt as trt


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.lines = []

    def log(self, severity, msg):
        if "there is no GPU" not in msg:
            self.lines.append(msg)

    def take(self):
        text, self.lines = "\n".join(self.lines), []
        return text


class Buffer:
    def __init__(self, array):
        self.array = np.array(array, order="C")
        self.pointer = self.array.ctypes.data
        self.on_gpu = None
        if "cuda:0" in kiln.devices():
            import pytest

            self.on_gpu = pytest.importorskip("cupy").asarray(self.array)
            self.pointer = self.on_gpu.data.ptr

    def get(self):
        return self.array if self.on_gpu is None else self.on_gpu.get()


class Allocator(trt.IOutputAllocator):
    def __init__(self):
        self.buffers, self.shapes = {}, {}

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffers[tensor_name] = Buffer(np.zeros(size, np.uint8))
        return self.buffers[tensor_name].pointer

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = tuple(shape)


class Program:
    def __init__(self, flags=0):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.builder_optimization_level = 0

    def parse(self, graph):
        from onnx.parser import parse_model

        self.model = parse_model('<opset_import: ["": 17]> g ' + graph).SerializeToString()
        self.parser = trt.OnnxParser(self.network, self.log)
        return self.parser.parse(self.model)

    def constant(self, values, dtype=np.float32):
        array = np.array(values, dtype)
        return self.network.add_constant(array.shape, array).get_output(0)

    def profile(self, name, *shapes):
        profile = self.builder.create_optimization_profile()
        profile.set_shape(name, *shapes)
        self.config.add_optimization_profile(profile)

    def plan(self):
        return self.builder.build_serialized_network(self.network, self.config)

    def engine(self):
        plan = self.plan()
        assert plan is not None, self.log.take()
        return trt.Runtime(self.log).deserialize_cuda_engine(plan)


def run(context, **inputs):
    """The outputs in order, through an allocator."""
    engine, allocator = context.engine, Allocator()
    buffers = {name: Buffer(value) for name, value in inputs.items()}
    for name, buffer in buffers.items():
        on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
        assert context.set_input_shape(name, buffer.array.shape), context.logger.take()
        context.set_tensor_address(name, buffer.array.ctypes.data if on_host else buffer.pointer)
    outputs = [name for name in engine if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    for name in outputs:
        context.set_output_allocator(name, allocator)
    assert context.execute_async_v3(0), context.logger.take()
    results = []
    for name in outputs:
        shape, dtype = allocator.shapes[name], trt.nptype(engine.get_tensor_dtype(name))
        results.append(np.frombuffer(allocator.buffers[name].get(), dtype, trt.volume(shape)).reshape(shape))
    return results
