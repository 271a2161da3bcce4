//! The ops. Operands are in XLA's order, and an op with its operands' types determines the result's type.

use super::attrs::*;
use super::{CompId, Dim, Element, Tensor, TensorType, Type};

macro_rules! elementwise {
    ($(#[$doc:meta])* $name:ident { $($variant:ident $hlo:literal $mlir:literal [$($class:ident)*];)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The opcode in HLO.
            pub fn name(self) -> &'static str { match self { $(Self::$variant => $hlo),* } }

            /// The op of this opcode in HLO.
            pub fn from_name(name: &str) -> Option<Self> { match name { $($hlo => Some(Self::$variant),)* _ => None } }

            /// The name in MLIR, with its dialect.
            pub fn mlir_name(self) -> &'static str { match self { $(Self::$variant => $mlir),* } }

            /// The families of element types that it takes.
            pub fn classes(self) -> &'static [super::Class] {
                match self { $(Self::$variant => &[$(super::Class::$class),*]),* }
            }
        }
    };
}

elementwise! {
    /// Elementwise ops of one operand.
    UnaryOp {
        Abs "abs" "stablehlo.abs" [Signed Unsigned Float Complex];
        Acos "acos" "chlo.acos" [Float Complex];
        Acosh "acosh" "chlo.acosh" [Float Complex];
        Asin "asin" "chlo.asin" [Float Complex];
        Asinh "asinh" "chlo.asinh" [Float Complex];
        Atanh "atanh" "chlo.atanh" [Float Complex];
        Cbrt "cbrt" "stablehlo.cbrt" [Float Complex];
        Ceil "ceil" "stablehlo.ceil" [Float];
        Clz "count-leading-zeros" "stablehlo.count_leading_zeros" [Signed Unsigned];
        Cos "cosine" "stablehlo.cosine" [Float Complex];
        Cosh "cosh" "chlo.cosh" [Float Complex];
        Erf "erf" "chlo.erf" [Float];
        Exp "exponential" "stablehlo.exponential" [Float Complex];
        Exp2 "exp2" "stablehlo.exp2" [Float Complex];
        Expm1 "exponential-minus-one" "stablehlo.exponential_minus_one" [Float Complex];
        Floor "floor" "stablehlo.floor" [Float];
        Imag "imag" "stablehlo.imag" [Float Complex];
        IsFinite "is-finite" "stablehlo.is_finite" [Float];
        Log "log" "stablehlo.log" [Float Complex];
        Log1p "log-plus-one" "stablehlo.log_plus_one" [Float Complex];
        Log2 "log2" "stablehlo.log2" [Float Complex];
        Logistic "logistic" "stablehlo.logistic" [Float Complex];
        Negate "negate" "stablehlo.negate" [Signed Unsigned Float Complex];
        Not "not" "stablehlo.not" [Pred Signed Unsigned];
        Popcount "popcnt" "stablehlo.popcnt" [Signed Unsigned];
        Real "real" "stablehlo.real" [Float Complex];
        RoundAfz "round-nearest-afz" "stablehlo.round_nearest_afz" [Float];
        RoundEven "round-nearest-even" "stablehlo.round_nearest_even" [Float];
        Rsqrt "rsqrt" "stablehlo.rsqrt" [Float Complex];
        Sign "sign" "stablehlo.sign" [Signed Unsigned Float Complex];
        Sin "sine" "stablehlo.sine" [Float Complex];
        Sinh "sinh" "chlo.sinh" [Float Complex];
        Sqrt "sqrt" "stablehlo.sqrt" [Float Complex];
        Tan "tan" "stablehlo.tan" [Float Complex];
        Tanh "tanh" "stablehlo.tanh" [Float Complex];
    }
}

