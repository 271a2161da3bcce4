//! The computations and sizes that an op's attributes name.

use super::{CompId, Dim, Op, PadAxis, SliceAxis, WindowAxis};

impl Op {
    /// The computations that it calls.
    pub fn callees(&self) -> Vec<CompId> {
        match self {
            Self::Scatter { combiner: one, .. }
            | Self::Reduce { reducer: one, .. }
            | Self::ReduceWindow { reducer: one, .. }
            | Self::Sort { comparator: one, .. }
            | Self::Map { function: one }
            | Self::Call(one) => vec![*one],
            Self::SelectAndScatter { select: first, scatter: second, .. }
            | Self::While { condition: first, body: second } => vec![*first, *second],
            Self::Conditional { branches } => branches.clone(),
            _ => Vec::new(),
        }
    }

    /// The op with each callee replaced, in the order of [`callees`](Self::callees).
    pub fn map_callees(&self, mut replace: impl FnMut(CompId) -> CompId) -> Self {
        let mut op = self.clone();
        match &mut op {
            Self::Scatter { combiner: one, .. }
            | Self::Reduce { reducer: one, .. }
            | Self::ReduceWindow { reducer: one, .. }
            | Self::Sort { comparator: one, .. }
            | Self::Map { function: one }
            | Self::Call(one) => *one = replace(*one),
            Self::SelectAndScatter { select: first, scatter: second, .. }
            | Self::While { condition: first, body: second } => (*first, *second) = (replace(*first), replace(*second)),
            Self::Conditional { branches } => branches.iter_mut().for_each(|branch| *branch = replace(*branch)),
            _ => {}
        }
        op
    }

    /// The op with each size in its attributes replaced.
    pub fn map_dims(&self, mut replace: impl FnMut(&Dim) -> Dim) -> Self {
        let mut op = self.clone();
        let dims: Vec<&mut Dim> = match &mut op {
            Self::Parameter { ty, .. } | Self::Callback { ty, .. } => {
                *ty = ty.map_dims(&mut replace);
                Vec::new()
            }
            Self::Iota { ty, .. } | Self::RngBitGenerator { ty, .. } => ty.dims.iter_mut().collect(),
            Self::DimValue { dim, .. } | Self::TopK { k: dim, .. } => vec![dim],
            Self::Broadcast { dims, .. }
            | Self::Reshape { dims }
            | Self::DynamicSlice { sizes: dims }
            | Self::Gather { slice_sizes: dims, .. }
            | Self::Fft { lengths: dims, .. }
            | Self::Rng { dims, .. } => dims.iter_mut().collect(),
            Self::Slice(axes) => {
                axes.iter_mut().flat_map(|SliceAxis { start, limit, stride }| [start, limit, stride]).collect()
            }
            Self::Pad(axes) => {
                axes.iter_mut().flat_map(|PadAxis { low, high, interior }| [low, high, interior]).collect()
            }
            Self::Convolution(convolution) => convolution.window.iter_mut().flat_map(window_dims).collect(),
            Self::ReduceWindow { window, .. } | Self::SelectAndScatter { window, .. } => {
                window.iter_mut().flat_map(window_dims).collect()
            }
            _ => Vec::new(),
        };
        for dim in dims {
            *dim = replace(dim);
        }
        op
    }
}

fn window_dims(axis: &mut WindowAxis) -> [&mut Dim; 6] {
    let WindowAxis { size, stride, low, high, base_dilation, window_dilation, reversed: _ } = axis;
    [size, stride, low, high, base_dilation, window_dilation]
}
