"""Which operators can make the CUDA provider call the libraries that it loads only on demand.

Only an operator that is listed here, as harmless or in a part, lets anything be left out. The
names are those of `CHECKED_UP_TO`'s schemas, which include all of the earlier releases'. Their
classes follow ONNX Runtime's `CUDA_cuDNN_Optional_Design.md`, and the callers of cuDNN and cuFFT in
that release's provider for Linux.
"""

from dataclasses import dataclass

from ortbundle.catalog import nvidia

#: The newest release of ONNX Runtime that the lists were compared with.
CHECKED_UP_TO = (1, 32)


@dataclass(frozen=True)
class Part:
    """Libraries that nothing calls unless a model has one of `operators`."""

    #: What `--exclude` calls it.
    name: str
    #: The stems of its entry libraries, which load the rest of it.
    stems: tuple[str, ...]
    operators: frozenset[str]
    #: The operators in a few words.
    summary: str


def _qualify(domain: str, names: str) -> list[str]:
    return [f"{domain}.{name}" if domain else name for name in names.split()]


_RECURRENT = _qualify("", "GRU LSTM RNN")
_FOURIER = _qualify("com.microsoft", "Irfft Rfft")
_CUDNN = [
    *_RECURRENT,
    *_qualify(
        "",
        """AveragePool BatchNormalization Conv ConvTranspose GlobalAveragePool GlobalMaxPool
        InstanceNormalization LRN MaxPool""",
    ),
    *_qualify(
        "com.microsoft",
        """ConvTransposeWithDynamicPads FusedConv NhwcConv NhwcFusedConv NhwcMaxPool""",
    ),
    *_qualify(
        "com.ms.internal.nhwc",
        """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool
        GlobalLpPool GlobalMaxPool GridSample InstanceNormalization LRN LpPool MaxPool
        MaxUnpool QLinearAveragePool QLinearConv QLinearConvTranspose Resize SpaceToDepth""",
    ),
    # Some shapes have a kernel of their own, and the others go to cudnnReduceTensor.
    *_qualify(
        "",
        """ArgMax ArgMin Einsum ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
        ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare""",
    ),
    # The optimiser fuses Softmax into BiasSoftmax or into an attention operator.
    *_qualify("", "Softmax"),
    *_qualify("com.microsoft", "BiasSoftmax"),
    # Attention asks cuDNN for its version or its handle, whichever kernel it then takes. Only some
    # of these are seen to, but they share code.
    *_qualify("", "Attention"),
    *_qualify(
        "com.microsoft",
        """Attention DecoderAttention DecoderMaskedMultiHeadAttention DecoderMaskedSelfAttention
        DynamicSparseAttention GroupQueryAttention LongformerAttention MultiHeadAttention
        PackedAttention PackedMultiHeadAttention PagedAttention QAttention QOrderedAttention
        QOrderedGelu QOrderedLayerNormalization QOrderedLongformerAttention QOrderedMatMul
        SparseAttention SparsePagedAttention""",
    ),
    # Functions: where no kernel fits, they are replaced by a body that may have any of the above.
    *_qualify(
        "",
        """CausalConvWithState GroupNormalization LinearAttention MeanVarianceNormalization
        NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss""",
    ),
]

PARTS = (
    Part(
        "cudnn", ("cudnn",), frozenset(_CUDNN), "Conv, pooling, Softmax, Reduce, attention or RNN"
    ),
    Part(
        "cudnn_adv",
        ("cudnn_adv", "cudnn_adv_infer", "cudnn_adv_train"),
        frozenset(_RECURRENT),
        "RNN, LSTM or GRU",
    ),
    Part("cufft", ("cufft",), frozenset(_FOURIER), "Rfft or Irfft"),
)