elementwise! {
    /// Elementwise ops of two operands of one type.
    BinaryOp {
        Add "add" "stablehlo.add" [Pred Signed Unsigned Float Complex];
        And "and" "stablehlo.and" [Pred Signed Unsigned];
        Atan2 "atan2" "stablehlo.atan2" [Float Complex];
        Complex "complex" "stablehlo.complex" [Float];
        Divide "divide" "stablehlo.divide" [Signed Unsigned Float Complex];
        Maximum "maximum" "stablehlo.maximum" [Pred Signed Unsigned Float Complex];
        Minimum "minimum" "stablehlo.minimum" [Pred Signed Unsigned Float Complex];
        Multiply "multiply" "stablehlo.multiply" [Pred Signed Unsigned Float Complex];
        Or "or" "stablehlo.or" [Pred Signed Unsigned];
        Power "power" "stablehlo.power" [Signed Unsigned Float Complex];
        Remainder "remainder" "stablehlo.remainder" [Signed Unsigned Float];
        ShiftLeft "shift-left" "stablehlo.shift_left" [Signed Unsigned];
        ShiftRightArithmetic "shift-right-arithmetic" "stablehlo.shift_right_arithmetic" [Signed Unsigned];
        ShiftRightLogical "shift-right-logical" "stablehlo.shift_right_logical" [Signed Unsigned];
        Subtract "subtract" "stablehlo.subtract" [Signed Unsigned Float Complex];
        Xor "xor" "stablehlo.xor" [Pred Signed Unsigned];
    }
}

/// An op and its attributes.
///
/// Elementwise operands have equal sizes: nothing is broadcast implicitly, except as noted. An op over several
/// tensors at once (`Reduce`, `ReduceWindow`, `Scatter`, `Sort`) gives a tensor for one and a tuple for more.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter {
        index: usize,
        ty: Type,
    },
    Constant(Tensor),
    Iota {
        ty: TensorType,
        axis: usize,
    },
    /// A size, as an integer scalar.
    DimValue {
        dim: Dim,
        element: Element,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// The predicate may be a scalar.
    Select,
    /// `min, x, max`; the bounds may be scalars.
    Clamp,
    Fma,
    Convert(Element),
    /// A change of width adds or removes a last axis.
    BitcastConvert(Element),
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },

    /// Axis `i` of the operand becomes `axes[i]` of the result. As in StableHLO, `axes` need not be sorted, and an
    /// axis of size 1 may grow.
    Broadcast {
        dims: Vec<Dim>,
        axes: Vec<usize>,
    },
    Reshape {
        dims: Vec<Dim>,
    },
    Transpose {
        permutation: Vec<usize>,
    },
    Reverse {
        axes: Vec<usize>,
    },
    Slice(Vec<SliceAxis>),
    Pad(Vec<PadAxis>),
    Concatenate {
        axis: usize,
    },
    /// `operand, start...`, with one scalar for each axis.
    DynamicSlice {
        sizes: Vec<Dim>,
    },
    /// `operand, update, start...`.
    DynamicUpdateSlice,
    Gather {
        indexing: Box<Indexing>,
        slice_sizes: Vec<Dim>,
    },
    /// `operand..., indices, update...`.
    Scatter {
        indexing: Box<Indexing>,
        combiner: CompId,
    },

    Dot(Box<Dot>),
    Convolution(Box<Convolution>),
    /// `operand..., init...`.
    Reduce {
        axes: Vec<usize>,
        reducer: CompId,
    },
    ReduceWindow {
        window: Vec<WindowAxis>,
        reducer: CompId,
    },
    /// `operand, source, init`.
    SelectAndScatter {
        window: Vec<WindowAxis>,
        select: CompId,
        scatter: CompId,
    },
    Sort {
        axis: usize,
        stable: bool,
        comparator: CompId,
    },
    /// A tuple of values and `s32` indices, along the last axis.
    TopK {
        k: Dim,
        largest: bool,
    },
    Map {
        function: CompId,
    },

    Fft {
        kind: FftKind,
        lengths: Vec<Dim>,
    },
    /// `roots, real[, imaginary]`, to a tuple of both parts: an unscaled transform along axis 1 of 3. `roots` is `[n, 2]`,
    /// the powers of its root of unity. Only passes make it.
    PlanarFft {
        inverse: bool,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    /// The custom call `LuDecomposition`: a tuple of the packed factors, the pivots, and the permutation of the rows.
    Lu,
    /// The custom call `Qr`: a tuple of the packed factors and the reflectors' scales.
    Qr,
    /// The custom call `ProductOfElementaryHouseholderReflectors`.
    HouseholderProduct,
    /// The custom call `Eigh`: a tuple of vectors and values.
    Eigh {
        lower: bool,
        sort: bool,
    },
    BatchNormInference(BatchNorm),
    BatchNormTraining(BatchNorm),
    BatchNormGrad(BatchNorm),
    /// A tuple of the next state and the bits.
    RngBitGenerator {
        algorithm: RngAlgorithm,
        ty: TensorType,
    },
    Rng {
        distribution: Distribution,
        dims: Vec<Dim>,
    },

    Tuple,
    GetTupleElement(usize),
    /// HLO's `copy`, and whatever else only passes its operand on.
    Copy,
    OptimizationBarrier,
    AfterAll,
    Call(CompId),
    /// One operand, usually a tuple, as in HLO.
    While {
        condition: CompId,
        body: CompId,
    },
    /// `selector, argument...`. A `pred` selector takes branch 0 when true; an `s32` out of range takes the last.
    Conditional {
        branches: Vec<CompId>,
    },

    /// One tensor in, one out. Readers split variadic collectives.
    Collective(Box<Collective>),
    ReplicaId,
    PartitionId,
    /// See `Collectives::run_number`. Only passes make it.
    RunNumber,
    /// A function of the host, which has effects: see `Collectives::callback`.
    Callback {
        id: u64,
        ty: Type,
    },
}

