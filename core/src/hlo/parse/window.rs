//! The attributes that have one entry for each axis: windows, paddings, slices and a convolution's labels.

use vulkhlo_proto::xla::hlo_instruction_proto::SliceDimensions;
use vulkhlo_proto::xla::padding_config::PaddingConfigDimension;
use vulkhlo_proto::xla::{ConvolutionDimensionNumbers, PaddingConfig, Window, WindowDimension};

use super::{Cursor, unknown_attribute};
use crate::{Result, limits};

/// `1_2x3_4`: some numbers for each axis.
fn per_axis(word: &str) -> Option<Vec<Vec<i64>>> {
    let axes = word.split('x').take(limits::MAX_RANK + 1);
    axes.map(|axis| axis.split('_').map(|number| number.parse().ok()).collect()).collect()
}

/// `{size=3x3 stride=2x2 pad=1_1x1_1}`.
pub(super) fn window(cursor: &mut Cursor) -> Result<Window> {
    let plain = WindowDimension { stride: 1, window_dilation: 1, base_dilation: 1, ..Default::default() };
    let mut dimensions = Vec::new();
    cursor.expect("{")?;
    while !cursor.eat("}") {
        let start = cursor.offset();
        let key = cursor.word("`size`, `stride`, `pad` or `}`")?;
        cursor.expect("=")?;
        let axes = cursor.word_as("numbers such as `2x2` or `0_1x0_1`", per_axis)?;
        if dimensions.is_empty() {
            dimensions = vec![plain; axes.len()];
        }
        if axes.len() != dimensions.len() {
            return Err(cursor.error_at(start, format!("the window's `{key}` has another rank than what came before")));
        }
        for (dimension, numbers) in dimensions.iter_mut().zip(axes) {
            match (key, &numbers[..]) {
                ("size", &[size]) => dimension.size = size,
                ("stride", &[stride]) => dimension.stride = stride,
                ("pad", &[low, high]) => (dimension.padding_low, dimension.padding_high) = (low, high),
                ("lhs_dilate", &[dilation]) => dimension.base_dilation = dilation,
                ("rhs_dilate", &[dilation]) => dimension.window_dilation = dilation,
                ("rhs_reversal", &[reversed]) => dimension.window_reversal = reversed != 0,
                _ => return Err(unknown_attribute(key, "a window, in this form,").at(&cursor.span_at(start))),
            }
        }
    }
    Ok(Window { dimensions })
}

/// `0_1x2_2_1`: low, high and perhaps interior. A scalar's padding is empty.
pub(super) fn padding(cursor: &mut Cursor) -> Result<PaddingConfig> {
    if !matches!(cursor.peek(), Some(b'0'..=b'9' | b'-')) {
        return Ok(PaddingConfig::default());
    }
    let dimension = |numbers: Vec<i64>| match numbers[..] {
        [low, high] | [low, high, _] => Some(PaddingConfigDimension {
            edge_padding_low: low,
            edge_padding_high: high,
            interior_padding: numbers.get(2).copied().unwrap_or(0),
        }),
        _ => None,
    };
    let dimensions = |word| per_axis(word)?.into_iter().map(dimension).collect();
    Ok(PaddingConfig { dimensions: cursor.word_as("a padding such as `0_1x2_2_1`", dimensions)? })
}

/// `[0:8]` or `[0:8:2]`.
pub(super) fn slice_axis(cursor: &mut Cursor) -> Result<SliceDimensions> {
    cursor.expect("[")?;
    let start = cursor.integer()?;
    cursor.expect(":")?;
    let limit = cursor.integer()?;
    let stride = if cursor.eat(":") { cursor.integer()? } else { 1 };
    cursor.expect("]").map(|()| SliceDimensions { start, limit, stride })
}

/// `b01f_01io->b01f`.
pub(super) fn dim_labels(cursor: &mut Cursor) -> Result<ConvolutionDimensionNumbers> {
    let mut labels = |first: char, second: char, then: &str| {
        let start = cursor.offset();
        let labels = cursor.take_while(|byte| byte.is_ascii_alphanumeric());
        let place = |label| labels.find(label).map(|axis| axis as i64);
        let spatial = ('0'..='9').map_while(place).collect::<Vec<_>>();
        match (place(first), place(second)) {
            (Some(first), Some(second)) if spatial.len() + 2 == labels.len() => {
                cursor.expect(then).map(|()| (first, second, spatial))
            }
            _ => Err(cursor
                .error_at(start, format!("the labels must be `{first}`, `{second}` and digits from 0, once each"))),
        }
    };
    let mut numbers = ConvolutionDimensionNumbers::default();
    let n = &mut numbers;
    (n.input_batch_dimension, n.input_feature_dimension, n.input_spatial_dimensions) = labels('b', 'f', "_")?;
    (n.kernel_output_feature_dimension, n.kernel_input_feature_dimension, n.kernel_spatial_dimensions) =
        labels('o', 'i', "->")?;
    (n.output_batch_dimension, n.output_feature_dimension, n.output_spatial_dimensions) = labels('b', 'f', "")?;
    Ok(numbers)
}
