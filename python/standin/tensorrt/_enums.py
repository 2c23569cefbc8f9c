"""TensorRT 10's enums. A flag set is a mask of `1 << int(flag)`."""

import enum
from typing import Any


class _Enum(enum.Enum):
    def __index__(self) -> int:
        return int(self.value)


def _numbered(name: str, members: str) -> Any:
    return _Enum(name, members, start=0, module="tensorrt")  # type: ignore[call-arg]


class DataType(_Enum):
    FLOAT, HALF, INT8, INT32, BOOL, UINT8, FP8, BF16, INT64, INT4, FP4, E8M0 = range(12)

    @property
    def itemsize(self) -> float:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5, 1)[int(self)]


Severity = _numbered("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")
ErrorCode = _numbered(
    "ErrorCode",
    "SUCCESS INTERNAL_ERROR MEM_ALLOC_FAILED MODEL_DESERIALIZE_FAILED INVALID_VALUE INVALID_GRAPH "
    "INVALID_NODE UNSUPPORTED_GRAPH UNSUPPORTED_NODE UNSUPPORTED_NODE_ATTR UNSUPPORTED_NODE_INPUT "
    "UNSUPPORTED_NODE_DATATYPE UNSUPPORTED_NODE_DYNAMIC UNSUPPORTED_NODE_SHAPE REFIT_FAILED",
)
ErrorCodeTRT = _numbered(
    "ErrorCodeTRT",
    """SUCCESS UNSPECIFIED_ERROR INTERNAL_ERROR INVALID_ARGUMENT INVALID_CONFIG FAILED_ALLOCATION
    FAILED_INITIALIZATION FAILED_EXECUTION FAILED_COMPUTATION INVALID_STATE UNSUPPORTED_STATE""",
)

# Building.

BuilderFlag = _numbered(
    "BuilderFlag",
    """FP16 INT8 DEBUG GPU_FALLBACK REFIT DISABLE_TIMING_CACHE TF32 SPARSE_WEIGHTS SAFETY_SCOPE
    OBEY_PRECISION_CONSTRAINTS PREFER_PRECISION_CONSTRAINTS DIRECT_IO REJECT_EMPTY_ALGORITHMS
    VERSION_COMPATIBLE EXCLUDE_LEAN_RUNTIME FP8 ERROR_ON_TIMING_CACHE_MISS BF16 DISABLE_COMPILATION_CACHE
    STRIP_PLAN REFIT_IDENTICAL WEIGHT_STREAMING INT4 REFIT_INDIVIDUAL STRICT_NANS MONITOR_MEMORY FP4
    EDITABLE_TIMING_CACHE DISTRIBUTIVE_INDEPENDENCE WEIGHTLESS""",
)
NetworkDefinitionCreationFlag = _numbered(
    "NetworkDefinitionCreationFlag",
    "EXPLICIT_BATCH STRONGLY_TYPED PREFER_JIT_PYTHON_PLUGINS PREFER_AOT_PYTHON_PLUGINS",
)
OnnxParserFlag = _numbered(
    "OnnxParserFlag",
    """NATIVE_INSTANCENORM ENABLE_UINT8_AND_ASYMMETRIC_QUANTIZATION_DLA REPORT_CAPABILITY_DLA
    ENABLE_PLUGIN_OVERRIDE ADJUST_FOR_DLA""",
)
MemoryPoolType = _numbered(
    "MemoryPoolType",
    "WORKSPACE DLA_MANAGED_SRAM DLA_LOCAL_DRAM DLA_GLOBAL_DRAM TACTIC_DRAM TACTIC_SHARED_MEMORY",
)
TacticSource = _numbered("TacticSource", "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS JIT_CONVOLUTIONS")
PreviewFeature = _numbered(
    "PreviewFeature",
    "PROFILE_SHARING_0806 ALIASED_PLUGIN_IO_10_03 RUNTIME_ACTIVATION_RESIZE_10_10 MULTIDEVICE_RUNTIME_10_16",
)
ProfilingVerbosity = _numbered("ProfilingVerbosity", "LAYER_NAMES_ONLY NONE DETAILED")
TilingOptimizationLevel = _numbered("TilingOptimizationLevel", "NONE FAST MODERATE FULL")
HardwareCompatibilityLevel = _numbered(
    "HardwareCompatibilityLevel", "NONE AMPERE_PLUS SAME_COMPUTE_CAPABILITY"
)
RuntimePlatform = _numbered("RuntimePlatform", "SAME_AS_BUILD WINDOWS_AMD64")
EngineCapability = _numbered("EngineCapability", "STANDARD SAFETY DLA_STANDALONE")
DeviceType = _numbered("DeviceType", "GPU DLA")
QuantizationFlag = _numbered("QuantizationFlag", "CALIBRATE_BEFORE_FUSION")
CalibrationAlgoType = _numbered(
    "CalibrationAlgoType", "LEGACY_CALIBRATION ENTROPY_CALIBRATION ENTROPY_CALIBRATION_2 MINMAX_CALIBRATION"
)


