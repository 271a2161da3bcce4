//! The attributes of ops. An axis is a `usize`; a size is a [`Dim`].

use super::{BinaryOp, Dim, Element};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

impl Direction {
    pub const ALL: &[Self] = &[Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge];

    /// The name in HLO and in StableHLO.
    pub fn name(self) -> &'static str {
        ["EQ", "NE", "LT", "LE", "GT", "GE"][self as usize]
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|direction| direction.name() == name)
    }
}

/// One axis of a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SliceAxis {
    pub start: Dim,
    pub limit: Dim,
    pub stride: Dim,
}

/// One axis of a pad. `low` and `high` may be negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PadAxis {
    pub low: Dim,
    pub high: Dim,
    pub interior: Dim,
}

/// One axis of a sliding window. `low` and `high` pad the operand after `base_dilation`, and may be negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    pub size: Dim,
    pub stride: Dim,
    pub low: Dim,
    pub high: Dim,
    pub base_dilation: Dim,
    pub window_dilation: Dim,
    /// Convolutions only.
    pub reversed: bool,
}

/// The result's axes are the batch axes, then the free axes of the left operand, then those of the right.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    pub lhs_batch: Vec<usize>,
    pub rhs_batch: Vec<usize>,
    pub lhs_contracting: Vec<usize>,
    pub rhs_contracting: Vec<usize>,
    /// The result's element type. The operands' may be narrower, and may differ from each other.
    pub element: Element,
}

/// The roles of a convolution operand's axes. In the kernel, `batch` is the output feature and `feature` the input one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvAxes {
    pub batch: usize,
    pub feature: usize,
    pub spatial: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub input: ConvAxes,
    pub kernel: ConvAxes,
    pub output: ConvAxes,
    pub window: Vec<WindowAxis>,
    pub feature_groups: usize,
    pub batch_groups: usize,
    /// The result's element type.
    pub element: Element,
}

/// How a gather's result, or a scatter's updates, map to the operand and the indices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Indexing {
    /// `offset_dims`, or `update_window_dims`.
    pub window_axes: Vec<usize>,
    /// `collapsed_slice_dims`, or `inserted_window_dims`.
    pub collapsed_axes: Vec<usize>,
    /// `start_index_map`, or `scatter_dims_to_operand_dims`.
    pub index_map: Vec<usize>,
    pub operand_batching_axes: Vec<usize>,
    pub indices_batching_axes: Vec<usize>,
    /// May equal the rank of the indices, which then hold one number for each index.
    pub index_vector_axis: usize,
    pub indices_are_sorted: bool,
    /// Scatters only.
    pub unique_indices: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    Fft,
    Ifft,
    Rfft,
    Irfft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TransposeA {
    No,
    Transpose,
    Adjoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TriangularSolve {
    pub left_side: bool,
    pub lower: bool,
    pub unit_diagonal: bool,
    pub transpose_a: TransposeA,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RngAlgorithm {
    Default,
    ThreeFry,
    Philox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Distribution {
    Uniform,
    Normal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BatchNorm {
    /// The bits of an `f32`.
    pub epsilon_bits: u32,
    pub feature_axis: usize,
}

/// What the numbers in a collective's groups stand for, as in StableHLO's specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum GroupMode {
    CrossReplica,
    CrossPartition,
    CrossReplicaAndPartition,
    FlattenedIds,
}

/// A reduction is `Add`, `Multiply`, `Minimum`, `Maximum`, `And`, `Or` or `Xor`; readers refuse other reducers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum CollectiveKind {
    AllReduce {
        reduction: BinaryOp,
    },
    ReduceScatter {
        reduction: BinaryOp,
        axis: usize,
        group_size: usize,
    },
    AllGather {
        axis: usize,
        group_size: usize,
    },
    /// Readers turn the tuple form into this one, between a concatenation and slices.
    AllToAll {
        split_axis: usize,
        concat_axis: usize,
        group_size: usize,
    },
    /// Sources and targets. A device that is no target gets zeros.
    Permute {
        pairs: Vec<[u32; 2]>,
    },
    /// From the first of each group. A device in no group gets zeros.
    Broadcast,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub mode: GroupMode,
    /// Empty for one group of all.
    pub groups: Vec<Vec<u32>>,
}
