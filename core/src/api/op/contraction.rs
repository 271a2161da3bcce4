//! Products and convolutions.

use super::{XlaOp, index, indices};
use crate::api::caller::invalid;
use crate::ir::{ConvAxes, Convolution, Dim, Dot, Element, Op, WindowAxis};
use crate::{PrimitiveType, Result};

impl XlaOp {
    /// The wider of two operands' element types.
    #[track_caller]
    fn product_type(&self, rhs: &Self) -> Result<Element> {
        let (left, right) = (self.tensor_type()?.element, rhs.tensor_type()?.element);
        Ok(if right.bits() > left.bits() { right } else { left })
    }

    /// The product of vectors or matrices.
    #[track_caller]
    pub fn dot(&self, op: &XlaOp) -> Result<Self> {
        self.dot_general(op, &[i64::from(self.rank()? != 1)], &[0], &[], &[])
    }

    /// Sums products over the contracting axes. The result has the batch axes, then the other axes of this value, then
    /// those of `rhs`.
    ///
    /// ```
    /// use vulkhlo_core::{ElementType::F32, XlaBuilder};
    ///
    /// // For each of 4 heads, every query with every key.
    /// let builder = XlaBuilder::new("scores");
    /// let (queries, keys) = (builder.parameter(0, F32, &[10, 4, 64], "q")?, builder.parameter(1, F32, &[20, 4, 64], "k")?);
    /// assert_eq!(queries.dot_general(&keys, &[2], &[2], &[1], &[1])?.dims()?, [4, 10, 20]);
    /// # Ok::<(), vulkhlo_core::Error>(())
    /// ```
    #[track_caller]
    pub fn dot_general(
        &self,
        rhs: &XlaOp,
        lhs_contracting_dims: &[i64],
        rhs_contracting_dims: &[i64],
        lhs_batch_dims: &[i64],
        rhs_batch_dims: &[i64],
    ) -> Result<Self> {
        let ty = crate::ElementType::from(self.product_type(rhs)?).primitive_type();
        self.dot_general_with_type(rhs, lhs_contracting_dims, rhs_contracting_dims, lhs_batch_dims, rhs_batch_dims, ty)
    }

    /// [`dot_general`](Self::dot_general) with a result of the type `ty`.
    #[track_caller]
    pub fn dot_general_with_type(
        &self,
        rhs: &XlaOp,
        lhs_contracting_dims: &[i64],
        rhs_contracting_dims: &[i64],
        lhs_batch_dims: &[i64],
        rhs_batch_dims: &[i64],
        ty: PrimitiveType,
    ) -> Result<Self> {
        let dot = Dot {
            lhs_batch: indices(lhs_batch_dims)?,
            rhs_batch: indices(rhs_batch_dims)?,
            lhs_contracting: indices(lhs_contracting_dims)?,
            rhs_contracting: indices(rhs_contracting_dims)?,
            element: ty.element_type()?.into(),
        };
        self.apply(Op::Dot(Box::new(dot)), &[rhs])
    }

    /// NumPy's `@`: the product over the last two axes. An operand that lacks leading axes is repeated along them.
    #[track_caller]
    pub fn matmul(&self, rhs: &Self) -> Result<Self> {
        let (left, right) = (self.dims_dyn()?, rhs.dims_dyn()?);
        let (left_inner, right_inner) = (self.axis(-1)?, rhs.axis(if right.len() > 1 { -2 } else { -1 })?);
        if left.len() == 1 || right.len() <= 2 {
            return self.dot_general(rhs, &[left_inner as i64], &[right_inner as i64], &[], &[]);
        }
        let longer = if left.len() > right.len() { &left } else { &right };
        let batched = |operand: &Self, rank: usize| operand.broadcast_dyn(&longer[..longer.len() - rank]);
        let batch: Vec<_> = (0..longer.len() as i64 - 2).collect();
        let rows = batch.len() as i64;
        batched(self, left.len())?.dot_general(&batched(rhs, right.len())?, &[rows + 1], &[rows], &batch, &batch)
    }