class ComputeCapability(_Enum):
    NONE, CURRENT, SM75, SM80, SM86, SM89, SM90, SM100, SM120 = 0, 1, 75, 80, 86, 89, 90, 100, 120


# Running.

TensorIOMode = _numbered("TensorIOMode", "NONE INPUT OUTPUT")
TensorLocation = _numbered("TensorLocation", "DEVICE HOST")
TensorFormat = _numbered(
    "TensorFormat", "LINEAR CHW2 HWC8 CHW4 CHW16 CHW32 DHWC8 CDHW32 HWC DLA_LINEAR DLA_HWC4 HWC16 DHWC"
)
ExecutionContextAllocationStrategy = _numbered(
    "ExecutionContextAllocationStrategy", "STATIC ON_PROFILE_CHANGE USER_MANAGED"
)
SerializationFlag = _numbered("SerializationFlag", "EXCLUDE_WEIGHTS EXCLUDE_LEAN_RUNTIME INCLUDE_REFIT")
LayerInformationFormat = _numbered("LayerInformationFormat", "ONELINE JSON")
WeightsRole = _numbered("WeightsRole", "KERNEL BIAS SHIFT SCALE CONSTANT ANY")
EngineStat = _numbered("EngineStat", "TOTAL_WEIGHTS_SIZE STRIPPED_WEIGHTS_SIZE")
TempfileControlFlag = _numbered("TempfileControlFlag", "ALLOW_IN_MEMORY_FILES ALLOW_TEMPORARY_FILES")
CudaGraphStrategy = _numbered("CudaGraphStrategy", "DISABLED WHOLE_GRAPH_CAPTURE")
DynamicShapesKernelSpecializationStrategy = _numbered(
    "DynamicShapesKernelSpecializationStrategy", "LAZY EAGER NONE"
)
SeekPosition = _numbered("SeekPosition", "SET CUR END")

# Layers.