# These run on the provider's own kernels, on cuBLAS or cuRAND, or on the CPU. EPContext and
# TensorRT's plug-ins are left unknown, as they can hold anything.
_HARMLESS = [
    *_qualify(
        "",
        """Abs Acos Acosh Add Affine AffineGrid And Asin Asinh Atan Atanh Bernoulli BitCast
        BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil
        Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant
        ConstantOfShape ConvInteger Cos Cosh Crop CumProd CumSum DFT DeformConv DepthToSpace
        DequantizeLinear Det Div Dropout DynamicQuantizeLinear DynamicSlice Elu Equal Erf Exp
        Expand EyeLike Flatten Floor GRUUnit Gather GatherElements GatherND Gelu Gemm
        GivenTensorFill GlobalLpPool Greater GreaterOrEqual GridSample HammingWindow
        HannWindow HardSigmoid HardSwish Hardmax Identity If ImageDecoder ImageScaler IsInf
        IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop
        LpNormalization LpPool MatMul MatMulInteger Max MaxRoiPool MaxUnpool Mean
        MelWeightMatrix MemcpyFromHost MemcpyToHost Min Mish Mod Mul Multinomial Neg
        NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or
        PRelu Pad ParametricSoftplus Pow QLinearConv QLinearMatMul QuantizeLinear
        RMSNormalization RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
        Reciprocal RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding
        Round STFT Scale ScaledTanh Scan Scatter ScatterElements ScatterND Selu SequenceAt
        SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
        SequenceMap Shape Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Size Slice
        Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat
        StringNormalizer StringSplit Sub Sum SwiGLU Swish Tan Tanh TensorScatter
        TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unsqueeze Upsample
        Where Xor""",
    ),
    *_qualify(
        "ai.onnx.ml",
        """ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer
        FeatureVectorizer Imputer LabelEncoder LinearClassifier LinearRegressor Normalizer
        OneHotEncoder SVMClassifier SVMRegressor Scaler TreeEnsemble TreeEnsembleClassifier
        TreeEnsembleRegressor ZipMap""",
    ),
    *_qualify(
        "com.microsoft",
        """AttnLSTM BeamSearch BiasAdd BiasDropout BiasGelu BiasSplitGelu BifurcationDetector
        BitmaskBiasDropout BitmaskDropout BranchwiseRMSNorm CDist CausalConvWithState
        ComplexMul ComplexMulConj ConvStateReplay CropAndResize DequantizeBFP DequantizeLinear
        DequantizeWithOrder DynamicQuantizeLSTM DynamicQuantizeMatMul DynamicTimeWarping
        EmbedLayerNormalization EngramGate ExpandDims FastGelu FusedGemm FusedMatMul
        FusedMatMulActivation GatedAdd GatedDeltaNet GatedDeltaNetStateReplay GatedRMSNorm
        GatedRelativePositionBias GatherBlockQuantized GatherND GatherPacked Gelu GemmFastGelu
        GemmFloat8 GemmaRotaryEmbedding GreedySearch GridSample GroupNorm
        HyperConnectionLowRankMix HyperConnectionPostMix HyperConnectionPreMix Inverse
        IsAllFinite LinearAttention LinearAttentionGate MRotaryEmbedding
        MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight MatMulBnb4 MatMulFpQ4
        MatMulInteger16 MatMulIntegerToFloat MatMulNBits MatMulNBitsMlp MatMulNBitsQLoRA
        MatMulNBitsQkv MatMulPacked MaxpoolWithMask MoE MoEGroupRouter MoEPacked MulInteger
        MurmurHash3 NGramHashMapping NGramRepeatBlock PackedSparseAttentionIndexer
        PackedSparseAttentionIndexerMerge Pad QEmbedLayerNormalization QGemm QLinearAdd
        QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu
        QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere QMoE
        QuantizeBFP QuantizeLinear QuantizeWithOrder QuickGelu RMSNormRotary Range
        ReduceSumInteger RelativePositionBias RemovePadding RestorePadding RotaryEmbedding
        RouterGateUpProj SampleOp Sampling ScaledSiLU SkipGroupNorm SkipLayerNormalization
        SkipSimplifiedLayerNormalization SparseAttentionIndexer SparseToDenseMatMul
        SpeculativePrefixCommit SwiGLU Tokenizer TorchEmbedding TransposeMatMul Trilu
        UnfoldTensor Unique VarlenCausalConvWithState VarlenNGramHashMapping WhisperBeamSearch
        WordConvEmbedding""",
    ),
    *_qualify(
        "com.microsoft.nchwc",
        """AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput
        Upsample""",
    ),
]
KNOWN = frozenset(_HARMLESS).union(*(part.operators for part in PARTS))


def find_part(file_name: str) -> Part | None:
    """Return the part whose entry library this file is."""
    library = nvidia.identify(file_name)
    return next((part for part in PARTS if library and library.stem in part.stems), None)
