//! Reductions, over axes and over windows.

use super::Machine;
use super::elementwise::binary;
use super::function::Function;
use super::movement::transpose;
use super::number::{Bits, Number, convert, from_bits, load, store};
use super::view::{View, count, other_axes, pick};
use super::window::{Slide, for_each_window};
use crate::Result;
use crate::ir::{BinaryOp, Class, CompId, Computation, Element, Op, Tensor};

/// Runs up to this long are folded from the left. Longer ones are halved, so that rounding errors grow slowly.
const SEQUENTIAL_RUN: usize = 16;

/// Folds elements of several tensors at once. An accumulator has one element for each.
pub(super) struct Reduction<'m, 'a> {
    machine: &'m mut Machine<'a>,
    function: Function<'a>,
    /// A plain sum or product of floats, which is accumulated in the widest type.
    wide: Option<(BinaryOp, Element)>,
    operands: Vec<Tensor>,
    init: Vec<Bits>,
    results: Vec<Tensor>,
    arguments: Vec<Bits>,
}

impl<'m, 'a> Reduction<'m, 'a> {
    /// `operands` end with the initial values, and `dims` are the results'.
    pub fn new(
        machine: &'m mut Machine<'a>,
        reducer: CompId,
        mut operands: Vec<Tensor>,
        dims: &[usize],
    ) -> Result<Self> {
        let wide = plain_float_arithmetic(&machine.module[reducer]);
        let init = operands.split_off(operands.len() / 2);
        let results = init.iter().map(|init| Tensor::zeros(init.element(), dims.to_vec())).collect::<Result<_>>()?;
        let widen = |tensor: &Tensor| convert(tensor, wide.map_or(tensor.element(), |(_, element)| element));
        let init = init.iter().map(|init| Ok(load(&widen(init)?, 0))).collect::<Result<_>>()?;
        let operands = operands.iter().map(widen).collect::<Result<_>>()?;
        let function = Function::new(machine, reducer);
        Ok(Self { machine, function, wide, operands, init, results, arguments: Vec::new() })
    }

    pub fn over_axes(mut self, axes: &[usize]) -> Result<Vec<Tensor>> {
        let dims = self.operands[0].dims().to_vec();
        let kept = other_axes(dims.len(), axes);
        let reduced = other_axes(dims.len(), &kept);
        let (length, order) = (count(&pick(&dims, &reduced)), [kept, reduced].concat());
        self.operands = self.operands.iter().map(|operand| transpose(operand, &order)).collect::<Result<_>>()?;
        for result in 0..self.results[0].count() {
            let total = self.fold(self.init.clone(), 0..length, &|step| result * length + step)?;
            self.set_result(result, &total);
        }
        Ok(self.results)
    }

    pub fn over_windows(mut self, window: &[Slide]) -> Result<Vec<Tensor>> {
        let (operand_dims, dims) = (self.operands[0].dims().to_vec(), self.results[0].dims().to_vec());
        if let Some(lines) = scan_lines(window, &operand_dims, &dims) {
            return self.scan(&lines);
        }
        for_each_window(window, &operand_dims, &dims, |result, taps| {
            let total = self.fold(self.init.clone(), 0..taps.len(), &|step| taps[step].0)?;
            self.set_result(result, &total);
            Ok(())
        })?;
        Ok(self.results)
    }

    /// Sklansky's scan along the last axis of `lines`: each block's total is applied to the block after it.
    fn scan(mut self, lines: &Lines) -> Result<Vec<Tensor>> {
        let (width, length) = (self.init.len(), lines.view.dims.last().copied().unwrap_or(1));
        let mut offsets = lines.view.offsets();
        for _ in 0..lines.view.count() / length {
            let line: Vec<usize> = offsets.by_ref().take(length).collect();
            let mut totals: Vec<Bits> = line.iter().flat_map(|&offset| self.elements(offset)).collect();
            for block in (0..).map(|level| 1 << level).take_while(|&block| block < length) {
                for step in (block..length).filter(|step| step & block != 0) {
                    let (before, rest) = totals.split_at_mut(step * width);
                    let (earlier, own) = (&before[(step / block * block - 1) * width..][..width], &mut rest[..width]);
                    let (left, right) = if lines.backwards { (&*own, earlier) } else { (earlier, &*own) };
                    own.copy_from_slice(self.combine(left, right)?);
                }
            }
            let init = self.init.clone();
            for (&offset, total) in line.iter().zip(totals.chunks_mut(width)) {
                total.copy_from_slice(self.combine(&init, total)?);
                self.set_result(offset, total);
            }
        }
        Ok(self.results)
    }

