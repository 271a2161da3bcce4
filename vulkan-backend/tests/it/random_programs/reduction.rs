//! Reductions over axes and over windows.

use vulkhlo_core::Dim;
use vulkhlo_core::ir::{BinaryOp, CompId, Direction, Element, Op, WindowAxis};

use super::generator::{Generator, SMALL, Step, Var};

pub const STEPS: &[(u32, Step)] =
    &[(7, reduce), (3, normalize), (3, reduce_window), (2, scan), (2, select_and_scatter)];

/// The operands and initial values of a reduction of `x`, and its reducer.
struct Reduction {
    operands: Vec<Var>,
    reducer: CompId,
    bounds: Vec<f64>,
}

impl Reduction {
    /// Of up to `terms` elements at a time. Each reducer gives the same in any order, however often it sees the init.
    fn new(g: &mut Generator, x: Var, terms: usize) -> Self {
        if g.one_in(6) && !g.dims(x).is_empty() {
            return Self::arg_max(g, x);
        }
        let mut inputs = vec![x];
        if g.one_in(6) {
            let element = g.any_element();
            inputs.push(g.operand(element, &g.dims(x)));
        }
        let (mut ops, mut inits, mut bounds) = (Vec::new(), Vec::new(), Vec::new());
        for input in &mut inputs {
            use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
            let is_exact = !g.element(*input).is_float() && g.rng.bool();
            let op = g.choose(if is_exact { &[And, Or, Xor, Multiply] } else { &[Add, Add, Maximum, Minimum] });
            if op == Add {
                *input = g.summable(*input, terms);
            }
            let init = match op {
                Add | Or | Xor => 0.0,
                Multiply => 1.0,
                Maximum => -SMALL,
                _ => SMALL - 1.0,
            };
            inits.push(g.scalar(g.element(*input), init));
            bounds.push(if op == Add { input.bound * terms as f64 } else { input.bound.max(SMALL) });
            ops.push(op);
        }
        let elements: Vec<_> = inputs.iter().map(|&input| g.element(input)).collect();
        let reducer = g.function(&elements.repeat(2), |g, scalars| {
            ops.iter().enumerate().map(|(i, &op)| g.binary(op, scalars[i], scalars[ops.len() + i])).collect()
        });
        Self { operands: [inputs, inits].concat(), reducer, bounds }
    }

    /// The largest element, and the least index at which it stands.
    fn arg_max(g: &mut Generator, x: Var) -> Self {
        let (element, axis) = (g.element(x), g.rng.usize(..g.dims(x).len()));
        let operands = vec![x, g.iota(&g.dims(x), axis), g.scalar(element, -SMALL), g.scalar(Element::S32, 0.0)];
        let reducer = g.function(&[element, Element::S32].repeat(2), |g, scalars| {
            let &[a, i, b, j] = scalars else { unreachable!() };
            let (tied, earlier) = (g.compare(Direction::Eq, a, b), g.compare(Direction::Lt, i, j));
            let larger = g.compare(Direction::Gt, a, b);
            let wins = g.add(Op::Select, &[tied, earlier, larger]);
            vec![g.add(Op::Select, &[wins, a, b]), g.add(Op::Select, &[wins, i, j])]
        });
        Self { operands, reducer, bounds: vec![x.bound.max(SMALL), 1.0] }
    }

    fn apply(self, g: &mut Generator, op: impl FnOnce(CompId) -> Op) -> Vec<Var> {
        let all = g.add(op(self.reducer), &self.operands);
        let results = g.results(all, self.bounds.len());
        results.into_iter().zip(self.bounds).map(|(result, bound)| Var { bound, ..result }).collect()
    }
}

fn reduce_axes(g: &mut Generator, x: Var, axes: Vec<usize>) -> Vec<Var> {
    let dims = g.dims(x);
    let terms = axes.iter().map(|&axis| g.size(&dims[axis])).product();
    Reduction::new(g, x, terms).apply(g, |reducer| Op::Reduce { axes, reducer })
}

fn reduce(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let axes = g.subset(g.dims(x).len());
    // Reducing the other axes of an empty tensor could give a huge one.
    ((!axes.is_empty() || g.one_in(10)) && (g.count(x) > 0 || g.dims(x).len() < 3)).then(|| reduce_axes(g, x, axes))
}

