"""kiln under the names of TensorRT 10's Python module. docs/tensorrt.md lists the differences."""

from tensorrt._basics import (
    Dims,
    Dims2,
    Dims3,
    Dims4,
    DimsHW,
    IHostMemory,
    Permutation,
    Weights,
    bfloat16,
    e8m0,
    float16,
    float32,
    fp4,
    fp8,
    int4,
    int8,
    int32,
    int64,
    nptype,
    uint8,
    volume,
)
from tensorrt._builder import Builder, IStreamWriter
from tensorrt._caches import IRuntimeCache, ITimingCache, TimingCacheKey, TimingCacheValue
from tensorrt._config import (
    IBuilderConfig,
    IInt8Calibrator,
    IOptimizationProfile,
    IProgressMonitor,
)
from tensorrt._context import IDebugListener, IExecutionContext, IOutputAllocator, IProfiler, Profiler
from tensorrt._device import IGpuAllocator
from tensorrt._engine import (
    EngineInspector,
    ICudaEngine,
    IRuntimeConfig,
    ISerializationConfig,
    IStreamReader,
    IStreamReaderV2,
    Runtime,
)
from tensorrt._enums import (
    ActivationType,
    AttentionNormalizationOp,
    BoundingBoxFormat,
    BuilderFlag,
    CalibrationAlgoType,
    CausalMaskKind,
    CollectiveOperation,
    ComputeCapability,
    CudaGraphStrategy,
    CumulativeOperation,
    DataType,
    DeviceType,
    DimensionOperation,
    DynamicShapesKernelSpecializationStrategy,
    ElementWiseOperation,
    EngineCapability,
    EngineStat,
    ErrorCode,
    ErrorCodeTRT,
    ExecutionContextAllocationStrategy,
    FillOperation,
    GatherMode,
    HardwareCompatibilityLevel,
    InterpolationMode,
    KVCacheMode,
    LayerInformationFormat,
    LayerType,
    LoopOutput,
    MatrixOperation,
    MemoryPoolType,
    MoEActType,
    NetworkDefinitionCreationFlag,
    OnnxParserFlag,
    PaddingMode,
    PluginCapabilityType,
    PluginFieldType,
    PoolingType,
    PreviewFeature,
    ProfilingVerbosity,
    QuantizationFlag,
    ReduceOperation,
    ResizeCoordinateTransformation,
    ResizeRoundMode,
    RuntimePlatform,
    SampleMode,
    ScaleMode,
    ScatterMode,
    SeekPosition,
    SerializationFlag,
    TacticSource,
    TempfileControlFlag,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
    TensorRTPhase,
    TilingOptimizationLevel,
    TopKOperation,
    TripLimit,
    UnaryOperation,
    WeightsRole,
)
from tensorrt._layer import ILayer, ITensor
from tensorrt._layers_control import (
    IConditionLayer,
    IIfConditional,
    IIfConditionalInputLayer,
    IIfConditionalOutputLayer,
    IIteratorLayer,
    ILoop,
    ILoopOutputLayer,
    IRecurrenceLayer,
    ITripLimitLayer,
)
from tensorrt._layers_data import (
    IAssertionLayer,
    ICastLayer,
    IConcatenationLayer,
    IConstantLayer,
    IFillLayer,
    IGatherLayer,
    IGridSampleLayer,
    IIdentityLayer,
    INMSLayer,
    INonZeroLayer,
    IOneHotLayer,
    IPaddingLayer,
    IResizeLayer,
    IReverseSequenceLayer,
    IScatterLayer,
    IShapeLayer,
    IShuffleLayer,
    ISliceLayer,
    ISqueezeLayer,
    IUnsqueezeLayer,
)
from tensorrt._layers_language import IAttention, IKVCacheUpdateLayer, IMoELayer, IRotaryEmbeddingLayer
from tensorrt._layers_math import (
    IActivationLayer,
    IConvolutionLayer,
    ICumulativeLayer,
    IDeconvolutionLayer,
    IEinsumLayer,
    IElementWiseLayer,
    ILRNLayer,
    IMatrixMultiplyLayer,
    INormalizationLayer,
    IParametricReLULayer,
    IPoolingLayer,
    IRaggedSoftMaxLayer,
    IReduceLayer,
    IScaleLayer,
    ISelectLayer,
    ISoftMaxLayer,
    ITopKLayer,
    IUnaryLayer,
)
from tensorrt._layers_quantization import IDequantizeLayer, IDynamicQuantizeLayer, IQuantizeLayer
from tensorrt._logging import IErrorRecorder, ILogger, Logger
from tensorrt._network import INetworkDefinition
from tensorrt._parser import OnnxParser, ParserError
from tensorrt._plugin_registry import IPluginRegistry, get_plugin_registry, init_libnvinfer_plugins
from tensorrt._plugins import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginCreator,
    IPluginCreatorV3One,
    IPluginV2DynamicExt,
    IPluginV2Layer,
    IPluginV3,
    IPluginV3Layer,
    IPluginV3OneBuild,
    IPluginV3OneCore,
    IPluginV3OneRuntime,
    PluginField,
    PluginFieldCollection,
    PluginTensorDesc,
)
from tensorrt._refitter import OnnxParserRefitter, Refitter

__version__ = "10.16.0.0"

bool = DataType.BOOL
ResizeMode = InterpolationMode
IEngineInspector = EngineInspector
IInt8EntropyCalibrator = IInt8EntropyCalibrator2 = IInt8MinMaxCalibrator = IInt8LegacyCalibrator = (
    IInt8Calibrator
)
