//! Dots and convolutions, as batched matmuls of views.

use vulkhlo_core::ir::{BinaryOp, Class, Convolution, Dot, Element, Op, Tensor, TensorType};
use vulkhlo_core::{Dim, Result};

use super::reduce::{Reduction, accumulator};
use super::views::{other_axes, select, unpadded, window_padding};
use super::{Codes, Importer, Kind, NodeId, Reducer, Stride};

/// Which axes of a matmul's result come from both operands, from the first and from the second.
#[derive(Clone, Debug)]
pub struct Matmul {
    pub batch: Vec<usize>,
    pub free: [Vec<usize>; 2],
    /// The axes that are summed over, before they were flattened to K.
    pub summed: Vec<Dim>,
    /// For each operand, the narrowest type that it is known to fit. Its node has the accumulator's.
    pub operands: [Element; 2],
    /// For each operand that is decoded from narrower data, how that is stored.
    pub decoded: [Option<Codes>; 2],
    pub form: Form,
}

/// How a dot or a convolution is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As a sum of products, which is no [`Matmul`] node.
    Reduction,
    /// Each element of this operand is read once, and multiplied by all of the other's few rows.
    Gemv {
        matrix: usize,
    },
    Tiled,
}

/// What decides a [`Form`].
pub struct Sizes {
    pub mn: [Dim; 2],
    pub k: Dim,
    /// Whether an operand's neighbours in memory lie along a batch axis, as a grouped convolution's may.
    pub has_minor_batch_axis: bool,
}

/// Whether every value of `narrow` is one of `wide`.
pub fn holds(wide: Element, narrow: Element) -> bool {
    let is_signed = |element: Element| element.class() == Class::Signed;
    match (wide.format(), narrow.format()) {
        _ if wide == narrow => true,
        _ if wide.bits() <= narrow.bits() => false,
        (Some(wide), Some(narrow)) => wide.mantissa_bits >= narrow.mantissa_bits && wide.bias >= narrow.bias,
        (Some(wide), None) => narrow.is_integer() && wide.mantissa_bits + 1 >= narrow.bits(),
        (None, Some(_)) => false,
        (None, None) => narrow.is_integer() && (is_signed(wide) || !is_signed(narrow)),
    }
}

