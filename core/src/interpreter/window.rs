//! Sliding windows.

use super::view::{View, count};
use crate::Result;
use crate::ir::{SymbolValues, WindowAxis};

/// One axis of a window at known sizes. Products of sizes fit these types.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub size: i128,
    pub stride: i128,
    pub low: i128,
    pub base_dilation: i128,
    pub window_dilation: i128,
    pub reversed: bool,
}

impl Slide {
    pub fn resolve(window: &[WindowAxis], symbols: &SymbolValues) -> Result<Vec<Self>> {
        let resolve = |axis: &WindowAxis| {
            Ok(Self {
                size: axis.size.eval(symbols)?.into(),
                stride: axis.stride.eval(symbols)?.into(),
                low: axis.low.eval(symbols)?.into(),
                base_dilation: axis.base_dilation.eval(symbols)?.max(1).into(),
                window_dilation: axis.window_dilation.eval(symbols)?.max(1).into(),
                reversed: axis.reversed,
            })
        };
        window.iter().map(resolve).collect()
    }

    /// The index in the operand and in the window of each element under the window at `position`.
    fn taps(self, position: usize, dim: usize) -> impl Iterator<Item = (usize, usize)> {
        let origin = position as i128 * self.stride - self.low;
        let first_at_or_after =
            |place: i128| (place - origin + self.window_dilation - 1).div_euclid(self.window_dilation).min(self.size);
        let inside = first_at_or_after(0).max(0)..first_at_or_after((dim as i128 - 1) * self.base_dilation + 1);
        inside.filter_map(move |tap| {
            let place = (origin + tap * self.window_dilation) as usize;
            let (tap, dilation) = (if self.reversed { self.size - 1 - tap } else { tap }, self.base_dilation as usize);
            place.is_multiple_of(dilation).then_some((place / dilation, tap as usize))
        })
    }
}

/// Visits each position of the window, in row-major order, with the offsets in the operand and in the window of the
/// elements under it. Padding and the holes of dilation are left out.
pub(super) fn for_each_window(
    window: &[Slide],
    operand_dims: &[usize],
    positions: &[usize],
    mut visit: impl FnMut(usize, &[(usize, usize)]) -> Result<()>,
) -> Result<()> {
    let grid = View::dense(positions);
    let (mut taps, mut outer, mut along_axis) = (Vec::new(), Vec::new(), Vec::new());
    for position in 0..count(positions) {
        taps.clear();
        taps.push((0usize, 0usize));
        for (axis, (slide, &dim)) in window.iter().zip(operand_dims).enumerate() {
            along_axis.clear();
            along_axis.extend(slide.taps(grid.coordinate(position, axis), dim));
            std::mem::swap(&mut taps, &mut outer);
            taps.clear();
            for &(in_operand, in_window) in &outer {
                let in_window = in_window.wrapping_mul(slide.size as usize);
                taps.extend(along_axis.iter().map(|&(i, tap)| (in_operand * dim + i, in_window.wrapping_add(tap))));
            }
        }
        visit(position, &taps)?;
    }
    Ok(())
}
