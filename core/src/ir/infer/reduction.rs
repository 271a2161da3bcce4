//! Ops that apply a scalar computation: reductions, sorts and maps.

use super::{Inference, check_axes, check_length, check_operand, common_dims, dims_except, elements, ensure};
use crate::ir::{CompId, Dim, Element, TensorType, Type, WindowAxis};
use crate::{Error, Result};

impl Inference<'_> {
    pub(super) fn reduce(&self, axes: &[usize], reducer: CompId) -> Result<Type> {
        let (x, elements) = self.reduced(reducer)?;
        check_axes(axes, x.rank(), "the reduced dimensions")?;
        let dims = dims_except(&x.dims, &[axes]);
        Ok(Type::one_or_tuple(elements.into_iter().map(|element| TensorType::new(element, &dims))))
    }

    pub(super) fn reduce_window(&mut self, window: &[WindowAxis], reducer: CompId) -> Result<Type> {
        let (x, elements) = self.reduced(reducer)?;
        let dims = self.window_counts(&x, window)?;
        Ok(Type::one_or_tuple(elements.into_iter().map(|element| TensorType::new(element, &dims))))
    }

    pub(super) fn select_and_scatter(
        &mut self,
        window: &[WindowAxis],
        select: CompId,
        scatter: CompId,
    ) -> Result<TensorType> {
        let [x, source, init] = self.tensors()?;
        check_operand(source, &TensorType::new(x.element, self.window_counts(x, window)?), "the source")?;
        check_operand(init, &TensorType::scalar(x.element), "the initial value")?;
        self.scalar_function(select, &[x.element; 2], &[Element::Pred])?;
        self.scalar_function(scatter, &[x.element; 2], &[x.element])?;
        Ok(x.clone())
    }

    pub(super) fn sort(&self, axis: usize, comparator: CompId) -> Result<Type> {
        let operands = self.all_tensors()?;
        check_axes([&axis], common_dims(&operands)?.len(), "the sorted dimension")?;
        let pairs: Vec<_> = operands.iter().flat_map(|operand| [operand.element; 2]).collect();
        self.scalar_function(comparator, &pairs, &[Element::Pred])?;
        Ok(Type::one_or_tuple(operands.into_iter().cloned()))
    }

    pub(super) fn top_k(&mut self, k: &Dim) -> Result<Type> {
        let [x] = self.tensors()?;
        ensure!(!x.element.is_complex(), "it is not defined for {}", x.element);
        let mut values = x.clone();
        let length = values.dims.pop().ok_or_else(|| Error::invalid("the operand must not be a scalar"))?;
        self.at_most(k, length, "k")?;
        values.dims.push(k.clone());
        let indices = values.with_element(Element::S32);
        Ok(Type::tuple([values, indices]))
    }

    pub(super) fn map(&self, function: CompId) -> Result<TensorType> {
        let operands = self.all_tensors()?;
        let dims = common_dims(&operands)?;
        let result = self.callees.get(function.index()).and_then(|function| function.result_type().as_tensor());
        let element = result.map_or(operands[0].element, |result| result.element);
        self.scalar_function(function, &elements(&operands), &[element])?;
        Ok(TensorType::new(element, dims))
    }

    /// Checks a reduction's operands, and gives the first of them and the element types of all.
    fn reduced(&self, reducer: CompId) -> Result<(TensorType, Vec<Element>)> {
        let operands = self.all_tensors()?;
        let count = operands.len();
        ensure!(count.is_multiple_of(2), "it takes tensors and as many initial values, not {count} operands");
        let (inputs, inits) = operands.split_at(count / 2);
        common_dims(inputs)?;
        for (input, init) in inputs.iter().zip(inits) {
            check_operand(init, &TensorType::scalar(input.element), "the initial value")?;
        }
        let elements = elements(inputs);
        self.scalar_function(reducer, &elements.repeat(2), &elements)?;
        Ok((inputs[0].clone(), elements))
    }

    fn window_counts(&mut self, x: &TensorType, window: &[WindowAxis]) -> Result<Vec<Dim>> {
        check_length(window.len(), x, "the window's dimensions")?;
        ensure!(window.iter().all(|axis| !axis.reversed), "only a convolution's window can be reversed");
        x.dims.iter().zip(window).map(|(size, window)| self.window_count(size, window)).collect()
    }

    /// How many places a window takes along an axis of the given size.
    pub(super) fn window_count(&mut self, size: &Dim, window: &WindowAxis) -> Result<Dim> {
        self.at_least(&window.size, 1, "the window's size")?;
        self.at_least(&window.stride, 1, "the window's stride")?;
        self.at_least(&window.base_dilation, 1, "the operand's dilation")?;
        self.at_least(&window.window_dilation, 1, "the window's dilation")?;
        let padded = self.dilated(size, &window.base_dilation)? + &window.low + &window.high;
        let extent = self.dilated(&window.size, &window.window_dilation)?;
        let count = (padded - extent).floor_div(&window.stride) + 1;
        // A symbolic count stays a polynomial, so that it equals the same size reached another way.
        Ok(if count.as_constant().is_some() { count.maximum(0) } else { count })
    }
}