    /// XLA's general convolution. Strides, padding and dilations have an entry for each spatial axis, or none for no
    /// effect. `window_reversal` flips the kernel along all of them.
    ///
    /// ```
    /// use vulkhlo_core::{ElementType::F32, XlaBuilder};
    ///
    /// // Images as `[batch, y, x, channel]` and a kernel as `[y, x, in, out]`, with a stride of 2 and a padding of 1.
    /// let builder = XlaBuilder::new("convolve");
    /// let (x, w) = (builder.parameter(0, F32, &[8, 32, 32, 3], "x")?, builder.parameter(1, F32, &[3, 3, 3, 16], "w")?);
    /// let y = x.conv_general_dilated(&w, &[2, 2], &[(1, 1); 2], &[], &[], 0, 3, &[1, 2], 0, 3, &[1, 2], 2, 3, &[0, 1], 1, 1, false)?;
    /// assert_eq!(y.dims()?, [8, 16, 16, 16]);
    /// # Ok::<(), vulkhlo_core::Error>(())
    /// ```
    #[allow(clippy::too_many_arguments)]
    #[track_caller]
    pub fn conv_general_dilated(
        &self,
        rhs: &XlaOp,
        window_strides: &[i64],
        padding: &[(i64, i64)],
        lhs_dilation: &[i64],
        rhs_dilation: &[i64],
        input_batch: i64,
        input_feature: i64,
        input_spatial: &[i64],
        output_batch: i64,
        output_feature: i64,
        output_spatial: &[i64],
        kernel_input_feature: i64,
        kernel_output_feature: i64,
        kernel_spatial: &[i64],
        feature_group_count: i64,
        batch_group_count: i64,
        window_reversal: bool,
    ) -> Result<Self> {
        let spatial = kernel_spatial.len();
        let lengths = [window_strides.len(), padding.len(), lhs_dilation.len(), rhs_dilation.len()];
        if let Some(length) = lengths.iter().find(|length| ![0, spatial].contains(length)) {
            return Err(invalid(format!("convolution: {length} entries are given for {spatial} spatial axes")));
        }
        let kernel_dims = rhs.dims_dyn()?;
        let window_axis = |(i, &kernel_axis): (usize, &i64)| {
            let or_one = |list: &[i64]| Dim::from(list.get(i).copied().unwrap_or(1));
            let (low, high) = padding.get(i).copied().unwrap_or_default();
            Ok(WindowAxis {
                size: kernel_dims[rhs.axis(kernel_axis)?].clone(),
                stride: or_one(window_strides),
                low: low.into(),
                high: high.into(),
                base_dilation: or_one(lhs_dilation),
                window_dilation: or_one(rhs_dilation),
                reversed: window_reversal,
            })
        };
        let axes = |batch, feature, spatial| -> Result<_> {
            Ok(ConvAxes { batch: index(batch)?, feature: index(feature)?, spatial: indices(spatial)? })
        };
        let convolution = Convolution {
            input: axes(input_batch, input_feature, input_spatial)?,
            kernel: axes(kernel_output_feature, kernel_input_feature, kernel_spatial)?,
            output: axes(output_batch, output_feature, output_spatial)?,
            window: kernel_spatial.iter().enumerate().map(window_axis).collect::<Result<_>>()?,
            feature_groups: index(feature_group_count)?,
            batch_groups: index(batch_group_count)?,
            element: self.product_type(rhs)?,
        };
        self.apply(Op::Convolution(Box::new(convolution)), &[rhs])
    }

    /// PyTorch's `conv1d`, of `[batch, in, length]` with a kernel of `[out, in / groups, width]`.
    #[track_caller]
    pub fn conv1d(&self, kernel: &XlaOp, stride: i64, padding: i64, dilation: i64, groups: i64) -> Result<Self> {
        let window = WindowAxis {
            size: kernel.dims_dyn()?[kernel.axis(2)?].clone(),
            stride: stride.into(),
            low: padding.into(),
            high: padding.into(),
            base_dilation: Dim::ONE,
            window_dilation: dilation.into(),
            reversed: false,
        };
        self.convolve_along_last_axis(kernel, window, groups)
    }

    /// PyTorch's `conv_transpose1d`, of `[batch, in, length]` with a kernel of `[in, out / groups, width]`.
    #[track_caller]
    pub fn conv_transpose1d(
        &self,
        kernel: &XlaOp,
        stride: i64,
        padding: i64,
        output_padding: i64,
        dilation: i64,
        groups: i64,
    ) -> Result<Self> {
        let Ok([inputs, group_outputs, width]) = <[Dim; 3]>::try_from(kernel.dims_dyn()?) else {
            return Err(invalid(format!("the kernel must have 3 axes, but is {}", kernel.tensor_type()?)));
        };
        // It is the convolution of the dilated input with the reversed kernel, whose channels swap roles in each group.
        let group_inputs = inputs.floor_div(groups.max(1));
        let by_group = kernel.reshape_dyn(&[groups.into(), group_inputs, group_outputs, width.clone()])?;
        let margin = (&width - 1) * dilation - padding;
        let window = WindowAxis {
            size: width,
            stride: Dim::ONE,
            high: &margin + output_padding,
            low: margin,
            base_dilation: stride.into(),
            window_dilation: dilation.into(),
            reversed: true,
        };
        self.convolve_along_last_axis(&by_group.swap_dims(1, 2)?.collapse(&[0, 1])?, window, groups)
    }

    #[track_caller]
    fn convolve_along_last_axis(&self, kernel: &Self, window: WindowAxis, groups: i64) -> Result<Self> {
        let axes = ConvAxes { batch: 0, feature: 1, spatial: vec![2] };
        let convolution = Convolution {
            input: axes.clone(),
            kernel: axes.clone(),
            output: axes,
            window: vec![window],
            feature_groups: index(groups)?,
            batch_groups: 1,
            element: self.product_type(kernel)?,
        };
        self.apply(Op::Convolution(Box::new(convolution)), &[kernel])
    }
}