impl BinaryOp {
    /// Whether a collective can reduce by it.
    pub fn is_collective_reduction(self) -> bool {
        matches!(self, Self::Add | Self::Multiply | Self::Minimum | Self::Maximum | Self::And | Self::Or | Self::Xor)
    }
}

impl Op {
    /// The opcode in HLO, or the target of the custom call that stands for it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Parameter { .. } => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::DimValue { .. } => "get-dimension-size",
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Fma => "fma",
            Self::Convert(_) => "convert",
            Self::BitcastConvert(_) => "bitcast-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape { .. } => "reshape",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate { .. } => "concatenate",
            Self::DynamicSlice { .. } => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Dot(_) => "dot",
            Self::Convolution(_) => "convolution",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Map { .. } => "map",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::PlanarFft { .. } => "planar-fft",
            Self::Lu => "LuDecomposition",
            Self::Qr => "Qr",
            Self::HouseholderProduct => "ProductOfElementaryHouseholderReflectors",
            Self::Eigh { .. } => "Eigh",
            Self::BatchNormInference(_) => "batch-norm-inference",
            Self::BatchNormTraining(_) => "batch-norm-training",
            Self::BatchNormGrad(_) => "batch-norm-grad",
            Self::RngBitGenerator { .. } => "rng-bit-generator",
            Self::Rng { .. } => "rng",
            Self::Tuple => "tuple",
            Self::GetTupleElement(_) => "get-tuple-element",
            Self::Copy => "copy",
            Self::OptimizationBarrier => "opt-barrier",
            Self::AfterAll => "after-all",
            Self::Call(_) => "call",
            Self::While { .. } => "while",
            Self::Conditional { .. } => "conditional",
            Self::ReplicaId => "replica-id",
            Self::PartitionId => "partition-id",
            Self::RunNumber => "run-number",
            Self::Callback { .. } => "callback",
            Self::Collective(collective) => match collective.kind {
                CollectiveKind::AllReduce { .. } => "all-reduce",
                CollectiveKind::ReduceScatter { .. } => "reduce-scatter",
                CollectiveKind::AllGather { .. } => "all-gather",
                CollectiveKind::AllToAll { .. } => "all-to-all",
                CollectiveKind::Permute { .. } => "collective-permute",
                CollectiveKind::Broadcast => "collective-broadcast",
            },
        }
    }
}