LayerType = _numbered(
    "LayerType",
    """CONVOLUTION CAST ACTIVATION POOLING LRN SCALE SOFTMAX DECONVOLUTION CONCATENATION ELEMENTWISE PLUGIN
    UNARY PADDING SHUFFLE REDUCE TOPK GATHER MATRIX_MULTIPLY RAGGED_SOFTMAX CONSTANT IDENTITY PLUGIN_V2 SLICE
    SHAPE PARAMETRIC_RELU RESIZE TRIP_LIMIT RECURRENCE ITERATOR LOOP_OUTPUT SELECT FILL QUANTIZE DEQUANTIZE
    CONDITION CONDITIONAL_INPUT CONDITIONAL_OUTPUT SCATTER EINSUM ASSERTION ONE_HOT NON_ZERO GRID_SAMPLE NMS
    REVERSE_SEQUENCE NORMALIZATION PLUGIN_V3 SQUEEZE UNSQUEEZE CUMULATIVE DYNAMIC_QUANTIZE ATTENTION_INPUT
    ATTENTION_OUTPUT ROTARY_EMBEDDING KV_CACHE_UPDATE MOE DIST_COLLECTIVE""",
)
ActivationType = _numbered(
    "ActivationType",
    """RELU SIGMOID TANH LEAKY_RELU ELU SELU SOFTSIGN SOFTPLUS CLIP HARD_SIGMOID SCALED_TANH THRESHOLDED_RELU
    GELU_ERF GELU_TANH""",
)
ElementWiseOperation = _numbered(
    "ElementWiseOperation", "SUM PROD MAX MIN SUB DIV POW FLOOR_DIV AND OR XOR EQUAL GREATER LESS"
)
UnaryOperation = _numbered(
    "UnaryOperation",
    """EXP LOG SQRT RECIP ABS NEG SIN COS TAN SINH COSH ASIN ACOS ATAN ASINH ACOSH ATANH CEIL FLOOR ERF NOT
    SIGN ROUND ISINF ISNAN""",
)
PoolingType = _numbered("PoolingType", "MAX AVERAGE MAX_AVERAGE_BLEND")
PaddingMode = _numbered("PaddingMode", "EXPLICIT_ROUND_DOWN EXPLICIT_ROUND_UP SAME_UPPER SAME_LOWER")
MatrixOperation = _numbered("MatrixOperation", "NONE TRANSPOSE VECTOR")
ScaleMode = _numbered("ScaleMode", "UNIFORM CHANNEL ELEMENTWISE")
ReduceOperation = _numbered("ReduceOperation", "SUM PROD MAX MIN AVG")
CumulativeOperation = _numbered("CumulativeOperation", "SUM")
TopKOperation = _numbered("TopKOperation", "MAX MIN")
SampleMode = _numbered("SampleMode", "STRICT_BOUNDS WRAP CLAMP FILL REFLECT")
GatherMode = _numbered("GatherMode", "DEFAULT ELEMENT ND")
ScatterMode = _numbered("ScatterMode", "ELEMENT ND")
InterpolationMode = _numbered("InterpolationMode", "NEAREST LINEAR CUBIC")
ResizeCoordinateTransformation = _numbered(
    "ResizeCoordinateTransformation", "ALIGN_CORNERS ASYMMETRIC HALF_PIXEL"
)
ResizeRoundMode = _numbered("ResizeRoundMode", "HALF_UP HALF_DOWN FLOOR CEIL")
FillOperation = _numbered("FillOperation", "LINSPACE RANDOM_UNIFORM RANDOM_NORMAL")
BoundingBoxFormat = _numbered("BoundingBoxFormat", "CORNER_PAIRS CENTER_SIZES")
TripLimit = _numbered("TripLimit", "COUNT WHILE")
LoopOutput = _numbered("LoopOutput", "LAST_VALUE CONCATENATE REVERSE")
AttentionNormalizationOp = _numbered("AttentionNormalizationOp", "NONE SOFTMAX")
CausalMaskKind = _numbered("CausalMaskKind", "NONE UPPER_LEFT LOWER_RIGHT")
KVCacheMode = _numbered("KVCacheMode", "LINEAR")
MoEActType = _numbered("MoEActType", "NONE SILU")
CollectiveOperation = _numbered(
    "CollectiveOperation", "ALL_REDUCE ALL_GATHER BROADCAST REDUCE REDUCE_SCATTER"
)

# Plugins.

PluginFieldType = _numbered(
    "PluginFieldType", "FLOAT16 FLOAT32 FLOAT64 INT8 INT16 INT32 CHAR DIMS UNKNOWN BF16 INT64 FP8 INT4 FP4"
)
PluginCapabilityType = _numbered("PluginCapabilityType", "CORE BUILD RUNTIME")
TensorRTPhase = _numbered("TensorRTPhase", "BUILD RUNTIME")
DimensionOperation = _numbered("DimensionOperation", "SUM PROD MAX MIN SUB EQUAL LESS FLOOR_DIV CEIL_DIV")