    /// `total` combined with the elements at `offset` of each of `steps`, in order.
    fn fold(
        &mut self,
        mut total: Vec<Bits>,
        steps: std::ops::Range<usize>,
        offset: &impl Fn(usize) -> usize,
    ) -> Result<Vec<Bits>> {
        if steps.len() > SEQUENTIAL_RUN {
            let middle = steps.start + steps.len() / 2;
            let left = self.fold(total, steps.start..middle, offset)?;
            let right = self.fold(self.elements(offset(middle)).collect(), middle + 1..steps.end, offset)?;
            return Ok(self.combine(&left, &right)?.to_vec());
        }
        for step in steps {
            self.arguments.clone_from(&total);
            self.arguments.extend(self.operands.iter().map(|operand| load(operand, offset(step))));
            total.copy_from_slice(self.apply()?);
        }
        Ok(total)
    }

    fn elements(&self, offset: usize) -> impl Iterator<Item = Bits> {
        self.operands.iter().map(move |operand| load(operand, offset))
    }

    fn combine(&mut self, left: &[Bits], right: &[Bits]) -> Result<&[Bits]> {
        self.arguments.clear();
        self.arguments.extend(left.iter().chain(right));
        self.apply()
    }

    fn apply(&mut self) -> Result<&[Bits]> {
        let Some((op, element)) = self.wide else { return self.function.call(self.machine, &self.arguments) };
        let [a, b] = [0, 1].map(|i| Number::decode(element, self.arguments[i]));
        self.arguments[0] = binary(op, element, a, b).encode(element);
        Ok(&self.arguments[..1])
    }

    fn set_result(&mut self, offset: usize, total: &[Bits]) {
        for (result, &bits) in self.results.iter_mut().zip(total) {
            let bits = self.wide.map_or(bits, |(_, wide)| Number::decode(wide, bits).encode(result.element()));
            store(result, [(offset, bits)]);
        }
    }
}

/// The op and the widest type of its family, if the reducer only adds or multiplies two floats.
fn plain_float_arithmetic(reducer: &Computation) -> Option<(BinaryOp, Element)> {
    let root = &reducer[reducer.root];
    let Op::Binary(op @ (BinaryOp::Add | BinaryOp::Multiply)) = root.op else { return None };
    let wide = match root.ty.as_tensor()?.element.class() {
        Class::Float => Element::F64,
        Class::Complex => Element::C128,
        _ => return None,
    };
    reducer.parameters.iter().all(|parameter| root.operands.contains(parameter)).then_some((op, wide))
}

/// A tensor seen as lines along the last axis of `view`.
struct Lines {
    view: View,
    /// Whether that axis runs against the tensor's.
    backwards: bool,
}

/// The lines to scan, if each window is a prefix, or each is a suffix, of one axis.
fn scan_lines(window: &[Slide], operand_dims: &[usize], dims: &[usize]) -> Option<Lines> {
    let is_dense = |slide: &Slide| [slide.stride, slide.base_dilation, slide.window_dilation] == [1; 3];
    if operand_dims != dims || dims.contains(&0) || !window.iter().all(is_dense) {
        return None;
    }
    let mut moving = window.iter().enumerate().filter(|(_, slide)| slide.size != 1 || slide.low != 0);
    let (Some((axis, slide)), None) = (moving.next(), moving.next()) else { return None };
    let backwards = slide.low == 0;
    if slide.size < dims[axis] as i128 || !(backwards || slide.low == slide.size - 1) {
        return None;
    }
    let mut view = View::dense(dims);
    if backwards {
        view.narrow(axis, dims[axis] - 1, dims[axis], -1);
    }
    Some(Lines { view: view.axes(&[other_axes(dims.len(), &[axis]), vec![axis]].concat()), backwards })
}

/// Each window picks one element of `operand`, and its element of `source` is scattered to that place.
pub(super) fn select_and_scatter(
    machine: &mut Machine,
    window: &[Slide],
    [mut select, mut scatter]: [Function; 2],
    [operand, source, init]: [&Tensor; 3],
) -> Result<Tensor> {
    let mut result = from_bits(init.element(), operand.dims(), std::iter::repeat(load(init, 0)))?;
    for_each_window(window, operand.dims(), source.dims(), |position, taps| {
        let Some(&(mut picked, _)) = taps.first() else { return Ok(()) };
        for &(candidate, _) in &taps[1..] {
            if !select.holds(machine, &[load(operand, picked), load(operand, candidate)])? {
                picked = candidate;
            }
        }
        let bits = scatter.call(machine, &[load(&result, picked), load(source, position)])?[0];
        store(&mut result, [(picked, bits)]);
        Ok(())
    })?;
    Ok(result)
}