impl Importer<'_> {
    pub(super) fn dot(&mut self, dot: &Dot, lhs: NodeId, rhs: NodeId, ty: &TensorType) -> Result<NodeId> {
        let mut minor = [false; 2];
        let mut side = |operand: NodeId, batch: &[usize], summed: &[usize]| {
            let dims = self.dims(operand);
            let free = other_axes(dims.len(), &[batch, summed]);
            let last = dims.len().checked_sub(1).filter(|&last| dims[last] != 1);
            for (minor, axes) in minor.iter_mut().zip([&free[..], batch]) {
                *minor |= last.is_some_and(|last| axes.contains(&last));
            }
            (self.transpose(operand, &[batch, &free, summed].concat()), free.len())
        };
        let (left, left_free) = side(lhs, &dot.lhs_batch, &dot.lhs_contracting);
        let (right, _) = side(rhs, &dot.rhs_batch, &dot.rhs_contracting);
        let (rows, columns) = (dot.lhs_batch.len(), dot.lhs_batch.len() + left_free);
        let axes = [0..rows, rows..columns, columns..ty.rank()].map(Vec::from_iter);
        self.matmul(axes, select(self.graph[lhs].dims(), &dot.lhs_contracting), [left, right], ty, minor)
    }

    pub(super) fn convolution(
        &mut self,
        conv: &Convolution,
        input: NodeId,
        kernel: NodeId,
        ty: &TensorType,
    ) -> Result<NodeId> {
        // The result, with its feature axis split into the group and the feature within it.
        let groups = Dim::from(conv.feature_groups * conv.batch_groups);
        let (group, feature) = (conv.output.feature, conv.output.feature + 1);
        let mut dims = ty.dims.clone();
        dims.insert(feature, ty.dims[group].floor_div(&groups));
        dims[group] = groups.clone();
        let rows = other_axes(dims.len(), &[&[group, feature]]);
        let row_axis = |output_axis: usize| 1 + output_axis - usize::from(output_axis > group);

        // The sum runs in the order of the input's memory.
        let mut summed = [&conv.input.spatial[..], &[conv.input.feature]].concat();
        summed.sort_unstable();
        let tap = |input_axis: usize| summed.iter().take_while(|&&axis| axis < input_axis).count();
        let channels = self.dims(kernel)[conv.kernel.feature].clone();
        let mut taps = vec![channels.clone(); summed.len()];

        let (input_taps, kernel_taps) = (1 + rows.len(), 2);
        let mut padding = vec![unpadded(); ty.rank()];
        let (mut of_input, mut of_kernel) = (vec![Stride::sum([]); ty.rank()], vec![Stride::sum([]); ty.rank()]);
        for (spatial, window) in conv.window.iter().enumerate() {
            let axis = conv.input.spatial[spatial];
            taps[tap(axis)] = window.size.clone();
            padding[axis] = window_padding(window);
            of_input[axis] = Stride::window(window, row_axis(conv.output.spatial[spatial]), input_taps + tap(axis));
            let along = kernel_taps + tap(axis);
            of_kernel[conv.kernel.spatial[spatial]] =
                if window.reversed { Stride::backwards(along, &window.size) } else { Stride::along(along) };
        }
        let grouped = |count: usize, step: Dim, axis: usize| {
            Stride::sum([(0, if count > 1 { step } else { Dim::ZERO }), (axis, Dim::ONE)])
        };
        let (batch, channel) = (ty.dims[conv.output.batch].clone(), tap(conv.input.feature));
        of_input[conv.input.batch] = grouped(conv.batch_groups, batch, row_axis(conv.output.batch));
        of_input[conv.input.feature] = grouped(conv.feature_groups, channels, input_taps + channel);
        of_kernel[conv.kernel.batch] = Stride::sum([(0, dims[feature].clone()), (1, Dim::ONE)]);
        of_kernel[conv.kernel.feature] = Stride::along(kernel_taps + channel);

        let zero = self.constant(Tensor::zeros(self.element(input), Vec::new())?);
        let padded = self.pad(input, zero, padding);
        let windows =
            self.strided(padded, &[std::slice::from_ref(&groups), &select(&dims, &rows)[..], &taps].concat(), of_input);
        let weights = self.strided(kernel, &[&[groups, dims[feature].clone()], &taps[..]].concat(), of_kernel);
        let (axes, split) = ([vec![group], rows, vec![feature]], TensorType::new(ty.element, dims));
        let minor = [true, conv.feature_groups * conv.batch_groups > 1];
        let result = self.matmul(axes, taps, [windows, weights], &split, minor)?;
        Ok(self.reshape(result, &ty.dims))
    }

    /// Each operand has the batch axes, its free axes, then the axes that are summed over.
    fn matmul(
        &mut self,
        [batch, rows, columns]: [Vec<usize>; 3],
        summed: Vec<Dim>,
        operands: [NodeId; 2],
        ty: &TensorType,
        [has_minor_free_axis, has_minor_batch_axis]: [bool; 2],
    ) -> Result<NodeId> {
        let (element, free) = (accumulator(ty.element), [rows, columns]);
        let size = |axes: &[usize]| select(&ty.dims, axes).iter().product::<Dim>();
        let (mn, k) = (free.each_ref().map(|axes| size(axes)), summed.iter().product());
        let sizes = Sizes { mn, k, has_minor_batch_axis };
        let form = self.policy.matmul_form(&sizes);
        let [(left, left_codes), (right, right_codes)] = [0, 1].map(|side| self.factor(operands, side, ty, form));
        let operands = [left, right].map(|it| self.convert(it, element));

        let sum = if form == Form::Reduction {
            let dims = [&ty.dims[..], &summed].concat();
            let summed: Vec<_> = (ty.rank()..dims.len()).collect();
            let factors =
                [0, 1].map(|side| self.broadcast(operands[side], &dims, &[&batch[..], &free[side], &summed].concat()));
            let terms =
                self.add(Kind::Elementwise(Op::Binary(BinaryOp::Multiply)), factors, TensorType::new(element, dims));
            let zero = self.constant(Tensor::zeros(element, Vec::new())?);
            let reduction =
                Reduction { reducer: Reducer::Monoid(BinaryOp::Add), inputs: vec![terms], inits: vec![zero] };
            let sum = self.reduce(reduction, ty.rank(), has_minor_free_axis)?[0];
            let decoded = [left_codes, right_codes].iter().rposition(Option::is_some);
            for node in &mut self.graph.nodes[terms.0..] {
                node.decoded_factor = decoded.filter(|_| matches!(node.kind, Kind::Reduce(_)));
            }
            sum
        } else {
            let flat = [0, 1]
                .map(|side| self.reshape(operands[side], &[size(&batch), sizes.mn[side].clone(), sizes.k.clone()]));
            let (operands, decoded) = (operands.map(|it| self.narrowest(it)), [left_codes, right_codes]);
            let matmul = Matmul { batch, free, summed, operands, decoded, form };
            self.add(Kind::Matmul(matmul), flat, ty.with_element(element))
        };
        Ok(self.convert(sum, ty.element))
    }

    /// One operand of a matmul, and its codes if it is decoded there.
    fn factor(&mut self, operands: [NodeId; 2], side: usize, ty: &TensorType, form: Form) -> (NodeId, Option<Codes>) {
        let (mut operand, element) = (operands[side], self.element(operands[side]));
        // A convolution reads each element of its input many times.
        let is_windows = side == 0 && matches!(self.origin.op, Op::Convolution(_));
        if is_windows || self.graph.decoding(operand).is_none() {
            return (operand, None);
        }
        // Rounding the terms does no more to the sum than its own rounding does.
        if element == ty.element && element.is_float() && element.bits() == 16 && form != Form::Tiled {
            operand = self.unrounded(operand);
        }
        let (decoding, in_user) = (self.graph.decoding(operand), form != Form::Tiled || self.policy.decodes_in_tiles());
        decoding.iter().for_each(|decoding| self.fuse_decoding(decoding, in_user));
        (operand, decoding.filter(|_| in_user).map(|decoding| decoding.codes))
    }

    /// The type that a value had before any conversions that lose nothing.
    pub(super) fn narrowest(&self, mut id: NodeId) -> Element {
        loop {
            let node = &self.graph[id];
            let widens = || holds(node.ty.element, self.element(node.operands[0]));
            if !(node.is_view() || matches!(node.kind, Kind::Elementwise(Op::Convert(_))) && widens()) {
                return node.ty.element;
            }
            id = node.operands[0];
        }
    }
}