/// A reduction that is broadcast back and combined with its operand, as in a softmax.
fn normalize(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (dims, any) = (g.dims(x), g.any_axis(x).filter(|_| g.count(x) > 0)?);
    let axis = g.choose(&[any, dims.len() - 1]);
    let total = reduce_axes(g, x, vec![axis])[0];
    let axes = (0..dims.len()).filter(|&other| other != axis).collect();
    let total = g.summable(total, 2);
    let (spread, x) = (g.unary(Op::Broadcast { dims, axes }, total), g.convert(x, g.element(total)));
    let x = g.small(x);
    let spread = g.with_headroom(Var { bound: spread.bound.max(SMALL), ..spread }, 2.0);
    Some(vec![Var { bound: spread.bound + SMALL, ..g.binary(BinaryOp::Subtract, x, spread) }])
}

fn unit_window() -> WindowAxis {
    let (size, stride, base_dilation, window_dilation) = (Dim::ONE, Dim::ONE, Dim::ONE, Dim::ONE);
    WindowAxis { size, stride, low: Dim::ZERO, high: Dim::ZERO, base_dilation, window_dilation, reversed: false }
}

/// A window that fits an axis of `size`, which is not 0. A `plain` one has no dilation, and always covers an element.
pub fn window_axis(g: &mut Generator, size: usize, plain: bool) -> WindowAxis {
    let [base_dilation, window_dilation] = [(); 2].map(|()| if plain || g.rng.bool() { 1 } else { g.mostly(1, 3) });
    let dilated = (size - 1) * base_dilation + 1;
    let taps = g.rng.usize(1..=4).min((dilated - 1) / window_dilation + 1);
    let spare = (dilated - (taps - 1) * window_dilation - 1) as i64;
    let edges = if plain { 0..taps as i64 } else { -(spare / 2).min(1)..3 };
    let [low, high] = [(); 2].map(|()| if g.rng.bool() { Dim::ZERO } else { g.rng.i64(edges.clone()).into() });
    WindowAxis {
        size: taps.into(),
        stride: g.choose(&[1, 1, 2, 3, taps]).into(),
        low,
        high,
        base_dilation: base_dilation.into(),
        window_dilation: window_dilation.into(),
        reversed: false,
    }
}

/// A window that moves along one or two axes, and its number of elements.
fn window(g: &mut Generator, x: Var, plain: bool) -> Option<(Vec<WindowAxis>, usize)> {
    let (dims, moving) = (g.dims(x), [g.any_axis(x)?, g.any_axis(x).filter(|_| g.count(x) > 0 && g.room(x) >= 1)?]);
    let along = |axis| if moving.contains(&axis) { window_axis(g, g.size(&dims[axis]), plain) } else { unit_window() };
    let window: Vec<_> = (0..dims.len()).map(along).collect();
    let terms = window.iter().map(|axis| g.size(&axis.size)).product();
    Some((window, terms))
}

fn reduce_window(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (window, terms) = window(g, x, false)?;
    Some(Reduction::new(g, x, terms).apply(g, |reducer| Op::ReduceWindow { window, reducer }))
}

fn scan(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (dims, axis) = (g.dims(x), g.any_axis(x).filter(|_| g.count(x) > 0)?);
    let mut window = vec![unit_window(); dims.len()];
    let WindowAxis { size, low, high, .. } = &mut window[axis];
    *size = dims[axis].clone();
    *(if g.one_in(3) { high } else { low }) = &dims[axis] - 1;
    Some(Reduction::new(g, x, g.size(&dims[axis])).apply(g, |reducer| Op::ReduceWindow { window, reducer }))
}

/// The gradient of a pooling.
fn select_and_scatter(g: &mut Generator, x: Var) -> Option<Vec<Var>> {
    let (window, terms) = window(g, x, true)?;
    let x = g.summable(Var { bound: x.bound.max(SMALL), ..x }, terms);
    let places =
        |(dim, axis): (Dim, &WindowAxis)| (dim + &axis.low + &axis.high - &axis.size).floor_div(&axis.stride) + 1;
    let (element, dims): (_, Vec<_>) = (g.element(x), g.dims(x).into_iter().zip(&window).map(places).collect());
    let (source, init) = (g.small_operand(element, &dims), g.scalar(element, 0.0));
    let direction = g.choose(&[Direction::Ge, Direction::Ge, Direction::Le, Direction::Gt]);
    let select = g.function(&[element; 2], |g, scalars| vec![g.compare(direction, scalars[0], scalars[1])]);
    let scatter = g.function(&[element; 2], |g, scalars| vec![g.binary(BinaryOp::Add, scalars[0], scalars[1])]);
    let result = g.add(Op::SelectAndScatter { window, select, scatter }, &[x, source, init]);
    Some(vec![Var { bound: SMALL * terms as f64, ..result }])
}
