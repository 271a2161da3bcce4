//! A matmul's sizes, and its schedules.

use std::fmt;

use vulkhlo_core::Dim;
use vulkhlo_core::ir::Element;

use super::{Map, Tiled};
use crate::codegen::{Fused, Walk};
use crate::graph::{self, NodeId};

/// The longest sum that one invocation makes, which keeps its loop within a driver's limit.
pub(super) const MAX_SPLIT_LENGTH: i64 = 32_768;

/// `result[b, m, n]` is the sum over `k` of `operands[0][b, m, k] * operands[1][b, n, k]`.
#[derive(Clone)]
pub struct Problem<'a> {
    pub fused: &'a Fused<'a>,
    pub axes: &'a graph::Matmul,
    pub node: NodeId,
    pub operands: [NodeId; 2],
    /// The accumulator's type.
    pub element: Element,
    pub batch: Dim,
    pub mn: [Dim; 2],
    pub k: Dim,
}

impl<'a> Problem<'a> {
    pub fn new(fused: &'a Fused<'a>, axes: &'a graph::Matmul) -> Self {
        let id = fused.group.first();
        let node = &fused.graph[id];
        let operands = [node.operands[0], node.operands[1]];
        let [a, b] = operands.map(|operand| fused.graph[operand].dims());
        let (batch, mn, k) = (a[0].clone(), [a[1].clone(), b[1].clone()], a[2].clone());
        Self { fused, axes, node: id, operands, element: node.ty.element, batch, mn, k }
    }

    pub fn results(&self) -> Dim {
        &self.batch * &self.mn[0] * &self.mn[1]
    }

    pub fn flops(&self) -> Dim {
        self.results() * &self.k * (2 * self.products().len())
    }

    /// Its node, and the twin that a GEMV may have.
    pub fn products(&self) -> Vec<NodeId> {
        self.fused.group.products(self.fused.graph).map(|member| member.root.node).collect()
    }

    /// The sizes of the result's own axes.
    pub fn dims(&self) -> &[Dim] {
        self.fused.graph[self.node].dims()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Matmul {
    pub kernel: MatmulKernel,
    pub split_k: Option<SplitK>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MatmulKernel {
    Tiled(Tiled),
    Gemv(Gemv),
    Simd(SimdTile),
}

/// K is shared among several workgroups, and a second kernel adds their sums and runs the epilogue.
#[derive(Clone, Debug, PartialEq)]
pub struct SplitK {
    pub splits: Dim,
    pub sum: Map,
    /// Whether the sums are added in straight code.
    pub is_unrolled: bool,
}

/// A matrix that is read once, times a few rows. Its free axis is called N here, whichever operand it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemv {
    /// The operand that is the matrix.
    pub matrix: usize,
    /// Whether its neighbours in memory lie along K.
    pub k_major: bool,
    /// The invocations along N and along K.
    pub invocations: [u32; 2],
    /// The neighbours along N and along K that one invocation takes.
    pub vector: [u32; 2],
    /// How many such vectors along K one iteration takes.
    pub unroll: u32,
    /// The type of both operands, if four neighbours along K are one integer dot product.
    pub dots: Option<Element>,
}

/// A tile of accumulators in a CPU's SIMD registers.
#[derive(Clone, Debug, PartialEq)]
pub struct SimdTile {
    /// The operand that is read as vectors across the lanes.
    pub side: usize,
    /// The walk along its free axis; a step is a tile's width.
    pub columns: Walk,
    /// A tile's height.
    pub rows: u32,
    /// How much of K one iteration of the inner loop takes.
    pub unroll: u32,
    /// How many neighbouring panels each band of rows goes through before the next band starts. They stay in the
    /// cache together, and results are then written along their rows.
    pub abreast: Dim,
    /// Whether that operand is first copied into panels.
    pub packs: bool,
    /// Whether each lane loads the factor of another row, and hands it to the others in turn.
    pub shuffles: bool,
    /// Whether each row has its own copy of the epilogue.
    pub unrolls_epilogue: bool,
    /// Whether panels are first read along their rows, which memory serves faster than it does a walk down them.
    pub fetches_ahead: bool,
}

impl fmt::Display for Matmul {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kernel {
            MatmulKernel::Tiled(tiled) => tiled.fmt(f),
            MatmulKernel::Gemv(gemv) => gemv.fmt(f),
            MatmulKernel::Simd(tile) => tile.fmt(f),
        }?;
        let Some(SplitK { splits, sum, is_unrolled }) = &self.split_k else { return Ok(()) };
        write!(f, ", split-K {splits} ({}summed {sum})", if *is_unrolled { "unrolled, " } else { "" })
    }
}

impl fmt::Display for Gemv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { matrix, k_major, invocations: [across, along], vector: [n, k], unroll, dots } = self;
        let (matrix, major) = (["A", "B"][*matrix], if *k_major { "K" } else { "N" });
        write!(f, "{matrix} {major}-major, {across}x{along} invocations of {n}x{k}, unrolled {unroll}")?;
        dots.map_or(Ok(()), |operand| write!(f, ", dots of four {operand}"))
    }
}

impl fmt::Display for SimdTile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { side, columns, rows, unroll, abreast, packs, shuffles, unrolls_epilogue, fetches_ahead } = self;
        write!(f, "{rows} rows, {} {columns}, unrolled {unroll}, {abreast} abreast", ["M", "N"][*side])?;
        let flags = [
            (packs, "packed"),
            (shuffles, "shuffled"),
            (unrolls_epilogue, "unrolled epilogue"),
            (fetches_ahead, "fetched ahead"),
        ];
        flags.iter().filter(|(is_set, _)| **is_set).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}
